"""What all the runs of a store show together: the totals, the verdict and its cautions."""

from dataclasses import dataclass

from dltoolkit.common.wording import count, percent
from dltoolkit.db.database import Row
from dltoolkit.store.catalog import Catalog

MAX_ROWS = 200
QUERIES = (
    "fleet_budget",
    "recoverable_by_rule",
    "recoverable_by_user",
    "recoverable_by_account",
    "help_first",
    "costliest_kernels",
    "costliest_ops",
    "outliers",
    "regressions",
    "energy",
)

_TOTALS = """
SELECT count(*) AS run_count, count(*) FILTER (basis = 'device') AS on_device,
    count(gpu_hours) FILTER (basis = 'device') AS timed,
    count(*) FILTER (basis = 'device' AND step_count = 0) AS stepless,
    count(*) FILTER (basis = 'device' AND recoverable_share IS NULL) AS warming,
    count(*) FILTER (basis = 'missing') AS blind, count(*) FILTER (warnings <> []) AS warned,
    sum(gpu_hours) FILTER (basis = 'device') AS hours, sum(recoverable_gpu_hours) AS gain_hours,
    sum(gpus) FILTER (basis = 'device') AS gpus,
    sum(gpus * recoverable_share) FILTER (basis = 'device') AS gain_gpus,
    sum(gpu_hours) FILTER (basis = 'host') AS unused_hours,
    count(traced_ns) - count(DISTINCT (job_id, device, traced_ns, mean_step_ns))
        FILTER (traced_ns IS NOT NULL) AS copies,
    (SELECT count(elapsed_ns) FROM jobs) AS job_count,
    (SELECT count(*) FROM failures) AS failure_count
FROM runs"""


@dataclass(frozen=True)
class FleetSummary:
    verdict: str
    run_count: int
    failure_count: int
    gpu_hours: float | None
    recoverable_gpu_hours: float | None
    tables: dict[str, list[Row]]
    notes: list[str]


def summarize_fleet(catalog: Catalog) -> FleetSummary:
    totals = catalog.rows(_TOTALS)[0]
    tables = {name: catalog.rows(f"FROM {name} LIMIT {MAX_ROWS}") for name in QUERIES}
    return FleetSummary(
        verdict=_verdict(totals, tables["recoverable_by_rule"]),
        run_count=totals["run_count"],
        failure_count=totals["failure_count"],
        gpu_hours=totals["hours"],
        recoverable_gpu_hours=totals["gain_hours"],
        tables=tables,
        notes=_notes(totals),
    )


def _verdict(totals: Row, causes: list[Row]) -> str:
    if not totals["run_count"]:
        return "The store holds no run."
    if not totals["on_device"]:
        return "No run has a record of work on a GPU."
    if totals["timed"]:
        whole, gain, unit = totals["hours"], totals["gain_hours"], "GPU hour"
    else:
        whole, gain, unit = totals["gpus"], totals["gain_gpus"], "GPU"
    if not (gain and whole):
        return f"No rule finds time to recover in these {count(whole, unit)}."
    return (
        f"Up to {count(gain, unit)} of {whole:,.0f} ({percent(gain / whole)}) could be recovered, "
        f"extrapolated from the traced steps. The largest cause is {causes[0]['rule']}."
    )


def _notes(totals: Row) -> list[str]:
    def runs(number: int) -> str:
        return count(number, "run")

    notes = []
    if totals["timed"]:
        notes.append(
            "GPU hours are extrapolated: each job is taken to have run like its traced steps "
            "throughout, on all its GPUs."
        )
        if untimed := totals["on_device"] - totals["timed"]:
            notes.append(f"Not in the hours: {runs(untimed)} whose job's elapsed time is unknown.")
    elif totals["on_device"]:
        remedy = (
            "No run's job id is in the job data: `dltoolkit batch --dry-run` shows the ids."
            if totals["job_count"]
            else "For GPU hours, users and projects, give `dltoolkit batch` the option --jobs."
        )
        notes.append(
            "No job's elapsed time is known, so amounts are in GPUs, as if all runs ran at once. "
            + remedy
        )
    if totals["copies"]:
        notes.append(
            f"Probably copies of other runs: {runs(totals['copies'])}. "
            "They add to the counts of runs and GPUs, but not to the hours."
        )
    if totals["stepless"]:
        notes.append(
            f"Judged by the whole recording, for lack of steps: {runs(totals['stepless'])}."
        )
    if totals["warming"]:
        notes.append(f"No gain is counted for {runs(totals['warming'])} traced while warming up.")
    if on_host := totals["run_count"] - totals["on_device"] - totals["blind"]:
        hours = totals["unused_hours"]
        held = f", though {count(hours, 'GPU hour')} were allocated" if hours else ""
        notes.append(f"Not in the amounts: {runs(on_host)} that used no device{held}.")
    if totals["blind"]:
        notes.append(f"Not in the amounts: {runs(totals['blind'])} with missing device records.")
    if totals["warned"]:
        notes.append(f"With warnings: {runs(totals['warned'])}. See `runs.warnings`.")
    if totals["failure_count"]:
        notes.append('For the failed inputs: `dltoolkit sql STORE "FROM failures"`')
    return [
        *notes,
        "For what a cause means, and its fix: `dltoolkit explain NAME`",
        "For one run's report: `dltoolkit analyze STORE --run ID`, with its id or its job's.",
    ]
