"""The command line. Errors become messages and exit codes here, and nowhere else."""

import io
import os
import sys

from dltoolkit.cli import record
from dltoolkit.cli.commands import app
from dltoolkit.cli.output import complain
from dltoolkit.errors import DLToolkitError, reason

REFUSED = 2

app.command(context_settings=record.CONTEXT)(record.record)


def main() -> None:
    # No linear algebra is done, and NumPy would start a thread for each of a login node's cores.
    if sys.argv[1:2] != ["record"]:  # A recorded script would inherit it.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="dltoolkit")
    except DLToolkitError as error:
        complain(str(error))
        sys.exit(REFUSED)
    except OSError as error:
        complain(f"{error.filename or 'standard output'}: {reason(error)}.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the exit flushes again.
        sys.exit(REFUSED)
