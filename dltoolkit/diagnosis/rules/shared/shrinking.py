"""What the rules that judge work by its names share: some calls shrink to a share of their time."""

from collections.abc import Callable
from dataclasses import dataclass

from dltoolkit.analyses.replay.changes import Change, Scale
from dltoolkit.common.wording import count, duration
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving, main_source
from dltoolkit.diagnosis.rules.base import with_remedy
from dltoolkit.diagnosis.rules.shared.start_up import settled_share
from dltoolkit.models.operators import BATCHED_PRODUCTS, aten
from dltoolkit.store.catalog import Catalog

# Of `light_runs`. A classifier or a router has its softmax after a product that is not batched.
_BATCHED = literal([*aten(BATCHED_PRODUCTS), ""])
IS_ATTENTION = (
    f"coalesce(has_softmax AND op_before IN {_BATCHED} AND op_after IN {_BATCHED}, false)"
)

_SUMS = """(sum(calls) / lanes)::DOUBLE AS calls_per_step,
    (sum(dur_ns) / lanes)::BIGINT AS per_step_ns,
    (sum((dur_ns * (1 - remains))::BIGINT) / lanes)::BIGINT AS saving_ns"""
_COSTS = f"SELECT rank, {_SUMS} FROM ({{}}) JOIN rank_pace USING (rank_id) GROUP BY rank, lanes"
_PLACE = "top_op, kernel, phase, source_file, source_line, source_function, source_exact"
_SITES = f"""SELECT {_PLACE}, {_SUMS} FROM ({{}}) JOIN rank_pace USING (rank_id)
WHERE rank IS NOT DISTINCT FROM {{}} GROUP BY {_PLACE}, lanes ORDER BY saving_ns DESC, {_PLACE}
LIMIT 1000"""


def work(run: MeasuredRun) -> list[Row]:
    """The rows of `work_totals`, each with its kind: the cheap look that comes before any other."""
    return run.catalog.shared(_work)


def _work(catalog: Catalog) -> list[Row]:
    return catalog.rows("FROM with_kinds(work_totals) ORDER BY per_step_ns DESC, COLUMNS(*)")


def largest_share(run: MeasuredRun, counts: Callable[[Row], object]) -> float:
    """The share of the step of the work that counts, on the rank that has most."""
    totals = dict.fromkeys(run.paces, 0)
    for row in filter(counts, work(run)):
        totals[row["rank"]] += row["per_step_ns"]
    return max((settled_share(run, rank, ns) for rank, ns in totals.items()), default=0)


def of_calls(remains: str, where: str) -> str:
    """Some rows of `steady_calls`, as `shrinking` takes them."""
    return (
        "SELECT * REPLACE (coalesce(top_op, op) AS top_op), [event_id] AS events, 1 AS calls, "
        f"{remains} AS remains FROM with_kinds(steady_calls) WHERE {where}"
    )


def of_runs(remains: str, where: str) -> str:
    """Some rows of `light_runs`, likewise."""
    return (
        f"SELECT *, event_ids AS events, len(event_ids) AS calls, {remains} AS remains "
        f"FROM light_runs WHERE {where}"
    )


@dataclass(frozen=True)
class Shrinking:
    run: MeasuredRun
    select: str
    min_share: float
    saving: Saving
    sites: list[Row]  # Of the rank that gains most, the largest gain first.

    @property
    def cost(self) -> str:
        """Such as "96 kernels a step take 12 ms"."""
        calls, ns = (self.saving.evidence[key] for key in ("calls_per_step", "per_step_ns"))
        counted = count(calls, "kernel" if self.run.basis == "device" else "operator")
        return f"{counted} {self.run.a_step} take{'s' * (calls == 1)} {duration(ns)}"

    def finding(self, title: str, detail: str, fix: str, *also: Change) -> Finding:
        source = main_source(self.sites, "saving_ns")
        events = f"SELECT trace_id, unnest(events) AS event_id, remains FROM ({self.select})"
        finding = self.saving.finding("model", title, detail, fix, source)
        return with_remedy(finding, Scale(events), *also, min_share=self.min_share)


def shrinking(run: MeasuredRun, select: str, min_share: float) -> Shrinking | None:
    """None if the gain is under `min_share` of the step."""
    saving = run.saving(_COSTS.format(select))
    if not saving or settled_share(run, saving.rank, saving.ns) < min_share:
        return None
    sites = run.catalog.rows(_SITES.format(select, literal(saving.rank)))
    return Shrinking(run, select, min_share, saving, sites)
