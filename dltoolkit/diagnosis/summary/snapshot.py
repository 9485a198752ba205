"""What a report says of a memory snapshot. One that comes alone is judged for memory only."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dltoolkit.common.places import Source, source_of
from dltoolkit.common.wording import percent, size
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared import lowering
from dltoolkit.diagnosis.summary import memory
from dltoolkit.diagnosis.summary.model import Holder, PeakMemory, Snapshot, Summary

SHOWN_LINES = 5
SHOWN_SHARE = 0.01
RULES = ("out-of-memory", "memory-growth", "memory-pressure")

_FULLEST = """
SELECT s.*, peak_bytes, p.reserved_bytes AS peak_reserved_bytes,
    (SELECT arg_max(coalesce(phase, ''), (allocated_bytes, -sequence)) FROM allocations a
        WHERE same_rank(a, s) AND a.device = s.device AND kind <> 'failure') AS phase,
    (SELECT count(DISTINCT step) FROM allocations a WHERE same_rank(a, s) AND a.device = s.device)
        AS steps
FROM memory_snapshots s JOIN memory_peaks p ON same_rank(p, s) AND p.device = s.device
ORDER BY s.device_free_bytes IS NULL, peak_bytes DESC, s.rank, s.device"""
_HELD = """
SELECT origin, role, phase, source_file, source_line, source_function, source_exact,
    sum(bytes)::BIGINT AS bytes
FROM tensors WHERE live_at_peak AND trace_id = {} AND device = {} GROUP BY ALL ORDER BY ALL"""

_ROLES = {
    "activation": "activations",
    "parameter": "parameters",
    "gradient": "gradients",
    "temporary": "temporaries",
    "input": "inputs",
}
_PHASES = {"backward": ", in the backward pass", "optimizer": ", in the optimizer's step"}
_OLDER, _UNKNOWN = "older than the history", "of unknown role"


def with_snapshot(run: MeasuredRun, summary: Summary) -> Summary:
    if not run.catalog.scalar("SELECT count(*) FROM memory_snapshots"):
        return summary
    devices = run.catalog.rows(_FULLEST)
    snapshot = _snapshot(run, devices[0], len(devices))
    if run.catalog.scalar("SELECT bool_or(format <> 'cuda-snapshot') FROM traces"):
        return replace(summary, snapshot=snapshot)
    findings = [finding for finding in summary.findings if finding.rule in RULES]
    basis = "allocator" if snapshot.has_history else "state"
    opening = memory.failure(findings) or _opening(snapshot, devices[0]["phase"])
    return replace(
        summary,
        basis="memory",
        step_ns=0,
        mean_step_ns=0,
        ranks=len({device["rank"] for device in devices}),
        verdict=" ".join(filter(None, [opening, _largest(snapshot), memory.growth(findings)])),
        findings=findings,
        peak_memory=PeakMemory(snapshot.device, snapshot.rank, devices[0]["peak_bytes"], basis),
        warnings=run.catalog.warnings(),
        skipped=[
            replace(rule, how_to_record="Record the history of at least 4 steps.")
            for rule in summary.skipped
            if rule.rule in RULES
        ],
        not_checked=None,
        snapshot=snapshot,
    )


def _snapshot(run: MeasuredRun, state: Row, devices: int) -> Snapshot:
    own, has_history = state["has_tensors"], state["events"] > 1
    select = _HELD.format(literal(state["trace_id"]), literal(state["device"]))
    held = run.catalog.rows(select) if own else []
    unknown = _OLDER if has_history else _UNKNOWN

    def role(row: Row) -> tuple[str, None]:
        named = _ROLES.get(row["role"], row["role"])
        return named or (_UNKNOWN if row["origin"] == "allocation" else unknown), None

    def line(row: Row) -> tuple[str, Source | None]:
        if source := source_of(row):
            return "", source
        if row["origin"] != "allocation":
            return _OLDER if has_history else "no line recorded", None
        return "the backward pass" if row["phase"] == "backward" else "no line recorded", None

    lines = _holders(held, [line(row) for row in held])
    savings = lowering.options(run) if own else []
    return Snapshot(
        device=state["device"],
        rank=state["rank"],
        devices=devices,
        has_history=has_history and own,
        steps=state["steps"] if own else 0,
        peak_bytes=state["peak_bytes"] if own and has_history else None,
        roles=_holders(held, [role(row) for row in held]),
        lines=lines[:SHOWN_LINES] if any(holder.source for holder in lines) else [],
        savings=[
            Holder(
                lowering.name(r) + " (at most)" * r["is_bound"],
                None,
                r["saving_bytes"],
                r["saving_bytes"] / r["peak_bytes"],
            )
            for r in savings
        ],
        earlier_bytes=state["earlier_bytes"],
        allocated_bytes=state["allocated_bytes"],
        reserved_bytes=state["reserved_bytes"],
        cached_bytes=state["cached_bytes"],
        stranded_bytes=state["stranded_bytes"],
        largest_free_bytes=state["largest_free_bytes"],
    )


def _holders(rows: list[Row], keys: Sequence[tuple[str, Source | None]]) -> list[Holder]:
    sums: Counter[tuple[str, Source | None]] = Counter()
    for row, key in zip(rows, keys, strict=True):
        sums[key] += row["bytes"]
    whole = max(sums.total(), 1)
    holders = (Holder(*key, count, count / whole) for key, count in sums.most_common())
    return [holder for holder in holders if holder.share >= SHOWN_SHARE]


def _opening(snapshot: Snapshot, phase: str) -> str:
    if snapshot.peak_bytes is None:
        return (
            f"Tensors held {size(snapshot.allocated_bytes)} on {snapshot.device} when the snapshot "
            "was taken. It has no history, so the peak is unknown."
        )
    when = _PHASES.get(phase, "")
    return f"Memory on {snapshot.device} peaks at {size(snapshot.peak_bytes)}{when}."


def _largest(snapshot: Snapshot) -> str:
    if snapshot.peak_bytes is None or not snapshot.roles or snapshot.roles[0].label == _UNKNOWN:
        return ""
    first = snapshot.roles[0]
    what = (
        f"{first.label} kept for the backward pass" if first.label == "activations" else first.label
    )
    return f"{percent(first.share)} of the peak is {what}."
