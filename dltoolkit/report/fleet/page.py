"""The fleet report as one HTML file."""

from typing import Any

from dltoolkit.report.page import palette
from dltoolkit.report.page.chart import Chart
from dltoolkit.report.page.document import render
from dltoolkit.report.page.table import Table

BARS = 12

# The page's sections: (id, title, its tables).
_PARTS = (
    ("gain", "What can be recovered", ("recoverable_by_rule", "help_first")),
    ("people", "Users and projects", ("recoverable_by_user", "recoverable_by_account")),
    ("time", "Where the time goes", ("fleet_budget", "costliest_kernels", "costliest_ops")),
    ("odd", "Outliers and regressions", ("outliers", "regressions")),
    ("energy", "Energy", ("energy",)),
)
_IF_EMPTY = {
    "gain": "No rule finds time to recover on a GPU.",
    "people": "No run on a GPU has job data: give `dltoolkit batch` the option `--jobs`.",
    "time": "No run has a record of work on a GPU.",
    "odd": "None. An outlier needs five comparable runs, and a regression two of one program.",
    "energy": "No trace has a counter of the GPU's power in watts.",
}
_CHARTED = ("recoverable_by_rule", "fleet_budget")


def fleet_page(report: dict[str, Any], tables: dict[str, Table]) -> str:
    figures = [
        ("Runs", f"{report['run_count']:,}"),
        ("Failed inputs", f"{report['failure_count']:,}"),
    ]
    if report["gpu_hours"] is not None:
        figures.append(("GPU hours", f"{report['gpu_hours']:,.0f}"))
    if report["recoverable_gpu_hours"] is not None:
        figures.append(("Recoverable (extrapolated)", f"{report['recoverable_gpu_hours']:,.0f}"))
    sections = [
        (anchor, title, [name for name in names if name in tables], _IF_EMPTY[anchor])
        for anchor, title, names in _PARTS
    ]
    return render(
        "fleet.html",
        package="dltoolkit.report.fleet",
        report=report,
        figures=figures,
        sections=sections,
        tables=tables,
        charts={name: _bars(tables[name]) for name in _CHARTED if name in tables},
    )


def _bars(table: Table) -> Chart:
    """The first column against the last."""
    label, amount = table.columns[0], table.columns[-1]
    rows = [{"label": row[label.key], "amount": row[amount.key]} for row in table.rows[:BARS]]
    x = {"field": "amount", "type": "quantitative", "title": f"{amount.label} (extrapolated)"}
    spec = {
        "data": {"values": rows},
        "height": 24 * len(rows),
        "mark": {"type": "bar", "color": palette.BLUE},
        "encoding": {
            "x": x | {"axis": {"tickCount": 6}},
            "y": {"field": "label", "type": "nominal", "sort": None, "title": None},
        },
    }
    return Chart(table.title, spec)
