"""An interactive SQL prompt."""

import contextlib
import sys
from collections.abc import Callable

from dltoolkit.cli.output import complain
from dltoolkit.common.errors import QueryError


def prompt(execute: Callable[[str], object]) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Gives `input` editing and history.
    print(
        "End a statement with a semicolon. SHOW TABLES; lists them. Ctrl-D quits.", file=sys.stderr
    )
    statement = ""
    while True:
        try:
            statement += input("...> " if statement else "sql> ") + "\n"
            if statement.strip(" \n;").lower() in ("exit", "quit", ".exit", ".quit"):
                return
            if statement.rstrip().endswith(";"):
                execute(statement)
            elif statement.strip():
                continue
        except EOFError:
            print()
            return
        except KeyboardInterrupt:
            print()
        except QueryError as error:
            complain(str(error))
        statement = ""
