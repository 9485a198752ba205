from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.analyses.replay.changes import Without
from dltoolkit.common.places import Source
from dltoolkit.common.wording import count, duration, percent, short_name
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.account import account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.pace import finished_job
from dltoolkit.diagnosis.rules.base import rule, with_remedy
from dltoolkit.diagnosis.rules.shared import recompiled_calls, start_up
from dltoolkit.diagnosis.rules.shared.compiling import compiles_recur

MIN_ONCE_NS = 100_000_000  # Starting the profiler costs a first step tens of milliseconds.
MIN_COMPILING_NS, MIN_COMPILING_SHARE = 3_000_000_000, 0.25  # Of the whole job.
MIN_SET_UP_NS, SET_UP_RATIO = 2_000_000_000, 2  # To the time in the loop.

_SLOW_START = """
SELECT w.rank, count(*) AS slow_steps, sum(dur_ns - median_ns)::BIGINT AS once_ns, median_ns
FROM windows w JOIN rank_pace USING (rank_id) WHERE role = 'warm-up'
GROUP BY trace_id, w.rank, median_ns ORDER BY once_ns DESC, w.rank""".strip()

_SLOW_START_SITES = """
SELECT c.* FROM window_costs c JOIN windows USING (window_id)
WHERE role = 'warm-up' AND rank IS NOT DISTINCT FROM {}
    AND cause IN ('compile', 'driver', 'alloc', 'input') ORDER BY c.dur_ns DESC"""

_JOB = """
SELECT rank, (metadata ->> '$.recording.job.compiling_ns')::BIGINT AS compiling_ns,
    compiling_ns AS once_ns
FROM traces WHERE once_ns = {}""".strip()

_SET_UP = """
SELECT sum(ns)::BIGINT AS once_ns FROM job_time
WHERE part = 'start-up' AND source_file = {} AND source_line = {} GROUP BY rank ORDER BY rank"""

_WHAT = {
    "compile": "code is compiled",
    "driver": "the driver or a library loads code or sets itself up on first use",
    "alloc": "the memory pool is still growing",
    "input": "the loader starts",
}


@rule("warm-up", "start-up", causes=start_up.CAUSES)
def warm_up(run: MeasuredRun) -> Iterator[Finding]:
    """The recording includes costs that a run pays only once.

    Why: the first use of a kernel loads its code, libraries tune themselves, compilers compile
    and the memory pool grows. None of that says how fast the run is afterwards.

    Fix: run a few steps before recording. If XLA's compiler takes a quarter of a recorded job, and
    at least three seconds, keep its results between jobs in JAX's cache, or make a function once
    that is now made for each restart. If a loop of yours computes for two seconds before the steps,
    and twice as long as they take, save its result.

    Saving: slow leading steps are left out of every other figure, so they have no saving per step,
    and the evidence gives their cost as `once_ns`. Where the cost lies inside the judged time, as
    in a recording without steps, the saving is what that time gains without it. The rules on
    precision and fusion then judge the kernels against the time that is left. For
    `dltoolkit record`, which accounts for the job's start-up by itself, there is no saving.

    When it is wrong: with one step there is no telling whether a cost comes back. Inputs whose
    shapes keep changing pay for tuning and compiling again and again. Driver calls of under
    5 ms each are not reported.
    """
    fix = run.advice(
        "Run a few steps before recording, e.g. schedule(wait=2, warmup=3, active=5).",
        "Run a few steps before jax.profiler.trace begins.",
        "Run a few steps before recording.",
    )
    if run.recordings:
        fix = "Record later steps, with a larger --warmup."
        if not run.has_steps:
            fix = "Nothing, for a long job. To leave it out, name a repeated function with --step."
    yield from list(_inside_steady_time(run, fix)) or _slow_start(run, fix)
    yield from _uncached(run)
    yield from _long_set_up(run)


def _long_set_up(run: MeasuredRun) -> Iterator[Finding]:
    if not ((job := finished_job(run)) and job.steps):
        return
    longest = max((s for s in job.stretches if s.prepares), key=lambda s: s.ns, default=None)
    ns, line = (longest.ns, longest.line) if longest else (0, None)
    if line and ns >= max(MIN_SET_UP_NS, SET_UP_RATIO * job.loop_ns):
        query = _SET_UP.format(literal(line[0]), line[1])
        whole = run.advice("on whole tensors", "under jax.jit and jax.vmap", "on whole arrays")
        yield Finding(
            title="Setting up takes longer than the steps",
            detail=f"The work here takes {duration(ns)} before the first step, and all the steps "
            f"take {duration(job.loop_ns)}. Recording can make such Python a few times slower.",
            fix="If every job gets the same result, save that once, as with np.save, and load it. "
            f"If it takes samples one by one, work on all at once, {whole}.",
            source=Source(*line, exact=True),
            evidence=run.catalog.rows(query)[0],
            query=query,
        )


def _uncached(run: MeasuredRun) -> Iterator[Finding]:
    if not (job := finished_job(run)) or not job.compiling_ns or compiles_recur(run):
        return
    least_ns = max(MIN_COMPILING_NS, MIN_COMPILING_SHARE * job.wall_ns)
    query, lines = _JOB.format(job.compiling_ns), account(run)
    again = recompiled_calls.in_whole_job(lines, job) if lines else None
    if again and again[1] >= least_ns:
        yield Finding(
            title="A function is made and compiled anew for each run of a loop",
            detail=f"Compiling such functions takes {duration(again[1])}, which is "
            f"{percent(again[1] / job.wall_ns)} of the job. The steps themselves get no faster.",
            fix=recompiled_calls.MAKE_ONCE,
            source=Source(*again[0], exact=True),
            evidence=run.catalog.rows(query)[0],
            query=query,
        )
    elif job.compiling_ns >= least_ns:
        yield Finding(
            title="Compiling takes much of the job",
            detail=f"XLA's compiler takes {duration(job.compiling_ns)}, which is "
            f"{percent(job.compiling_ns / job.wall_ns)} of the job. A later job with the same "
            "shapes can load its results instead. The steps themselves get no faster.",
            fix='At the start, call jax.config.update("jax_compilation_cache_dir", folder), with a '
            'folder of your own, and set "jax_persistent_cache_min_compile_time_secs" to 0.',
            evidence=run.catalog.rows(query)[0],
            query=query,
        )


def _what(site: Row) -> str:
    """A slow free grows no pool: libraries set themselves up inside one."""
    sets_up = site["cause"] == "alloc" and "Free" in site["name"]
    return _WHAT["driver" if sets_up else site["cause"]]


def _inside_steady_time(run: MeasuredRun, fix: str) -> Iterator[Finding]:
    once = start_up.paid_once(run)
    if not (saving := run.without(*once)):
        return
    sites = run.sites(saving.rank, *once)
    top = max(sites, key=lambda site: site["longest_ns"])
    if top["cause"] == "compile":
        compiling_ns = run.cost(saving.rank, "compile")
        detail = f"Compiling takes {duration(compiling_ns)} {run.a_step}."
    else:
        inside = (
            f" in {short_name(top['top_op'])}" if top["top_op"] not in (None, top["name"]) else ""
        )
        detail = (
            f"One {short_name(top['name'])} call{inside} holds things up for "
            f"{duration(top['longest_ns'])}: probably {_what(top)}."
        )
        if (all_ns := run.cost(saving.rank, *once)) > 1.2 * top["longest_ns"]:
            detail += f" Such calls take {duration(all_ns)} {run.a_step}."
    finding = saving.finding(
        "bound",
        title="One-time start-up costs are inside the recording",
        detail=f"{detail} That is paid once: the fix shortens the recording, not the job.",
        fix=fix,
        source=main_source(sites),
    )
    if run.recordings:  # To record it otherwise gains the job nothing.
        yield replace(finding, saving_ns=None, saving_kind=None)
    else:
        yield with_remedy(finding, Without(*once))


def _slow_start(run: MeasuredRun, fix: str) -> Iterator[Finding]:
    starts = run.catalog.rows(_SLOW_START)
    if not starts or starts[0]["once_ns"] < max(starts[0]["median_ns"], MIN_ONCE_NS):
        return
    start = starts[0]
    sites = run.catalog.rows(_SLOW_START_SITES.format(literal(start["rank"])))
    explained = sum(site["dur_ns"] for site in sites) * 2 >= start["once_ns"]
    if explained and sites[0]["cause"] == "compile" and compiles_recur(run):
        return
    yield Finding(
        title="The first step is slow" if start["slow_steps"] == 1 else "The first steps are slow",
        detail=f"Starting takes {duration(start['once_ns'])} more than usual over "
        f"{count(start['slow_steps'], 'step')}"
        + (f", mostly because {_what(sites[0])}" if explained else "")
        + ". That is paid once, and is left out of the other figures.",
        fix=fix,
        source=main_source(sites, "dur_ns") if explained else None,
        evidence=start,
        query=_SLOW_START,
    )
