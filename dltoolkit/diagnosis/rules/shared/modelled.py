"""What the rules that rest on FLOP and byte models share."""

import json
from dataclasses import dataclass

from dltoolkit.analyses.replay.changes import Scale
from dltoolkit.common.wording import short_name
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving
from dltoolkit.diagnosis.rules.base import MIN_SHARE, MissingEvidenceError, with_remedy
from dltoolkit.diagnosis.rules.shared.start_up import settled_share
from dltoolkit.store.catalog import Catalog

_ANY = """SELECT EXISTS (FROM ops WHERE flops IS NOT NULL) OR EXISTS (FROM kernel_costs)"""
_HAS_XPLANE = "SELECT bool_or(format = 'xplane') FROM traces"

# The time for which each rule might have something to say, on the rank that has most.
_SUSPECTS = """
SELECT max(COLUMNS(* EXCLUDE (rank))) FROM (
    SELECT rank, count(model) AS rated,
        sum(per_step_ns) FILTER (dtype IN ('float64', 'complex128')) AS double_ns,
        sum(per_step_ns) FILTER (matrix AND dtype = 'float32' AND NOT tf32 AND NOT calibrated
            AND floor_ns IS NOT NULL AND (peaks ->> 'float16 matrix') IS NOT NULL) AS single_ns,
        sum(per_step_ns) FILTER (best_ns > 30000 AND CASE
            WHEN matrix THEN coalesce(best_ns > if(calibrated, 6, 2.5) * floor_ns, calibrated)
            WHEN op = 'aten::_index_put_impl_' OR op ^@ 'aten::max_pool' THEN true
            ELSE NOT calibrated AND best_ns > 40 * floor_ns END) AS slow_ns
    FROM (SELECT *, is_contraction(op_class) AS matrix FROM op_sites)
    GROUP BY rank)"""

# An XLA instruction on a device may have several kernels.
_CALLS = """
SELECT c.trace_id, coalesce(k.event_id, c.event_id) AS event_id, min(remains) AS remains
FROM op_costs c JOIN (FROM {sites}) s USING (op, dtype, input_dims)
LEFT JOIN kernel_costs k ON k.trace_id = c.trace_id AND k.cost_id = c.event_id
WHERE (c.rank, c.source_file, c.source_line)
    IS NOT DISTINCT FROM (s.rank, s.source_file, s.source_line) GROUP BY ALL"""


def has_models(catalog: Catalog) -> bool:
    return bool(catalog.scalar(_ANY))


def _suspects(catalog: Catalog) -> Row:
    return catalog.rows(_SUSPECTS)[0]


def no_hlo(run: MeasuredRun) -> MissingEvidenceError:
    how = "Analyze the profiler's .xplane.pb file, and not its JSON export."
    if run.framework == "tensorflow" or run.catalog.scalar(_HAS_XPLANE):
        how = run.how_to_record()
    return MissingEvidenceError("the trace holds no HLO", how)


def needs_models(run: MeasuredRun) -> None:
    if run.catalog.shared(has_models):
        return
    if run.is_xla:
        raise no_hlo(run)
    how = run.how_to_record("profile with record_shapes=True")
    if run.recordings:
        how = "A recording has them unless its detail is light or the program uses vmap."
    raise MissingEvidenceError("no shapes were recorded", how)


def suspects(run: MeasuredRun) -> Row:
    """One cheap look at the modelled work."""
    needs_models(run)
    return run.catalog.shared(_suspects)


def matters(run: MeasuredRun, per_step_ns: int | None) -> bool:
    return any(settled_share(run, rank, per_step_ns or 0) >= MIN_SHARE for rank in run.paces)


@dataclass(frozen=True)
class Speedup:
    """Some rows of `slow_ops` or `precision_costs`, which one fix makes faster."""

    selection: str
    saving: Saving
    sites: list[Row]  # Those of the rank that gains most, the largest gain first.

    def remedied(self, finding: Finding) -> Finding:
        return with_remedy(finding, Scale(_CALLS.format(sites=self.selection)))


def speedup(run: MeasuredRun, selection: str) -> Speedup | None:
    """`selection` is `table WHERE ...`. None if the gain is too small to report."""
    saving = run.saving(
        "SELECT rank, sum(per_step_ns)::BIGINT AS per_step_ns, sum(saving_ns)::BIGINT AS saving_ns "
        f"FROM {selection} GROUP BY rank"
    )
    if not saving or settled_share(run, saving.rank, saving.ns) < MIN_SHARE:
        return None
    sites = run.catalog.rows(
        f"FROM {selection} AND rank IS NOT DISTINCT FROM {literal(saving.rank)} "
        "ORDER BY saving_ns DESC"
    )
    return Speedup(selection, saving, sites)


def _is_list(dims: object) -> bool:
    return isinstance(dims, list) and any(isinstance(each, list) for each in dims)


def describe(site: Row) -> str:
    """Such as `aten::mm on 64×3 and 3×8`."""
    try:
        given = json.loads(site["input_dims"])
        # An argument of `cat` or `stack` is a list of tensors.
        flat = [each for dims in given for each in (dims if _is_list(dims) else [dims])]
        shapes = ["×".join(map(str, shape)) for shape in flat if shape]
    except (TypeError, ValueError):
        shapes = []
    vectors = ["one element" if size == "1" else f"{size} elements" for size in shapes[:1]]
    shapes = [shape for shape in shapes if "×" in shape] or vectors
    return " on ".join(filter(None, [short_name(site["op"]), " and ".join(shapes[:2])]))
