"""What to change about a slow loader, by what a recording saw of it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dltoolkit.common.places import Source, place
from dltoolkit.common.wording import count, duration, percent
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.account import Chain, Lines, account, brief, under
from dltoolkit.diagnosis.findings import Edit
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import clocked, feeding_workers
from dltoolkit.diagnosis.rules.shared import host_libraries, loops
from dltoolkit.store.account import Place
from dltoolkit.store.clock import Loader, Workers


class Advice(NamedTuple):
    place: Place
    fix: str
    edits: Sequence[Edit] = ()


ELEMENT_TURNS = 100  # For each sample. A loop with so many goes through its elements.
LEAST_GAIN = 0.1  # Of the step.
MAX_OWN_SHARE = 0.2
MIN_COLLECTING = 0.2  # Of the step. Less is within the error of the samples.

_WAITS = re.compile(r"\b(sleep|urlopen|requests\.get|get_object|recv)\(")
_FETCHES = ("__getitem__", "__getitems__", "get")
_LOADING = """
SELECT count(*) FILTER (name = 'aten::select') AS picks, count(*) AS calls,
    count(*) FILTER (name = 'aten::cat') > count(*) FILTER (name = 'aten::stack') AS joins,
    count(DISTINCT step) AS steps FROM steady(ops) WHERE top_level AND phase = 'input'"""
NO_WORKERS = (
    "Each tensor of a batch is handed over by itself, which is slow for many small ones. Give this "
    "loader num_workers=0, and take out persistent_workers and prefetch_factor."
)
_ONCE = (
    "Do this work once, before training, and keep the prepared samples in memory. Only what is "
    "random must still be done each time."
)
_KEPT_BATCHES = (
    "This loader joins its samples anew for each batch, as one does graphs. If they fit in memory "
    "and are not changed at random, make the batches once, with list(loader), and shuffle that "
    "list in each epoch. The same samples then always share a batch, so compare the results once."
)
_WHOLE_BATCHES = (
    "This loader takes the samples one by one and stacks them. If they are tensors in memory, "
    "index a whole batch at once: with x[indices] and no loader, or with batch_size=None and a "
    "BatchSampler as its sampler. Otherwise prepare them once, and keep them as such tensors."
)


def anew(lines: Lines) -> Advice | None:
    """A loader, or an iterator over one, that is made for a single batch."""
    for chain, _ in lines.calls(r"^torch\.DataLoader\.__init__$"):
        return Advice(
            chain[-1], "Make this DataLoader once, before the loop, and go through its batches."
        )
    for chain, _ in lines.calls(r"^torch\.DataLoader\.__iter__$"):
        if found := re.search(r"\biter\(\s*([\w.]*)", lines.code(chain[-1])):
            fix = (
                f"Call batches = iter({found[1]}) once, before the loop, and take next(batches) "
                "here, until it runs out. Each new iterator shuffles the whole data set and starts "
                "the workers again."
            )
            return Advice(chain[-1], fix, [Edit("one-iterator", *chain[-1][:2])])
    return None


def causes_collections(run: MeasuredRun) -> bool:
    """A loader's many small objects set the collector off, whose time is then sampled in it."""
    if not (lines := account(run)):
        return False
    loading, collecting = (run.share(lines.rank, run.cost(lines.rank, c)) for c in ("input", "gc"))
    sampled = lines.sampled_share(lambda sample: sample.chore == "input")
    return collecting >= MIN_COLLECTING and sampled >= loading + collecting / 2


def for_main_thread(lines: Lines, pinned: str) -> Advice | None:
    """Workers gain only if they run beside the step, and make more than it costs to send."""
    loader = feeding(lines.run)
    times = lines.sampled(lambda sample: sample.chore == "input") or lines.times("input")
    if not (loader and loader.made_at and times):
        return None
    by_line: Counter[Place] = Counter()
    for chain, ns in times.items():
        by_line[chain[-1]] += ns
    slowest = by_line.most_common(1)[0][0]
    asks = re.search(r"\bfor\b.*\bin\b.*:|\bnext\(|\byield from\b", lines.code(slowest))
    if slowest == lines.facts.driver or (asks and slowest[2] not in ("__getitem__", "__iter__")):
        inside = lines.sampled_share(lambda s: s.lines[-1:] == [slowest] and s.inside)
        own = lines.sampled_share(
            lambda s: s.lines[-1:] == [slowest] and s.activity == "python" and "torch." in s.inside
        )
        operators = lines.run.catalog.rows(_LOADING)[0]
        if slowest == lines.facts.driver:  # A sample names only the trainer's own functions.
            is_stacking = _picks_rows(operators, loader)
        else:
            is_stacking = own * 2 >= inside
        if is_stacking:
            return Advice(loader.made_at, _KEPT_BATCHES if operators["joins"] else _WHOLE_BATCHES)
        slowest = loader.made_at
    known = host_libraries.advice(lines, slowest)
    if known and known[1] == host_libraries.IMAGES:  # Its work moves with the data set's call.
        known = _whole_work(lines, times)[0], known[1]
    if not known and slowest != loader.made_at:
        known = _elementwise(lines, times, loader) or _whole_work(lines, times)
    slowest, cheaper = known or (slowest, _ONCE)
    if workers := _useful_workers(lines, 0, slowest):
        cheaper += (
            f" Or give the DataLoader at {brief(loader.made_at)} num_workers={workers}{pinned}."
        )
        return Advice(slowest, cheaper, _with_workers(loader.made_at, 0, workers, bool(pinned)))
    return Advice(slowest, cheaper)


def _picks_rows(row: Row, loader: Loader) -> bool:
    """Loading runs little but `x[n]`, for each sample, as in a TensorDataset."""
    return bool(row["picks"] >= max((loader.batch_size or 0) * row["steps"], 0.9 * row["calls"], 1))


def _elementwise(lines: Lines, times: Counter[Chain], loader: Loader) -> tuple[Place, str] | None:
    if not (loop := loops.around(lines, times, ELEMENT_TURNS * (loader.batch_size or 64))):
        return None
    fix = f"Replace {loop}, which turns {loop.turns:,.0f} times a step, by operations on whole "
    return loops.body_line(loop, times)[-1], f"{fix}arrays. Or run it once, before training."


def _whole_work(lines: Lines, times: Counter[Chain]) -> tuple[Place, str]:
    """A function's work moves with its call, so that is the line, if the data set makes it."""
    chain = times.most_common(1)[0][0]
    depth = next((n for n, line in enumerate(chain[:-1], 1) if line[2] in _FETCHES), len(chain))
    call, where = chain[:depth], f"Most of its time is at {brief(chain[-1])}."
    for _, _, name in chain:
        if given := lines.set_at(f"transform {name}"):
            fix = f"Unless {name} is random, apply it to each sample once, before training."
            return given, f"{fix} {where}"
    if depth == len(chain) or under(call, times).total() * 2 < times.total():
        return chain[-1], _ONCE
    if f"{(name := chain[depth][2])}()" in lines.code(call[-1]):
        fix = f"{name}() takes no argument. If its result does not change, compute it in __init__."
        return call[-1], f"{fix} {where}"
    return call[-1], f"{_ONCE} {where}"


def for_own_loader(lines: Lines) -> Advice | None:
    """The program makes its batches itself, on the training thread unless that line waits."""
    if not (times := lines.times("input")):
        return None
    slowest = times.most_common(1)[0][0][-1]
    if lines.sampled_share(lambda s: s.lines[-1:] == [slowest] and s.activity == "waiting"):
        return None
    fix = (
        "Prepare the samples once, before training, and keep them. If they must be new in each "
        "step, take whatever they share out of this line, and compute that once."
    )
    return Advice(*(host_libraries.advice(lines, slowest) or (slowest, fix)))


def for_workers(run: MeasuredRun) -> Advice | None:
    lines, workers = account(run), _sampled(run)
    if not (lines and workers and (made_at := workers.loader.made_at)):
        return None
    if _only_stacks(workers):
        return Advice(made_at, _WHOLE_BATCHES)
    slowest, now = workers.lines[0][0], workers.loader.workers
    cheaper = f"make {brief(slowest)} cheaper: prepare each sample once, and keep it nearby"
    if more := _useful_workers(lines, now, slowest):
        fix = (
            f"Raise num_workers of the DataLoader at {brief(made_at)} from {now} to {more}, or "
            f"{cheaper}. A longer queue (prefetch_factor) only puts the wait off."
        )
        return Advice(made_at, fix, _with_workers(made_at, now, more))
    return Advice(
        workers.calls[0][0] if workers.calls else slowest,  # A function's work moves with its call.
        f"{_ONCE} The job has {count(lines.facts.cores, 'core')}, so more workers for the "
        f"DataLoader at {brief(made_at)} would help only if you ask for more cores.",
    )


def hands_over(lines: Lines, at: tuple[str, int]) -> bool:
    """Whether that line's time goes mostly to taking over the tensors that workers have ready."""
    return lines.is_mostly(at, lambda sample: sample.inside == "torch.rebuild_storage_fd")


def read_at(lines: Lines, loaders: Sequence[Loader], at: tuple[str, int]) -> Place | None:
    """Where the loader is made that this line goes through between the steps, if that is sure."""
    made = {each.made_at for each in loaders if each.made_at and not each.feeds_steps}
    words = re.findall(r"\w+", lines.code((*at, "")))
    named = {place for place in made if lines.code(place).partition("=")[0].strip() in words}
    return next((found.pop() for found in (named, made) if len(found) == 1), None)


def without_workers(lines: Lines, waiting: Source | None) -> tuple[Advice, int] | None:
    """With its saving, if a batch is quicker to make than to hand over."""
    workers = _sampled(lines.run)
    if not (workers and (made_at := workers.loader.made_at) and waiting and waiting.line):
        return None
    at = waiting.file, waiting.line
    saving_ns = lines.sampled_at(at) - workers.ns // workers.batches
    if not hands_over(lines, at) or saving_ns < LEAST_GAIN * lines.step_ns:
        return None
    return Advice(made_at, NO_WORKERS), saving_ns


def _only_stacks(workers: Workers) -> bool:
    """Nearly all of their time is PyTorch's own, outside any line of the user's."""
    return sum(ns for _, ns in workers.lines) < MAX_OWN_SHARE * workers.ns


def _with_workers(made_at: Place, now: int, advised: int, pin: bool = False) -> list[Edit]:
    counts = (n for n in (advised, 2 * advised, advised // 2) if n > now)
    settings = [{"num_workers": n} | ({"pin_memory": True} if pin else {}) for n in counts]
    return [Edit("loader", *made_at[:2], {"settings": settings})]


def _useful_workers(lines: Lines, now: int, slowest: Place) -> int | None:
    """More than `now`, if there are cores for them, or if they wait and so need none."""
    free = lines.facts.cores // max(lines.run.world_size, 1) - 1
    wanted = max(4 * now, 4)
    if _WAITS.search(lines.code(slowest)):
        return wanted
    return min(free, wanted) if free > max(now, 1) else None


def feeding(run: MeasuredRun) -> Loader | None:
    """One whose iterator was made before the loop is not known to feed it, unless it is alone."""
    every = {each for rank in clocked(run) for each in rank.loaders}
    loaders = (each for each in every if each.feeds_steps or len(every) == 1)
    return min(loaders, key=lambda loader: (loader.workers, loader.made_at or ()), default=None)


def _sampled(run: MeasuredRun) -> Workers | None:
    sampled = (workers for rank in clocked(run) for workers in feeding_workers(rank))
    return max((each for each in sampled if each.lines), key=lambda each: each.ns, default=None)


def workers_line(run: MeasuredRun) -> str:
    """A sentence on where the workers spend their time, if a recording sampled them."""
    if not (workers := _sampled(run)) or _only_stacks(workers):
        return ""
    line, ns = workers.lines[0]
    source = Source(*line, exact=True)
    code = f": `{text}`" if (text := run.code_at(source)) else ""
    return (
        f" A worker needs {duration(workers.ns // workers.batches)} for a batch, "
        f"{percent(min(ns / workers.ns, 1))} of it at {place(source)}{code}."
    )
