"""A comparison for a terminal, and as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dltoolkit.common import terminal
from dltoolkit.common.places import place
from dltoolkit.common.terminal import wrap
from dltoolkit.common.wording import count, duration, printable, size
from dltoolkit.diagnosis.compare.model import UNATTRIBUTED, Change, Difference, FindingChange, Side
from dltoolkit.report.markdown import escape, items, table

SHOWN_ROWS = 5
SHOWN_SHARE = 0.01  # Of the longer step, or of the larger peak.
_FIGURES = ("before", "after", "change")


@dataclass(frozen=True)
class _Row:
    name: str
    figures: tuple[str, str, str]
    code: str | None = None


def text(difference: Difference, width: int) -> str:
    """Warnings are left to the caller, since they go to standard error."""
    blocks = ["\n".join(map(printable, _sides(difference))), wrap(difference.verdict, width)]
    for title, rows in _tables(difference):
        cells = [(*(heading.rjust(8) for heading in _FIGURES), title)]  # Alike in every table.
        for row in rows:
            cells.append((*row.figures, row.name))
            cells += [("", "", "", f"  | {row.code}")] if row.code else []
        blocks.append("\n".join(terminal.table(cells, (True, True, True, False), indent="  ")))
    if difference.findings:
        fates = (wrap(fate(finding), width, "  ", "    ") for finding in difference.findings)
        blocks.append("\n".join(["Findings:", *fates]))
    return "\n\n".join(blocks)


def markdown(difference: Difference) -> str:
    blocks = ["# Before and after", items(_sides(difference)), f"**{escape(difference.verdict)}**"]
    for title, rows in _tables(difference):
        cells = [(": ".join(filter(None, (row.name, row.code))), *row.figures) for row in rows]
        blocks.append(table((title, *_FIGURES), cells, (False, True, True, True)))
    if difference.findings:
        blocks += ["## Findings", items([fate(finding) for finding in difference.findings])]
    if difference.warnings:
        blocks += ["## Warnings", items(difference.warnings)]
    return "\n\n".join(blocks)


def _sides(difference: Difference) -> Iterator[str]:
    yield f"Before: {describe(difference.before)}"
    yield f"After:  {describe(difference.after)}"


def describe(side: Side) -> str:
    pace = "memory snapshot" if side.is_snapshot else duration(side.mean_step_ns)
    if len(side.steps_ns) > 1:
        pace = f"mean {pace} over {count(len(side.steps_ns), 'step')}"
    if side.pace_ns != side.mean_step_ns:
        pace = f"{duration(side.pace_ns)} a step ({duration(side.mean_step_ns)} when profiled)"
    elif side.unprofiled_step_ns:
        pace += f" ({duration(side.unprofiled_step_ns)} without the profiler)"
    ranks = count(side.ranks, "rank") if side.ranks > 1 else None
    return " · ".join(filter(None, (side.name, side.device, ranks, pace)))


def _figures(old: int, new: int, unit: Callable[[float], str]) -> tuple[str, str, str]:
    return (
        unit(old) if old else "0",
        unit(new) if new else "0",
        f"{'+' if new > old else '-'}{unit(abs(new - old))}",
    )


def _tables(difference: Difference) -> Iterator[tuple[str, list[_Row]]]:
    """The largest changes of each kind. A table that would say nothing is left out."""
    least = max(SHOWN_SHARE * max(difference.before.mean_step_ns, difference.after.mean_step_ns), 1)

    def rows(changes: Sequence[Change]) -> list[_Row]:
        large = (change for change in changes if abs(change.change_ns) >= least)
        return [
            _Row(c.name, _figures(c.before_ns, c.after_ns, duration), getattr(c, "code", None))
            for c in large
        ]

    peak = max(difference.before.peak_bytes or 0, difference.after.peak_bytes or 0)
    tables = {
        "By cause": rows(difference.causes),
        "By line": rows(difference.lines),
        "By module": rows(difference.modules),
        "By operator": rows(difference.operators),
        "Memory at the peak": [
            _Row(held.name, _figures(held.before_bytes, held.after_bytes, size))
            for held in difference.memory
            if abs(held.after_bytes - held.before_bytes) >= max(SHOWN_SHARE * peak, 1)
        ],
    }
    for title, found in tables.items():
        if any(row.name != UNATTRIBUTED for row in found):
            yield title, found[:SHOWN_ROWS]


def fate(finding: FindingChange) -> str:
    where = f" ({place(finding.source)})" if finding.source else ""
    line = f"{finding.status.capitalize()}: {finding.title}{where}."
    old, new, actual = finding.before_ns, finding.after_ns, finding.actual_ns
    if old and (finding.status == "gone" or actual is not None):
        line += f" Predicted gain {duration(old)}"
        if actual is not None:
            line += f", actual {duration(actual)}" if actual > 0 else ", but nothing was gained"
        return f"{line}; {duration(new)} is left." if new else f"{line}."
    if new:
        line += f" Fixing it would save {duration(new)}"
        line += f" ({duration(old)} before)." if old and duration(old) != duration(new) else "."
    return line
