from collections.abc import Iterator

from dltoolkit.common.places import source_of
from dltoolkit.common.wording import memory_name, percent, size
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared.memory import (
    first_of_each_place,
    line_name,
    needs_allocations,
)
from dltoolkit.diagnosis.rules.shared.movement import needs_graph

MIN_BYTES = 16_000_000
MIN_PEAK_SHARE = 0.20
MIN_IDLE_SHARE = 0.25  # Of the step.

# No less than can be idle at once, and cheap to ask.
_HELD = """
SELECT coalesce(max(held), 0) FROM (
    SELECT least(sum(bytes), any_value(most)) AS held FROM tensors JOIN (
        SELECT trace_id, device, max(allocated_bytes) AS most FROM allocations GROUP BY ALL
    ) USING (trace_id, device) WHERE bytes >= 1000000 GROUP BY trace_id, device, source_line
    UNION ALL SELECT bytes FROM tensors WHERE origin = 'census' AND keeper IS NOT NULL)"""
_IDLE = (
    f"FROM idle_tensors WHERE saving_bytes >= greatest({MIN_BYTES}, {MIN_PEAK_SHARE} * peak_bytes)"
    f" AND idle_share >= {MIN_IDLE_SHARE}"
)


@rule("idle-tensor", "idle memory")
def idle_tensor(run: MeasuredRun) -> Iterator[Finding]:
    """A large tensor is alive at the peak of memory, although nothing needs it then.

    Why: a variable keeps its tensor until it is set again or its function returns. The peak
    decides the largest batch or problem that fits.

    Fix: `del` the variable after its last use, or make the tensor just before its first. If the
    tensor comes from a model whose gradients you do not want, use `torch.no_grad()`.

    Saving: the fall of the peak when the step's allocations are replayed without the tensor's idle
    time. A finding needs 16 MB and 20% of the peak, and an idle time of a quarter of the step.
    Tensors that the backward pass or the optimizer holds are never reported, nor are XLA's
    buffers, whose lives the compiler plans.

    When it is wrong: the tensor may be read in steps that were not recorded, such as those that
    log, or by an extension that calls no operator.
    """
    if run.is_xla:
        return
    needs_graph(run)
    needs_allocations(run)
    rows = run.catalog.rows(_IDLE) if run.catalog.scalar(_HELD) >= MIN_BYTES else []
    for row in first_of_each_place(rows):
        idle, fix = _advice(row)
        peak, saving = row["peak_bytes"], row["saving_bytes"]
        yield Finding(
            title="A large tensor is kept while nothing needs it",
            detail=f"{idle} Without it the peak on {memory_name(row['device'])} falls from "
            f"{size(peak)} to {size(peak - saving)}.",
            fix=fix,
            source=source_of(row),
            saving_bytes=saving,
            saving_kind="replay",
            evidence=row,
            query=f"{_IDLE} OFFSET {rows.index(row)}",
        )


def _advice(row: Row) -> tuple[str, str]:
    kind = f"({size(row['bytes'])} of {row['dtype']}{row['shape'] or ''})"
    if row["kind"] == "unread":
        name = row["producer"]
        return (
            f"The variable {name} {kind} stays alive, but the program never reads it again.",
            f"Free it before the loop: del {name}",
        )
    waits = f"The result of {row['producer']} {kind} waits for {percent(row['idle_share'])}"
    use = line_name(row["use_file"], row["use_line"])
    if row["kind"] == "early":
        return (
            f"{waits} of the step before its first use.",
            f"Make it just before {use or 'that use'}.",
        )
    return (
        f"{waits} of the step after its last use.",
        f"Free its variable with del after {use or 'that use'}. If it has none, autograd holds it: "
        "use torch.no_grad().",
    )
