"""`--threads` and `--memory-limit`, for every command that reads traces."""

import functools
import os
from typing import Annotated, Any

import typer

from dltoolkit.cli import options, process
from dltoolkit.common.resources import MEMORY_VARIABLE, THREADS_VARIABLE, Resources

_Threads = Annotated[
    int, typer.Option(min=1, metavar="N", help="Default: the job's cores, at most 8.")
]
_MemoryLimit = Annotated[
    str, typer.Option(metavar="SIZE", help="Such as 4GB. Default: 2GB, or the job's if less.")
]


def limited(command: options.Command) -> options.Command:
    """The command, with the two options added."""

    @options.adding(threads=_Threads, memory_limit=_MemoryLimit)
    @functools.wraps(command)
    def wrapper(
        *, threads: int | None = None, memory_limit: str | None = None, **arguments: Any
    ) -> None:
        for variable, value in {THREADS_VARIABLE: threads, MEMORY_VARIABLE: memory_limit}.items():
            if value is not None:
                os.environ[variable] = str(value)
        process.tune(Resources().threads)
        with process.ending_cleanly():
            command(**arguments)

    return wrapper
