"""`--threads` and `--memory-limit`, for every command that reads traces."""

import functools
import os
from typing import Any

import click

from dltoolkit.cli import options, process
from dltoolkit.common.resources import MEMORY_VARIABLE, THREADS_VARIABLE, Resources


def limited(command: options.Command) -> options.Command:
    """The command, with the two options added."""

    @click.option(
        "--threads", type=options.COUNT, metavar="N", help="Default: the job's cores, at most 8."
    )
    @click.option(
        "--memory-limit", metavar="SIZE", help="Such as 4GB. Default: 2GB, or the job's if less."
    )
    @functools.wraps(command)
    def wrapper(threads: int | None, memory_limit: str | None, **arguments: Any) -> None:
        for variable, value in {THREADS_VARIABLE: threads, MEMORY_VARIABLE: memory_limit}.items():
            if value is not None:
                os.environ[variable] = str(value)
        process.tune(Resources().threads)
        with process.ending_cleanly():
            command(**arguments)

    return wrapper
