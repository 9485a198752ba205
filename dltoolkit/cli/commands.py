"""The program and its list of commands."""

import importlib
import signal
from typing import Any

import click

from dltoolkit.common.version import __version__

COMMANDS = (
    "analyze",
    "record",
    "calibrate",
    "whatif",
    "diff",
    "explain",
    "sql",
    "query",
    "ingest",
    "export",
    "batch",
    "collocate",
)


class _Program(click.Group):
    """Each command is in the module of its name, which is imported when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.exceptions.NoSuchCommand(cmd_name, possibilities=COMMANDS, ctx=ctx)
        found = command(cmd_name)
        found.short_help = (found.help or "").partition("\n")[0]  # Click would cut it short.
        return found

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which means a failed gate or input.
            ctx.exit(128 + signal.SIGINT)


def command(name: str) -> click.Command:
    found: click.Command = getattr(importlib.import_module(f"{__package__}.{name}"), name)
    return found


@click.group(cls=_Program, context_settings={"show_default": True})
@click.version_option(__version__, message="dltoolkit %(version)s", help="Show the version.")
def app() -> None:
    """Why is this slow, which line do I change, and how much will I gain?"""
