"""The command line. Errors become messages and exit codes here, and nowhere else."""

import errno
import io
import os
import sys

from dltoolkit.cli import process
from dltoolkit.cli.commands import app
from dltoolkit.cli.output import complain, discard
from dltoolkit.common.errors import DLToolkitError, reason

REFUSED = 2
_OF_WRITING = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF)


def main() -> None:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # Closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            # The bare C locale of a batch job says ASCII, which would lose the names in a result.
            stream.reconfigure(
                encoding="utf-8" if stream.encoding == "ascii" else None, errors="replace"
            )
    try:
        app(prog_name="dltoolkit")
    except DLToolkitError as error:
        complain(str(error))
        sys.exit(REFUSED)
    except OSError as error:
        place = error.filename or ("standard output" if error.errno in _OF_WRITING else "dltoolkit")
        complain(f"{place}: {reason(error)}.")
        discard(sys.stdout)
        sys.exit(REFUSED)
    finally:
        process.skip_teardown()
