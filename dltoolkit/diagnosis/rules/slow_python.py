import re
from collections import Counter
from collections.abc import Iterator

from dltoolkit.common.wording import count, duration
from dltoolkit.diagnosis.account import (
    WHOLE_SHARE,
    Chain,
    Lines,
    account,
    brief,
    under,
)
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import (
    building,
    chores,
    host_libraries,
    intervals,
    loops,
    pools,
    wrappers,
)
from dltoolkit.store.account import Sample

MIN_SHARE = 0.15
MIN_NS = 200_000
MANY_TURNS = 20
MAX_FINDINGS = 2

_FETCH = re.compile(r"\b(o?np|numpy)\.asarray\(([\w.]+[()]|$)")  # It waits for a JAX array.
_RUNS_MODEL = r"^jitted$|\.backward$|^torch\.Module\."
_READ = re.compile(r"\.(tolist|item)\(\)")
_POWER = re.compile(r"\*\* ?[3-9](\.0*)?(?![\d.])|\bnp\.power\(.*, ?[3-9]\)")
_FIXES = {
    "sleep": "Delete the sleep, or wait for the event itself.",
    "io": "Do this only every few hundred steps: keep the values in a list meanwhile. If it reads "
    "the same file each time, read it once, before the loop.",
    "numpy": "If its result is the same in every step, compute it once, before the loop. If it is "
    "only reported, compute it every few hundred steps. Otherwise use tensor operations.",
    "python": "If its result is the same in every step, compute it once, before the loop. If it is "
    "the same for each sample, keep one for each. If it is only reported, do it every few hundred "
    "steps.",
}
_LESS_OFTEN = (_FIXES["numpy"], _FIXES["python"], host_libraries.SKIN)
_DOING = {
    "sleep": "asleep",
    "io": "on input and output",
    "numpy": "in NumPy",
    "python": "in Python",
}


@rule("slow-python", "Python", causes=("python",))
def slow_python(run: MeasuredRun) -> Iterator[Finding]:
    """A line spends much of the step outside operators.

    Why: nothing computes while Python builds an object, goes through a list, converts it to a
    tensor, calls NumPy or writes a file. In every step, that can cost more than the model.

    Fix: it depends on what the line calls. Build an object once, before the loop. Replace a loop
    over elements by operations on whole arrays. Make one array of a list before making a tensor of
    it. Load a model or a table once. Start a pool of processes once, and hand work to it a step
    ahead. Save, log, plot, validate and compute metrics less often: under a trainer, the finding
    names the line that sets how often. It does so too for any work under `if step % every == 0`
    that runs in every step, takes a quarter of it, and does not train.

    Saving: the time of that line, or of its loop, in which nothing computes. It is reported from
    15% of the step. None is claimed for the Python of a trainer or of the framework itself.

    When it is wrong: the work may be needed in every step, and the saving is then only a bound.
    A stretch of Python between two operators goes to the line that took most of it.

    Recording: it needs `dltoolkit record`, which samples what each line calls.
    """
    if not (lines := account(run)):
        return
    least_ns, times = max(MIN_SHARE * lines.step_ns, MIN_NS), _python_times(lines)
    told: list[Chain] = []
    for finding, chain in (
        *chores.validation(lines, least_ns),
        *chores.in_every_step(lines, least_ns),
        *intervals.at_short_intervals(lines, least_ns),
        *pools.in_every_step(lines, least_ns),
        *building.in_every_step(lines, least_ns),
        *wrappers.around_calls(lines, least_ns),
    ):
        if chain[-1:] == (lines.facts.driver,) or not any(chain[: len(c)] == c for c in told):
            yield finding
            told.append(chain)
            times = Counter({at: ns for at, ns in times.items() if chain[-1] not in at})
    for chain in chores.moved_with(lines, told):
        times -= under(chain, times)
    loop = loops.around(lines, times, MANY_TURNS)
    if loop and (ns := loops.inside(loop, times).total()) >= least_ns:
        chain = loops.body_line(loop, times)
        if _doing(lines, chain)[0] in ("python", "numpy") and ns / loop.turns < MIN_NS:
            fix = f"Replace {loop} by operations on whole arrays or tensors."
            yield lines.finding(
                "model",
                "A Python loop goes through its data element by element",
                f"In {count(loop.turns, 'turn')} a step, {loop} spends {duration(ns)} outside "
                "operators.",
                fix,
                chain[-1],
                ns * 0.9,
            )
            times -= loops.inside(loop, times)
    for chain, ns in _by_function(lines, times)[:MAX_FINDINGS]:
        if ns >= least_ns:
            yield _of_line(lines, chain, ns)


def _python_times(lines: Lines) -> Counter[Chain]:
    """JAX's trace calls a wait for its work Python too, so there the samples tell."""
    if not lines.run.is_xla:
        # The trace takes all of an autograd.Function for an operator, its NumPy too.
        inside = lines.sampled(lambda s: s.activity == "numpy" and _is_in_function(s))
        python = _into_unmarked(lines, lines.times("python"))
        return python | inside | _without_operators(lines, python)
    times: Counter[Chain] = Counter()
    # Python around a jitted call takes its arguments apart and frees the last results.
    calling = {tuple(s.lines) for s in lines.facts.samples if s.activity == "jitted"}
    calling |= {chain for chain, _ in lines.calls(r"^equinox\._JitWrapper")}  # That also waits.
    for sample in lines.facts.samples:
        is_call = tuple(sample.lines) in calling and sample.activity == "python"
        code = lines.code(sample.lines[-1]) if sample.lines else ""
        converts = sample.activity == "eager" and host_libraries.CONVERSION.search(code)
        is_python = converts or (sample.activity in _DOING and "gc.collect(" not in code)
        waits = not sample.callee and _FETCH.search(code)
        if sample.lines and is_python and not (is_call or waits):
            times[tuple(sample.lines)] += sample.ns * lines.step_ns // lines.sampled_ns
    exposed = min(lines.idle_ns / max(times.total(), 1), 1)
    return Counter({chain: round(ns * exposed) for chain, ns in times.items()})


def _into_unmarked(lines: Lines, python: Counter[Chain]) -> Counter[Chain]:
    """A function with very many turns loses its marks, and its time is then its caller's."""
    below = lines.sampled(lambda sample: sample.activity in _DOING)
    rough = lines.times("python", where=lambda site: not site["source_exact"])
    found = python.copy()
    for chain, ns in rough.items():
        parts = under(chain, below)
        if parts.total() > 2 * parts[chain]:
            found[chain] -= ns
            found.update({part: ns * own // parts.total() for part, own in parts.items()})
    return +found


def _without_operators(lines: Lines, python: Counter[Chain]) -> Counter[Chain]:
    """A profiler does not lengthen such a line, so its samples hold, up to its profiled time."""
    if lines.run.basis == "device":
        return Counter()  # They include the time in which the device still works.
    rest = lines.times("compute", "launch", "unexplained", "gc")
    pure = {chain for chain, ns in python.items() if rest[chain] * 20 < ns}
    profiled = Counter({chain: round(python[chain] / lines.overhead_scale) for chain in pure})
    return lines.sampled(bool) & profiled


def _is_in_function(sample: Sample) -> bool:
    return bool(sample.callee) and any(line[2] in ("forward", "backward") for line in sample.lines)


def _by_function(lines: Lines, times: Counter[Chain]) -> list[tuple[Chain, int]]:
    """Each line, with its callers. A comprehension is a part of the line that holds it.

    A line has one fix wherever it is called from, and so have a function's conversions. They all
    count for the costliest.
    """
    merged: Counter[Chain] = Counter()
    firsts: dict[object, Chain] = {}
    for chain, ns in times.most_common():
        is_nested = chain[1:] and chain[-1][:2] == chain[-2][:2]
        chain = chain[:-1] if is_nested else chain
        converts = host_libraries.CONVERSION.search(lines.code(chain[-1]))
        key = (chain[:-1], chain[-1][2]) if converts else chain[-1]
        merged[firsts.setdefault(key, chain)] += ns
    return merged.most_common()


def _doing(lines: Lines, chain: Chain) -> tuple[str, Sample | None]:
    """The line's commonest activity outside operators, and its longest sample of that."""
    own = [s for s in lines.facts.samples if tuple(s.lines[: len(chain)]) == chain]
    sums: Counter[str] = Counter()
    for sample in own:
        sums[sample.activity] += sample.ns if sample.activity in _DOING else 0
    activity = next(iter((+sums).most_common(1)), ("python", 0))[0]
    return activity, max((s for s in own if s.activity == activity), key=_length, default=None)


def _builds_inside(lines: Lines, chain: Chain) -> bool:
    own = [sample for sample in lines.facts.samples if tuple(sample.lines) == chain]
    inside = [
        sample for sample in own if sample.chore == "building" and sample.activity == "python"
    ]
    return sum(map(_length, inside)) * 2 > sum(map(_length, own))


def _length(sample: Sample) -> int:
    return sample.ns


def _is_helper(lines: Lines, chain: Chain) -> bool:
    """Its function does little else, and runs no model, so it is the call that must move."""
    times, call = lines.sampled(bool), chain[:-1]
    is_whole = under(chain, times).total() >= WHOLE_SHARE * under(call, times).total()
    trains = any(at[: len(call)] == call for at, _ in lines.calls(_RUNS_MODEL))
    is_named = chain[-1][2] in (each.name.rpartition(".")[2] for each in lines.calls_at(call))
    is_plain = is_named and chain[-1][2].isidentifier() and chain[-1][2] != "forward"
    return is_plain and lines.runs(call) >= 1 and is_whole and not trains


def _of_line(lines: Lines, chain: Chain, ns: int) -> Finding:
    (activity, sample), code = _doing(lines, chain), lines.code(chain[-1])
    callee, inside = (sample.callee, sample.inside) if sample else ("", "")
    detail = f"It spends {duration(ns)} a step {_DOING[activity]}"
    if (runs := lines.runs(chain)) >= 2:
        detail += f", in {count(runs, 'run')}"
    if callee:
        detail += f". It calls {callee}" + (f", and is mostly in {inside}" * (inside != callee))
    title, fix, saving_ns = (
        f"A line spends much of the step {_DOING[activity]}",
        host_libraries.fix_for(callee, code) or _FIXES[activity],
        ns,
    )
    if cheaper := host_libraries.for_method(lines, chain[-1][:2]):
        fix = cheaper
    elif made := host_libraries.converter(callee, code):
        title = f"{made} converts Python objects one by one"
        fix = (
            "Keep the data in one NumPy array or tensor, made before the loop, and index that. If "
            "it must be a list of arrays, pass np.stack of it to "
            + ("jnp.asarray" if lines.run.is_xla else "torch.from_numpy")
            + ". Do likewise for the function's other conversions."
        )
    elif _POWER.search(code) and not callee and lines.runs(chain) < MANY_TURNS:
        title = "A line spends much of the step on a power"
        fix = "NumPy has a fast way only for squares. Write x**3 as x * x * x, and so on."
    elif _READ.search(code) and not callee:
        fix = "Keep the values in a tensor, and use its operations instead of Python's."
    elif activity == "python" and (
        chain[-1] == lines.facts.driver or callee.partition(".")[0] in host_libraries.FRAMEWORKS
    ):
        saving_ns = 0
        fix = (
            "This is the library's own work for each call. Give each call more to do, with a "
            "larger batch, or switch off the logging and callbacks that you do not need."
        )
    elif chain[-1] != lines.facts.driver and _builds_inside(lines, chain):
        title = f"{callee} builds an object anew in every call"
        fix = (
            f"Most of that time goes to a constructor that {callee} calls. See whether it takes "
            f"that object as an argument, and build it once, {building.once(chain)}."
        )
    elif chain[-1] == lines.facts.driver:
        fix = f"Have the trainer call {inside} less often: see its settings for logging and saving."
    elif fix.startswith(_LESS_OFTEN) and _is_helper(lines, chain):
        detail, chain = f"{detail}. That is at {brief(chain[-1])}", chain[:-1]
    elif (known := host_libraries.advice(lines, chain[-1])) and known[0] != chain[-1]:
        chain, fix = known[:1], known[1]  # A setting that is made elsewhere.
    return lines.finding("bound", title, f"{detail}.", fix, chain[-1], saving_ns)
