"""The fleet report's tables. Each shows the query of its name."""

from dltoolkit.common.wording import duration, percent
from dltoolkit.db.database import Row
from dltoolkit.report.page.table import Column, Table

TITLES = {
    "fleet_budget": "Where the GPU hours go",
    "recoverable_by_rule": "Recoverable, by cause",
    "recoverable_by_user": "Recoverable, by user",
    "recoverable_by_account": "Recoverable, by project",
    "help_first": "Jobs to help first",
    "costliest_kernels": "Costliest kernels",
    "costliest_ops": "Costliest operators",
    "outliers": "Outliers",
    "regressions": "Regressions",
    "energy": "Energy",
}

_JOB = [Column("job_id", "Job"), Column("user", "User")]
_RUN = [*_JOB, Column("run_id", "Run")]
_COUNT = Column("run_count", "Runs", "number")
_ESTIMATE = "Extrapolated from the traced steps."


def amounts(in_hours: bool) -> tuple[Column, Column]:
    """What is used, and what is recoverable. Without the jobs' times they are in GPUs."""
    key, label = ("gpu_hours", "GPU hours") if in_hours else ("gpus", "GPUs")
    return (
        Column(key, label, "number", _ESTIMATE, bar=True),
        Column(f"recoverable_{key}", f"{label} to gain", "number", _ESTIMATE, bar=True),
    )


def table(name: str, rows: list[Row], in_hours: bool, limit: int) -> Table:
    used, gain = amounts(in_hours)
    hours = Column("gpu_hours", "GPU hours", "number")
    columns = {
        "fleet_budget": [Column("label", "Cause"), used],
        "recoverable_by_rule": [Column("rule", "Rule"), _COUNT, gain],
        "recoverable_by_user": [Column("user", "User"), gain, hours, _COUNT],
        "recoverable_by_account": [Column("account", "Project"), gain, hours, _COUNT],
        "help_first": [
            *_JOB,
            gain,
            Column("recoverable_share", "Of step", "share"),
            _RUN[-1],
            Column("rule", "Main cause"),
        ],
        "costliest_kernels": [Column("name", "Kernel", "name"), _COUNT, used],
        "costliest_ops": [Column("name", "Operator", "name"), _COUNT, used],
        "outliers": [*_RUN, Column("what", "What stands out")],
        "regressions": [
            *_RUN,
            Column("before_ns", "Step before", "ns"),
            Column("after_ns", "Now", "ns"),
            Column("change_share", "Slower by", "share"),
        ],
        "energy": [
            *_RUN,
            Column("watts", "W a GPU", "number"),
            Column("traced_joules", "J traced", "number"),
            Column("kwh", "kWh of the job", "number", _ESTIMATE),
        ],
    }[name]
    if name == "outliers":
        rows = [row | {"what": _oddity(row)} for row in rows]
    if name.startswith("recoverable_by") and not any(row[columns[0].key] for row in rows):
        rows = []
    return Table(TITLES[name], columns, rows, f"FROM {name}", limit)


def _oddity(row: Row) -> str:
    form, what = (percent, "idle") if row["measure"] == "idle_share" else (duration, "a step")
    return f"{form(row['value'])} {what}; usually {form(row['usual'])}"
