"""What is read from each run."""

from dataclasses import dataclass, replace

from dltoolkit.common.places import source_of
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.compare.model import Side
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import Pace, pace
from dltoolkit.diagnosis.summary.model import Summary
from dltoolkit.store.catalog import Catalog

_STEPS = """
SELECT avg(dur_ns)::BIGINT AS dur_ns FROM rank_steps WHERE role = 'steady'
GROUP BY turn ORDER BY turn"""

_BETWEEN = """
SELECT avg(greatest(gap_ns, 0))::BIGINT FROM (
    SELECT lead(start_ns) OVER in_order - start_ns - dur_ns AS gap_ns,
        role = 'steady' AND lead(role) OVER in_order = 'steady' AS counts
    FROM windows WINDOW in_order AS (PARTITION BY trace_id, rank ORDER BY window_id))
WHERE counts"""

_PLACE = "source_file, source_line, source_function, source_exact"
_DEVICE_WORK = f"""
SELECT coalesce(top_op, name) AS operator, module, {_PLACE},
    sum(x.dur_ns) / (SELECT sum(lanes) FROM rank_pace) AS ns
FROM steady(device_events) x WHERE NOT communication GROUP BY ALL"""
_HOST_WORK = f"""
SELECT coalesce(top_op, name) AS operator, module, {_PLACE},
    sum(x.dur_ns) / (SELECT sum(lanes) FROM rank_pace) AS ns
FROM steady(host_spans) x WHERE activity = 'operator' GROUP BY ALL"""
# With a device, the causes that are its own work have no place, and its events stand in.
_SITES = f"""
SELECT top_op AS operator, {_PLACE}, sum(per_step_ns) / (SELECT count(*) FROM rank_pace) AS ns
FROM cost_sites WHERE {{}} GROUP BY ALL"""

_PEAK = """
FROM memory_peaks WHERE peak_bytes IS NOT NULL
ORDER BY is_host, total_bytes DESC, rank, trace_id LIMIT 1"""
_HELD = f"""
SELECT {_PLACE}, sum(m.bytes)::BIGINT AS bytes FROM memory_at_peak m SEMI JOIN ({_PEAK}) p
    ON p.trace_id = m.trace_id AND p.rank IS NOT DISTINCT FROM m.rank AND p.device = m.device
GROUP BY ALL"""

_CALLS = "SELECT name, count(*) AS n FROM ops WHERE top_level GROUP BY ALL"
_KERNELS = (
    "SELECT name, coalesce(sum(dur_ns), 0) AS n FROM kernels WHERE NOT communication GROUP BY ALL"
)
_TURNS = "SELECT count(step) FROM windows WHERE role <> 'partial' GROUP BY rank ORDER BY 1 DESC"
_TALLY = """
SELECT {} AS name, count(*) AS calls, coalesce(sum({}), 0) AS ns FROM {} x
SEMI JOIN (FROM windows WHERE role <> 'partial') w
    ON same_rank(w, x) AND w.step IS NOT DISTINCT FROM x.step GROUP BY ALL"""
# Ways to know work again in another run, the most exact first.
_TALLIES = {
    "kernels": ("name", "dur_ns", "kernels"),
    "operators": ("name", "self_ns", "ops"),
    "classes": (
        "op_class",
        "dur_ns",
        "(FROM ops WHERE op_class IN ('product', 'convolution', 'attention', 'solver', 'fft'))",
    ),
}
_OPENING = """
SELECT name FROM ops WHERE top_level AND rank IS NOT DISTINCT FROM (SELECT min(rank) FROM ops)
ORDER BY start_ns, event_id LIMIT 200"""
_WORKS = """
SELECT EXISTS (FROM device_events) OR EXISTS (FROM ops) OR EXISTS (FROM runtime_calls
    WHERE kind = 'launch') OR EXISTS (FROM host_spans WHERE event_id IS NOT NULL
    AND activity NOT IN ('profiler', 'runtime', 'sync', 'alloc', 'gc'))"""

Tally = dict[str, tuple[int, int]]  # By name: the calls in all whole steps, and their time.


@dataclass(frozen=True)
class Measured:
    summary: Summary
    side: Side
    work: list[Row]  # Device events, or operators where there is no device.
    sites: list[Row]  # That and all other time, each with the `code` of its line.
    held: list[Row]  # Bytes at the peak.
    peak_on_host: bool | None
    calls: dict[str, int]  # By operator.
    kernels: dict[str, int]  # Time by name.
    compiled: bool
    producers: set[str]
    pace: Pace | None
    turns: int  # The whole steps of one rank, warm-up included.
    works: bool
    cut_off: bool
    world_size: int
    opening: list[str]  # The first operators.
    tallies: dict[str, Tally]


def measure(catalog: Catalog, summary: Summary) -> Measured:
    """`catalog` holds one run, and `summary` is its report."""
    run = MeasuredRun(catalog)
    if summary.basis == "device":
        work = catalog.rows(_DEVICE_WORK)
        sites = work + catalog.rows(_SITES.format("cause NOT IN ('compute', 'memory')"))
    else:
        work, sites = catalog.rows(_HOST_WORK), catalog.rows(_SITES.format("true"))
    peak = next(iter(catalog.rows(_PEAK)), {})
    steps_ns = [row["dur_ns"] for row in catalog.rows(_STEPS)] or [summary.mean_step_ns]
    side = Side(
        name=summary.name,
        device="CPU" if summary.basis == "host" else summary.device,
        ranks=summary.ranks,
        steps_ns=steps_ns,
        step_ns=summary.step_ns,
        mean_step_ns=summary.mean_step_ns,
        unprofiled_step_ns=summary.unprofiled_step_ns,
        peak_bytes=peak.get("total_bytes"),
        pace_ns=summary.mean_step_ns,
        samples_ns=steps_ns,
        between_ns=catalog.scalar(_BETWEEN) or 0,
    )
    if summary.basis == "memory":
        side = replace(side, steps_ns=[], samples_ns=[], is_snapshot=True)
    held = catalog.rows(_HELD) if peak else []
    return Measured(
        summary=summary,
        side=side,
        work=work,
        sites=[site | {"code": run.code_at(source_of(site))} for site in sites],
        held=[site | {"code": run.code_at(source_of(site))} for site in held],
        peak_on_host=peak.get("is_host"),
        calls={row["name"]: row["n"] for row in catalog.rows(_CALLS)},
        kernels={row["name"]: row["n"] for row in catalog.rows(_KERNELS)},
        compiled=bool(catalog.scalar("SELECT EXISTS (FROM compiled_events)")),
        producers={trace["producer"] for trace in run.traces},
        pace=pace(run),
        turns=catalog.scalar(_TURNS) or 0,
        works=catalog.scalar(_WORKS),
        cut_off=bool(catalog.scalar("SELECT bool_or(cut_off) FROM traces")),
        world_size=run.world_size,
        opening=[row["name"] for row in catalog.rows(_OPENING)],
        tallies={name: _tally(catalog, *parts) for name, parts in _TALLIES.items()},
    )


def _tally(catalog: Catalog, *parts: str) -> Tally:
    rows = catalog.rows(_TALLY.format(*parts))
    return {row["name"]: (row["calls"], int(row["ns"])) for row in rows}
