"""The page of one run, and its charts alone."""

import re

from dltoolkit.common.errors import QueryError, suggest
from dltoolkit.report.page.chart import Chart
from dltoolkit.report.page.document import render
from dltoolkit.report.page.sections import SECTIONS
from dltoolkit.report.page.view import NothingToShowError, View

_OF_MEMORY = ("summary", "memory", "limits")  # A snapshot has no times.


def run_page(view: View) -> str:
    shown, missing = {}, {}
    is_timed = view.report.basis != "memory"
    sections = {n: s for n, s in SECTIONS.items() if is_timed or n in _OF_MEMORY}
    for name, section in sections.items():
        try:
            shown[name] = section.build(view)
        except NothingToShowError as nothing:
            missing[name] = _told(view, nothing)
    return render(
        "run.html", view=view, report=view.report, sections=sections, shown=shown, missing=missing
    )


def run_chart(view: View, name: str) -> Chart:
    homes = {chart: section for section in SECTIONS.values() for chart in section.charts}
    if name not in homes:
        hint = suggest(name, homes)
        raise QueryError(f"There is no chart {name!r}.{hint} The charts: {', '.join(homes)}.")
    try:
        chart = homes[name].build(view).get(name)
    except NothingToShowError as nothing:
        raise QueryError(f"This run has no chart {name!r}. {_told(view, nothing)}") from None
    if not isinstance(chart, Chart):
        raise QueryError(f"This run has no data for the chart {name!r}.")
    return chart


def _told(view: View, nothing: NothingToShowError) -> str:
    """Without advice that such a program cannot follow."""
    sentences = re.split(r"(?<=\.) ", str(nothing))
    kept = [s for s in sentences if view.report.recordable or "`dltoolkit record`" not in s]
    return " ".join(kept) or "The trace has no data for this."
