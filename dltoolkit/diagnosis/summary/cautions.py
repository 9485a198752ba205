"""Warnings about how far a report can be trusted."""

from collections.abc import Iterator
from functools import partial

from dltoolkit.analyses.movement import extent
from dltoolkit.common.wording import duration, percent, ranges
from dltoolkit.diagnosis import pace
from dltoolkit.diagnosis.account import brief
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun

LOST_LAUNCH_SHARE = 0.05
DISTORTING_SHARE = 0.10
SKEW_NS = 1_000_000
OUTSIDE_SHARE = 0.33
AFTER_RATIO, AFTER_NS = 2, 1_000_000_000

_OUTSIDE = """
SELECT coalesce(sum(dur_ns) FILTER (step IS NULL AND activity NOT IN ('sync', 'profiler'))
    / sum(dur_ns), 0) AS share
FROM host_spans"""

_RECORDS = """
SELECT count(*) AS steps, count(*) FILTER (NOT whole) AS broken, bool_or(false_end) AS false_end
FROM step_records"""

# Device work that was launched before the recording and ran in a steady step, less the steps' own
# work that ran after them. In a steady run the two are equal.
_INHERITED = """
WITH steady AS (
    SELECT trace_id, rank, min(start_ns) AS from_ns, max(start_ns + dur_ns) AS to_ns,
        max(step) AS last_step, count(*) AS steps
    FROM windows WHERE role = 'steady' AND step IS NOT NULL GROUP BY ALL
), ends AS (
    SELECT s.*, min(start_ns) FILTER (launch_id IS NOT NULL) AS launched_ns,
        max(start_ns + dur_ns) FILTER (step <= last_step) AS done_ns
    FROM device_events e
    JOIN steady s ON s.trace_id = e.trace_id AND s.rank IS NOT DISTINCT FROM e.rank GROUP BY ALL
)
SELECT s.rank, (least(sum(dur_ns), launched_ns - from_ns) - greatest(done_ns - to_ns, 0)) / steps
    AS per_step_ns
FROM device_events e JOIN ends s ON s.trace_id = e.trace_id AND s.rank IS NOT DISTINCT FROM e.rank
WHERE start_ns BETWEEN from_ns AND launched_ns AND launch_id IS NULL
GROUP BY s.trace_id, s.rank, launched_ns, from_ns, done_ns, to_ns, steps
ORDER BY per_step_ns DESC LIMIT 1"""


def cautions(run: MeasuredRun, findings: list[Finding]) -> Iterator[str]:
    for check in (
        _guessed_steps,
        _lost_launches,
        _unrecorded,
        _outside_steps,
        _after_the_loop,
        _missing_ranks,
        _clocks,
        _overhead,
        partial(pace.doubts, findings=findings),
        _run_ahead,
        inherited_work,
        _long_graph,
    ):
        yield from check(run)


def _guessed_steps(run: MeasuredRun) -> Iterator[str]:
    select = "SELECT count(*) FROM steps WHERE origin = 'repetition' GROUP BY trace_id, rank"
    if count := run.catalog.scalar(f"{select} ORDER BY 1 DESC"):
        yield (
            f"Nothing marks the steps, so these {count:,} are the outermost calls that repeat, and "
            "could be layers or an inner loop. If your loop ran another number of times, give it "
            "with --step-count, or name what starts a step with --step."
        )


def _lost_launches(run: MeasuredRun) -> Iterator[str]:
    launches = sum(row["launches"] for row in run.coverage)
    lost = sum(row["lost_launches"] for row in run.coverage)
    blind = sorted({row["rank"] for row in run.coverage} - {None, *run.paces})
    if run.basis == "device" and blind:
        yield f"Ranks without device records are left out of the figures: {ranges(blind)}."
    elif run.basis == "missing" and lost:
        yield (
            "Kernels were launched but not recorded. Either they were captured into a graph, the "
            "profiler collected hardware counters instead, or CUPTI (ROCtracer on AMD) was not "
            "available: look for its message in the job's log."
        )
    elif (records := run.catalog.rows(_RECORDS)[0])["broken"]:
        fault = ", or has one of impossible length" if records["false_end"] else ""
        yield (
            f"{records['broken']:,} of {records['steps']:,} steps are left out, because the trace "
            f"lacks their kernels{fault}. The profiler's buffer may have filled: record fewer "
            "steps, and synchronize before the recording ends."
        )
    elif lost > LOST_LAUNCH_SHARE * launches:
        yield (
            f"{lost:,} of {launches:,} launches have no kernel in the trace, so the device was "
            "busier than it looks. Synchronize before the recording ends."
        )


def _unrecorded(run: MeasuredRun) -> Iterator[str]:
    if any(row["cause"] == "unseen" and row["share"] >= DISTORTING_SHARE for row in run.budget):
        yield (
            "Launched work waited for long stretches with nothing recorded on the device. Older "
            "profilers miss most kernels of a graph; another process may also share the device."
        )
    if run.basis == "host" and run.catalog.scalar("SELECT count(*) FROM devices"):
        yield (
            "The machine has an accelerator, but the trace has no work on it. If the job uses it, "
            "record again with its activity switched on"
            + ("." if run.system_profiler else " (ProfilerActivity.CUDA).")
        )


def _outside_steps(run: MeasuredRun) -> Iterator[str]:
    if any(rank.job for rank in pace.clocked(run)):  # That accounts for all the time.
        return
    if run.has_steps and (row := run.catalog.rows(_OUTSIDE)[0])["share"] >= OUTSIDE_SHARE:
        yield (
            f"{percent(row['share'])} of the host's recorded time lies outside the steps, and is "
            "not judged. To see it: SELECT * FROM host_spans WHERE step IS NULL."
        )


def _after_the_loop(run: MeasuredRun) -> Iterator[str]:
    """A brief training may only prepare the work that matters."""
    if not ((rank := pace.job_rank(run)) and (job := rank.job)):
        return
    loop_ns = job.loop_ns
    others = [s for s in job.stretches if not s.recurs and s.part not in ("steps", "start-up")]
    longest = max((s for s in others if s.line), key=lambda s: s.ns, default=None)
    if job.steps and longest and longest.line and longest.ns > max(AFTER_RATIO * loop_ns, AFTER_NS):
        yield (
            f"The job spends {duration(longest.ns)} at {brief(longest.line)}, and only "
            f"{duration(loop_ns)} in the loop that this report judges. To judge that work "
            "instead, record again with --step and the name of its function."
        )


def _missing_ranks(run: MeasuredRun) -> Iterator[str]:
    world = run.world_size
    present = sorted({row["rank"] for row in run.coverage} - {None})
    if present and len(present) < world:
        which = f"rank {present[0]}" if len(present) == 1 else f"ranks {ranges(present)}"
        gaps = list(set(range(min(world, 1 << 20))) - set(present))
        yield f"The run is partial: it has {which} of {world:,} (missing: {ranges(gaps)})."


def _clocks(run: MeasuredRun) -> Iterator[str]:
    if len(run.paces) < 2:
        return
    # Within its uncertainty, a difference may as well be collectives that end apart.
    skewed = run.catalog.rows(
        f"FROM clock_offsets WHERE abs(offset_ns) > greatest({SKEW_NS}, 5 * spread_ns) "
        "ORDER BY abs(offset_ns) DESC"
    )
    for row in skewed[:1]:
        way = "ahead" if row["offset_ns"] > 0 else "behind"
        within = "" if row["spread_ns"] is None else f", give or take {duration(row['spread_ns'])}"
        yield (
            f"The ranks' clocks disagree: rank {row['rank']}'s is "
            f"{duration(abs(row['offset_ns']))} {way}{within}. Collectives are compared after "
            "correcting that (see the query clock_offsets)."
        )


def _overhead(run: MeasuredRun) -> Iterator[str]:
    """The profiler's cost to the host matters only as far as the step waits for the host."""
    causes = ("launch",) if run.basis != "device" else ("launch", "cpu", "python", "unexplained")
    host_ns = {rank: run.cost(rank, *causes) for rank in run.paces}
    if all(run.share(rank, ns) < DISTORTING_SHARE for rank, ns in host_ns.items()):
        return
    rows = run.catalog.rows("FROM profiler_overhead ORDER BY overhead_ns DESC")
    for row in rows[:1]:
        added_ns = min(row["overhead_ns"], host_ns[row["rank"]])
        if (share := run.share(row["rank"], added_ns)) >= DISTORTING_SHARE:
            heavy = (row["frame_events"] or row["memory_events"]) and not run.recordings
            how = "an estimate" if row["unprofiled_ns"] is None else "measured"
            if row["unprofiled_ns"] and not pace.unprofiled_ns(run):
                return
            yield (
                f"The profiler itself added roughly {duration(added_ns)} {run.a_step} "
                f"({percent(share)}, {how}), so the host looks slower than it is."
                + (" Record without stacks, shapes and memory for truer times." if heavy else "")
            )


def _long_graph(run: MeasuredRun) -> Iterator[str]:
    if not run.catalog.scalar("SELECT EXISTS (FROM dataflow_nodes)"):
        return
    from dltoolkit.analyses.algebra import from_torch, nodes

    long = run.catalog.shared(extent.of_long_graphs).values()
    if more := max((searched.left_out for searched in long), default=0):
        yield (
            f"Wasted tensor work was searched in the last {extent.MAX_OPERATORS:,} operators of a "
            f"step, and not in the {more:,} before those."
        )
    if more := nodes.left_out(run.catalog, from_torch.OPENED):
        yield (
            f"Linear algebra was searched in the first {nodes.MAX_NODES:,} operators of two steps, "
            f"and not in the {more:,} after those."
        )


def _run_ahead(run: MeasuredRun) -> Iterator[str]:
    if run.catalog.scalar("SELECT bool_or(clock = 'device') FROM windows"):
        yield (
            "The host runs ahead of the device, so steps are timed to the end of their device "
            "work. The `steps` table has the host's shorter times."
        )


def inherited_work(run: MeasuredRun) -> Iterator[str]:
    if run.basis != "device" or all(
        row["launched_ns"] >= (1 - DISTORTING_SHARE) * row["device_ns"] for row in run.coverage
    ):
        return
    for row in run.catalog.rows(_INHERITED):
        if (share := run.share(row["rank"], row["per_step_ns"])) >= DISTORTING_SHARE:
            yield (
                f"About {duration(row['per_step_ns'])} a step ({percent(share)}) is left-over work "
                "that was launched before the recording began, so a steady step is probably that "
                "much shorter. Synchronize before recording, or record more steps."
            )
