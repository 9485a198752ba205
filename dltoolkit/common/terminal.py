"""Fit text and tables to a terminal's width."""

import sys
import textwrap
from collections.abc import Sequence

from dltoolkit.common.wording import cut, printable

MAX_WIDTH = 100
MIN_CELL = 12
_GAP = "  "


def wrap(text: str, width: int, first: str = "", rest: str = "") -> str:
    """`first` and `rest` start the lines. Paths and options are never split."""
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(
    rows: Sequence[Sequence[str]],
    numeric: Sequence[bool],
    *,
    width: int | None = None,
    widest_cell: int = sys.maxsize,
    indent: str = "",
    ruled: bool = False,
) -> list[str]:
    """A line for each row, with numbers on the right. `ruled` underlines the first.

    To fit `width`, the widest texts are cut short; last of all those that end a row.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(widest_cell, max(map(len, column))) for column in zip(*cells, strict=True)]
    room = (width or sys.maxsize) - len(indent) - len(_GAP) * (len(widths) - 1)
    for last in (len(widths) - 1, len(widths)):
        while sum(widths) > room and (
            texts := [i for i in range(last) if not numeric[i] and widths[i] > MIN_CELL]
        ):
            widths[max(texts, key=widths.__getitem__)] -= 1
    if ruled:
        cells.insert(1, ["-" * size for size in widths])

    def padded(text: str, size: int, is_number: bool) -> str:
        return text.rjust(size) if is_number else cut(text, size).ljust(size)

    return [(indent + _GAP.join(map(padded, row, widths, numeric))).rstrip() for row in cells]
