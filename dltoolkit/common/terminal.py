"""Fit text and tables to a terminal's width."""

import textwrap
from collections.abc import Iterator, Sequence

from dltoolkit.common.wording import cut, printable

MAX_WIDTH = 100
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


def narrow(widths: list[int], numeric: Sequence[bool], room: int, least: int) -> None:
    """Take from the widest columns of text until a row fits `room`, or they are down to `least`."""
    texts = [place for place, is_number in enumerate(numeric) if not is_number]
    while texts and sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= least:
            return
        widths[widest] -= 1


def aligned(
    rows: Sequence[Sequence[str]], widths: Sequence[int], numeric: Sequence[bool]
) -> Iterator[str]:
    """A line for each row. Numbers stand on the right, and text is cut to its column."""
    for row in rows:
        yield _GAP.join(
            text.rjust(width) if is_number else cut(text, width).ljust(width)
            for text, width, is_number in zip(row, widths, numeric, strict=True)
        ).rstrip()
