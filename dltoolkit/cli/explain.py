"""The `explain` command."""

import sys
import textwrap
from typing import Annotated

import typer

from dltoolkit.cli import output


def explain(
    rule: Annotated[
        str | None, typer.Argument(metavar="[RULE]", help="Without it: the list.")
    ] = None,
) -> None:
    """Say what a finding means, how to fix it, and when it is wrong."""
    from dltoolkit.diagnosis import rules

    if rule is None:
        output.print_pairs({found.id: found.summary for found in rules.all_rules().values()})
        return
    paragraphs = f"{rule}: {rules.get(rule).help}".split("\n\n")
    output.say(
        "\n\n".join(
            textwrap.fill(p, output.width(sys.stdout), break_on_hyphens=False) for p in paragraphs
        )
    )
