"""The command line. Errors become messages and exit codes here, and nowhere else."""

import io
import os
import sys

from dltoolkit.cli import process
from dltoolkit.cli.commands import app
from dltoolkit.cli.output import complain, discard_output
from dltoolkit.errors import DLToolkitError, reason

REFUSED = 2


def main() -> None:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # Closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="dltoolkit")
    except DLToolkitError as error:
        complain(str(error))
        sys.exit(REFUSED)
    except OSError as error:
        complain(f"{error.filename or 'standard output'}: {reason(error)}.")
        discard_output()
        sys.exit(REFUSED)
    finally:
        process.skip_teardown()
