import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from dltoolkit.common.places import Source, source_of
from dltoolkit.common.wording import duration, percent
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.account import Lines, account, brief
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import Clocked, WholeJob, job_rank, pace
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import chores, host_libraries, intervals, loading
from dltoolkit.store.clock import Line

LARGE_SHARE = 0.15  # Of the job after its start-up.
MAIN_SHARE = 1 / 3  # Half of such a part would still be large.
LEAST_NS = 200_000_000
SMALL_BATCH_RATIO = 4

_RARER, _MUCH_RARER = ("half as often", 0.5), ("a tenth as often", intervals.RARER_GAIN)
_COMPRESSES = re.compile(r"savez_compressed|\bcompress(ion)? ?=(?! ?(None|False|0))")
_NEEDLESS = re.compile(r"\bgc\.collect|[\w.]*\.empty_cache")
_FETCHES = re.compile(
    r"\b(o?np|numpy)\.(as)?array\(|device_get|block_until_ready|\bfloat\(|\.item\("
)
_TITLES = {
    "validation": "Validation takes much of the job",
    "checkpoint": "Saving checkpoints takes much of the job",
    "epoch-start": "Each epoch is slow to start",
    "other": "Work between the steps takes much of the job",
}

_DRAWING = "Drawing figures takes much of the job"
_VAGUE = ["other", "validation"]  # What draws has often called the model first.

_PART = """
SELECT {name} AS part, sum(ns)::BIGINT AS job_ns, sum(per_step_ns)::BIGINT AS per_step_ns,
    sum(share) AS share, arg_max(COLUMNS('source_(.*)'), ns) AS 'source_\\1'
FROM job_time WHERE recurs AND part IN {parts} AND rank IS NOT DISTINCT FROM {rank}"""


class Advice(NamedTuple):
    fix: str
    kind: Literal["model", "bound"]  # The first is for running it less often.
    line: Line | None = None  # The one to change, if another: that of a loader or a trainer.
    settings: Sequence[dict[str, int]] = ()  # To try for a loader.
    is_one_line: bool = False  # It gains only the time of the part's costliest line.
    saving_ns: int | None = None  # If the fix shortens the steps as well.


@rule("between-steps", "the time between steps")
def between_steps(run: MeasuredRun) -> Iterator[Finding]:
    """Validation, checkpoints or the start of epochs take much of the job.

    Why: a profiler sees a few training steps. What runs now and then between them can take longer
    than all the steps together. `dltoolkit record` times it from the job's start to its end.

    Fix: validate in batches at least as large as the training's, without gradients, and less
    often. Save less often, or to the node's own disk. Keep a loader's workers between epochs.
    Replace a loop over single items by one call, and join a history once, at the end.

    Saving: the part's time, shared out over the job's steps. For running it less often, half of
    that, or nine tenths for a part that takes a third of the job. Where the fix removes a cause,
    such as a tiny batch, the whole is an upper bound. Where the host runs ahead of the work, as in
    JAX, lines that no profiled step ran get what the job's steps take more than those.

    When it is wrong: the parts are told by the names of functions and by what they call, so other
    work that calls the model between steps, such as a rollout, counts as validation. A short trial
    run may validate more often, for its length, than the real job does.
    """
    rank = job_rank(run)
    if not (rank and rank.job and rank.job.steps):
        return
    if lines := account(run):
        yield from _in_some_steps(lines, rank)
    yield from _of_parts(run, lines, rank, rank.job)


def _of_parts(
    run: MeasuredRun, lines: Lines | None, rank: Clocked, job: WholeJob
) -> Iterator[Finding]:
    working_ns, groups = job.loop_ns, {title: [part] for part, title in _TITLES.items()}
    vague_ns = sum(s.ns for s in job.stretches if s.recurs and s.part in _VAGUE)
    if lines and chores.drawing(lines, vague_ns / job.steps / 2):
        groups = {title: parts for title, parts in groups.items() if parts[0] not in _VAGUE}
        groups[_DRAWING] = _VAGUE
    for title, parts in groups.items():
        ns = sum(s.ns for s in job.stretches if s.recurs and s.part in parts)
        if ns < max(LARGE_SHARE * working_ns, LEAST_NS):
            continue
        query = _PART.format(name=literal(parts[0]), parts=literal(parts), rank=literal(rank.rank))
        row = run.catalog.rows(query)[0]
        if lines and (_waits_for_steps(lines, row) or _is_samplers_own(lines, row)):
            continue
        share = row["per_step_ns"] / kept.ns if (kept := pace(run)) else ns / working_ns
        often, gain = _MUCH_RARER if share >= MAIN_SHARE else _RARER
        fix, kind, line, settings, is_one_line, saving_ns = _advice(run, rank, row, often)
        spent = row["source_file"], row["source_line"], ""
        if kind == "bound":
            there = (s.ns for s in job.stretches if s.line and s.line[:2] == spent[:2])
            gain = min(sum(there) / ns, 1) if is_one_line else 1
        is_elsewhere = line and row["source_file"] and line[:2] != spent[:2]
        where = f", most of it at {brief(spent)}" if is_elsewhere else ""
        finding = Finding(
            title=title,
            detail=(
                f"It takes {duration(ns)}{where}. That is {percent(share)} of the job "
                f"after its start-up, and {duration(row['per_step_ns'])} for each step."
            ),
            fix=fix,
            source=Source(*line, exact=True) if line else source_of(row),
            saving_ns=saving_ns or round(row["per_step_ns"] * gain),
            saving_kind=kind,
            evidence=row,
            query=query,
        )
        yield finding.with_edit("loader", settings=settings) if settings else finding


def _in_some_steps(lines: Lines, rank: Clocked) -> Iterator[Finding]:
    """Where the host runs ahead, the clock cannot tell such work from a wait for earlier steps.

    But a wait would not make the job's steps longer than the profiled ones, and compiles nothing.
    """
    if not (lines.facts.steps and rank.pace) or lines.facts.driver:
        return
    times, step_ns = lines.sampled(lambda sample: sample.lines), lines.step_ns
    in_steps = {chain[-1] for chain in lines.chains}
    rare = Counter({at: ns for at, ns in times.items() if not in_steps.issuperset(at)})
    # A growing array is compiled for each of its sizes. Other lines may compile only once.
    growing = {chain for chain in rare if host_libraries.grows(lines.code(chain[-1]))}
    own_ns = lines.sampled(lambda s: s.activity == "compile" and tuple(s.lines) in growing).total()
    ns = min(rare.total() - rank.pace.between_ns, step_ns - lines.profiled_ns)
    if (ns := max(ns, own_ns - rank.pace.between_ns)) < MAIN_SHARE * step_ns:
        return
    spent = rare.most_common(1)[0][0][-1]
    row = dict(zip(("source_file", "source_line", "source_function"), spent, strict=True))
    facts = row | {"source_exact": True, "part": "other", "per_step_ns": ns}
    advice = _advice(lines.run, rank, facts, _MUCH_RARER[0])
    yield lines.finding(
        advice.kind,
        "Work that runs only in some steps takes much of the job",
        f"Shared out over the steps it takes {duration(ns)}, most of it at {brief(spent)}.",
        advice.fix,
        advice.line or spent,
        ns * (_MUCH_RARER[1] if advice.kind == "model" else 1),
    )


def _waits_for_steps(lines: Lines, row: Row) -> bool:
    """The part fetches a result of JAX's, and the work of a step is long enough to explain it."""
    if not (lines.run.is_xla and _FETCHES.search(lines.run.bare_code_at(source_of(row)))):
        return False
    return bool(lines.run.cost(lines.rank, "compute") > lines.step_ns + row["per_step_ns"] / 2)


def _is_samplers_own(lines: Lines, row: Row) -> bool:
    """It starts each chain, and has no validation to leave out."""
    spent, driver = (row["source_file"], row["source_line"]), lines.facts.driver
    return bool(driver and spent == driver[:2] and lines.setting("sampler"))


def _advice(run: MeasuredRun, rank: Clocked, row: Row, often: str) -> Advice:
    """By what the part's costliest line does, or else by the kind of part."""
    if found := _for_line(run, rank, row, often):
        return found
    if row["part"] == "validation":
        return _for_validation(run, rank, row, often)
    if row["part"] == "checkpoint":
        if packing := _COMPRESSES.search(run.bare_code_at(source_of(row))):
            instead = "np.savez" if "savez" in packing[0] else "no compression"
            return Advice(f"Compressing is slow. Use {instead} here, or save {often}.", "model")
        fix = f"Save {often}. Writing to the node's own disk, or in the background, gains more."
        return _less_often(run, row, fix, often)
    if row["part"] == "other":
        return _less_often(run, row, f"Run this line {often}, or make it cheaper.", often)
    for loader in rank.loaders:
        if loader.feeds_steps and loader.workers and not loader.persistent:
            fix = "Give this loader persistent_workers=True, so that its workers start only once."
            return Advice(fix, "bound", loader.made_at, [{"persistent_workers": True}])
    fix = (
        "If this gives the same in every epoch, do it once before the loop. Otherwise do it for "
        "many samples at once, or only every few epochs, which changes the training."
    )
    lines, spent = account(run), (row["source_file"], row["source_line"])
    way = chores.way_to(lines, spent) if lines else ()
    call = chores.call_above(lines, way, spent, row["per_step_ns"]) if lines else None
    return Advice(fix, "bound", call)


def _for_line(run: MeasuredRun, rank: Clocked, row: Row, often: str) -> Advice | None:
    code = run.bare_code_at(source_of(row))
    lines, spent = account(run), (row["source_file"], row["source_line"])
    if call := _NEEDLESS.search(code):
        fix = f"Delete this {call[0]}(). Memory is freed and reused without it."
        return Advice(fix, "bound", is_one_line=True)
    if lines and loading.hands_over(lines, spent):
        fix = f"{loading.NO_WORKERS} Or run this part {often}, which the saving is for."
        return Advice(fix, "model", loading.read_at(lines, rank.loaders, spent))
    if lines and (cheaper := host_libraries.for_method(lines, spent)):
        return Advice(cheaper, "bound", saving_ns=lines.sampled_at(spent))
    if host_libraries.grows(code):
        return Advice(host_libraries.JOIN_ONCE, "bound")
    if known := _for_library(run, row):
        return Advice(known, "bound", is_one_line=True)
    if row["part"] != "checkpoint" and (header := _itemwise(run, row)):
        fix = (
            f"The loop at {brief(header)} takes its items one by one. Work on all of them at once, "
            f"with one call of the model or operations on whole arrays. Or run it {often}."
        )
        return Advice(fix, "model")
    if row["part"] not in _VAGUE:
        return None
    if lines and (drawn := chores.drawing(lines, row["per_step_ns"] / 2)):
        return Advice(drawn[1], "bound", drawn[0])
    return Advice(chores.DRAW_LESS, "bound") if "savefig(" in code else None  # Without samples.


def _for_validation(run: MeasuredRun, rank: Clocked, row: Row, often: str) -> Advice:
    size = max((each.batch_size or 0 for each in rank.loaders if each.feeds_steps), default=0)
    for loader in rank.loaders:
        if not loader.feeds_steps and 0 < (loader.batch_size or 0) * SMALL_BATCH_RATIO <= size:
            fix = (
                f"Raise this loader's batch_size from {loader.batch_size} to {size} or more, "
                "as in training."
            )
            return Advice(fix, "bound", loader.made_at, [{"batch_size": size}])
    lines, spent = account(run), (row["source_file"], row["source_line"])
    if lines and lines.is_mostly(spent, lambda sample: sample.chore == "input"):
        fix = (
            "This loads the same samples for each validation. Prepare them once, and keep them. "
            f"Or validate {often}, which the saving is for."
        )
        return Advice(fix, "model")
    lighter = run.advice("under torch.no_grad()", "in one jitted function", "on the device")
    fix = (
        f"Validate {often}, or on so much less data. See also that it runs in large batches, "
        f"{lighter}."
    )
    return _less_often(run, row, fix, often)


def _itemwise(run: MeasuredRun, row: Row) -> Line | None:
    """The header of a loop over single items, on the way to the part's costliest line."""
    if not (lines := account(run)):
        return None
    way = chores.way_to(lines, (row["source_file"], row["source_line"]))
    headers = (lines.set_at(f"items {file}:{line}") for file, line, _ in way)
    return next(filter(None, headers), None)


def _for_library(run: MeasuredRun, row: Row) -> str | None:
    """The usual fix for what the part's costliest line calls, if that is most of the part."""
    if not (lines := account(run)):
        return None
    line = row["source_file"], row["source_line"]
    callee = host_libraries.main_callee(lines, line)
    times = lines.sampled(lambda s: s.callee == callee and s.lines and s.lines[-1][:2] == line)
    is_most = times.total() * 2 >= row["per_step_ns"]
    return host_libraries.fix_for(callee, run.bare_code_at(source_of(row))) if is_most else None


def _less_often(run: MeasuredRun, row: Row, fix: str, often: str) -> Advice:
    """At the setting for how often it runs, a trainer's or the program's own, or at its call."""
    if not (lines := account(run)):
        return Advice(fix, "model")
    spent, driver = (row["source_file"], row["source_line"]), lines.facts.driver
    way = chores.way_to(lines, spent)
    if every := intervals.interval(lines, way):
        return Advice(f"{every[1]} The saving is for {often}.", "model", every[0])
    is_trainers = row["part"] == "validation" or (driver and spent[1] == driver[1])
    if driver and is_trainers and row["part"] != "other":
        line, how = chores.of_trainer(lines, row["part"])
        return Advice(f"{fix} {how}", "model", line)
    return Advice(fix, "model", chores.call_above(lines, way, spent, row["per_step_ns"]))
