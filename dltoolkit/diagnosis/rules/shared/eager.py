"""Find the JAX code that runs outside `jit`, and the function to put it around."""

import heapq
import re
from collections import Counter, defaultdict

from dltoolkit.common.wording import count, duration
from dltoolkit.diagnosis.account import Chain, Lines, brief, name_of
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared import host_libraries, movement, obstacles
from dltoolkit.diagnosis.rules.shared.compiling import resized_operation
from dltoolkit.store.account import Sample

MIN_PROGRAMS = 5
MAX_SAMPLES = 400
MAX_HOST_PART = 0.1  # Of a function's time, in what cannot be compiled.
MOST_GAIN = 0.95  # A jitted call takes some time too.
TITLE = "JAX code runs outside jit, one operation at a time"

_PROGRAMS = """
SELECT count(*) / (SELECT sum(steps) FROM rank_pace)
FROM (FROM events WHERE name ^@ 'PjitFunction(' AND kind = 'annotation') e
ASOF JOIN windows w ON w.trace_id = e.trace_id AND e.start_ns >= w.start_ns
WHERE role = 'steady' AND e.start_ns < w.start_ns + w.dur_ns"""
_BUILTIN = re.compile(r"(?<![\w.])(max|min|sum|any|all)\([\w.]+\)")
_YIELD = re.compile(r"\byield\b")
_SETS_STATE = re.compile(r"\(?(\w+, *)*self\.[\w.]+(\[.*\])?[\w.), ]*[-+*/]?=(?!=)")
_HOST = ("numpy", "io", "sleep", "waiting")
_JITS = {"equinox": "equinox.filter_jit", "nnx": "nnx.jit"}


def programs_per_step(run: MeasuredRun) -> float:
    return float(run.catalog.scalar(_PROGRAMS) or 0)


def outside_jit(lines: Lines) -> Finding | None:
    groups: dict[tuple[Chain, str | None], list[Sample]] = defaultdict(list)
    firsts: dict[tuple[str, str], tuple[Chain, str | None]] = {}
    # What these lines compile is for `recompile`.
    jitted = {at for at, call in lines.calls() if "jit" in f"{call.name} {call.spelling}".lower()}
    launching = lines.sampled(lambda s: s.lines and s.activity in ("eager", "compile"))
    computing = {_own(lines, chain) for chain in launching}
    each_compiles = lines.run.cost(lines.rank, "compile") > 0  # Otherwise only a few steps did.
    for sample in heapq.nlargest(MAX_SAMPLES, lines.facts.samples, key=lambda each: each.ns):
        is_compile = each_compiles and sample.activity == "compile"
        compiles = is_compile and tuple(sample.lines) not in jitted
        is_own = sample.lines and sample.chore != "input"  # A loader cannot go under jit.
        if is_own and (compiles or sample.activity in ("eager", "python")):
            above, function = target = _target(lines, tuple(sample.lines))
            if function:  # One `jit` serves all of its calls.
                target = firsts.setdefault((sample.lines[len(above)][0], function), target)
            elif _own(lines, tuple(sample.lines)) not in computing:
                continue
            groups[target].append(sample)
    eager = {key: found for key, found in groups.items() if _is_eager(lines, found)}
    if not eager:
        return None
    (above, function), samples = max(eager.items(), key=lambda item: _ns(item[1]))
    compiles = any(sample.activity == "compile" for sample in samples)
    if compiles and resized_operation(lines.run):
        return None  # Under jit it would be compiled as often, which is for `recompile`.
    if (programs := programs_per_step(lines.run)) < MIN_PROGRAMS and not compiles:
        return None
    by_line: Counter[Chain] = Counter()
    for sample in samples:
        by_line[_own(lines, tuple(sample.lines))] += sample.ns
    chain = next(each for each, _ in by_line.most_common() if each[: len(above)] == above)
    if chain not in lines.chains and host_libraries.grows(lines.code(chain[-1])):
        return None  # Its shape is new each time, which is for `between-steps`.
    callee = max((s for s in samples if tuple(s.lines[: len(chain)]) == chain), key=lambda s: s.ns)
    package = callee.callee.partition(".")[0]
    if any(lines.calls(r"^equinox\.")):  # Its models hold functions, which `jax.jit` refuses.
        package = "equinox"
    elif lines.setting("nnx"):
        package = "nnx"
    jit = _JITS.get(package, "jax.jit")
    # Of several on the line, the one that was sampled, or else the last: others make its arguments.
    calls = [call for call in reversed(lines.calls_at(chain)) if _is_transformable(call.name)]
    calls.sort(key=lambda call: call.name.rpartition(".")[2] != callee.callee.rpartition(".")[2])
    named = [name_of(call.spelling) for call in calls]
    name = None
    if builtin := _reducing_builtin(lines, chain):
        function = None
        fix = f"Python's {builtin} takes the elements one by one. Use jnp.{builtin} instead."
    elif function and package != "nnx" and _keeps_state(lines, above):
        fix = (
            f"`{function}` assigns to self, which is lost under jit. Move its computing into a "
            f"function that takes that state and returns the new one. Wrap that in {jit}, once, "
            f"and assign its results in `{function}`."
        )
    elif function:
        fix = f"Wrap `{function}`, which {brief(above[-1])} calls, in {jit}, once, before the loop."
        if package != "equinox":  # Its `jit` keeps all but arrays as they are.
            fix += obstacles.warning(obstacles.of_function(lines, chain[: len(above) + 1]))
    elif (name := next(filter(None, named), None)) and by_line[chain] * 5 >= _ns(samples) * 4:
        fix = f"Wrap `{name}` in {jit}, once, before the loop, and call the result here."
    elif callee.callee == host_libraries.PICK and _YIELD.search(lines.code(chain[-1])):
        name, fix = None, host_libraries.PICK_ON_HOST
    else:
        name = None
        where = ", ".join(brief(each[-1]) for each, _ in by_line.most_common(3))
        fix = f"Move this work ({where}) into a function under {jit}, best into the step's own."
    ns = _ns(samples) / lines.sampled_ns * lines.step_ns
    if builtin:  # It also waits for each comparison.
        ns = lines.sampled(bool)[chain]
    detail = (
        f"It takes {duration(ns)} of a step that launches {count(programs, 'program')}. Outside "
        "jit each operation is a program of its own, and all the Python runs again in every step."
    )
    if compiles:
        detail += " Its loops and branches are even compiled again in every step."
    saving_ns = min(_exposed_ns(lines, ns, samples), MOST_GAIN * lines.step_ns)
    is_in_helper = function and len(chain) > len(above) + 1  # Nothing there is to be changed.
    place = above[-1] if is_in_helper else chain[-1]
    finding = lines.finding("model", TITLE, detail, fix, place, saving_ns)
    if function:
        for depth in range(len(above), len(chain)):  # The outermost may do more than compute.
            if package != "equinox" and obstacles.of_function(lines, chain[: depth + 1]):
                break
            finding = finding.with_edit("jit", chain[depth], package=package)
        return finding
    return finding.with_edit("jit-call", callee=name, package=package) if name else finding


def _keeps_state(lines: Lines, call: Chain) -> bool:
    below = (chain for chain in lines.chains if chain[: len(call)] == call and chain != call)
    return any(_SETS_STATE.match(lines.code(c[-1])) for c in below if c[-1][2] != "__init__")


def _exposed_ns(lines: Lines, ns: float, samples: list[Sample]) -> float:
    """A host that waits for the step's program looks as if it worked on its next operation.

    The trace tells the two apart, unless the profiler has lengthened the kernels, as in a loop.
    """
    is_inflated = lines.run.cost(lines.rank, "compute") > lines.step_ns
    if is_inflated and (share := lines.facts.idle_share) is not None:
        return min(ns, share * lines.step_ns)
    return min(ns, lines.spare_ns) + _fused_ns(lines, samples)


def _fused_ns(lines: Lines, samples: list[Sample]) -> float:
    """Under jit its operations are also fused. It has its part of all the eager code's gain."""
    chains = [
        row for row in movement.sites(lines.run, "program chain") if row["rank"] == lines.rank
    ]
    own, every = (
        _ns([each for each in found if each.activity == "eager"])
        for found in (samples, lines.facts.samples)
    )
    return float(sum(row["saving_ns"] for row in chains) * lines.scale * own / max(every, own, 1))


def _reducing_builtin(lines: Lines, chain: Chain) -> str | None:
    """One such as `max`, with which this line goes through a JAX array."""
    iterates = any(call.name == "jax.ArrayImpl.__iter__" for call in lines.calls_at(chain))
    found = _BUILTIN.search(lines.code(chain[-1]))
    return found[1] if found and iterates else None


def _ns(samples: list[Sample]) -> int:
    return sum(sample.ns for sample in samples)


def _is_eager(lines: Lines, samples: list[Sample]) -> bool:
    """A jitted function that is compiled again is traced too, but under its own call."""
    places = {tuple(sample.lines) for sample in samples if sample.activity == "compile"}
    traced = lines.sampled_share(lambda s: s.activity == "jitted" and tuple(s.lines) in places)
    eager_ns = _ns([sample for sample in samples if sample.activity == "eager"])
    python_ns = _ns([sample for sample in samples if sample.activity == "python"])
    return eager_ns > max(traced * lines.sampled_ns, python_ns / 4)


def _is_transformable(name: str) -> bool:
    """A library's function that does a whole piece of work, as JAX's own operations do not."""
    return name != "jitted" and (not name.startswith("jax.") or "grad" in name or "vmap" in name)


def _first(lines: Lines, chain: Chain) -> int:
    """The depth of the first line that runs anew in each step. The last surely does."""
    depths = (n for n in range(len(chain)) if lines.runs(chain[: n + 1]) >= 1)
    return next(depths, 0 if lines.chains else max(len(chain) - 1, 0))


def _own(lines: Lines, chain: Chain) -> Chain:
    """Down to the line that calls a library, which may call back into a model of the user's."""
    depth = _first(lines, chain) + 1
    while depth < len(chain) and (
        any(c.name.rpartition(".")[2] == chain[depth][2] for c in lines.calls_at(chain[:depth]))
        or _yields(lines, chain[:depth])  # As through a progress bar.
    ):
        depth += 1
    return chain[:depth]


def _target(lines: Lines, chain: Chain) -> tuple[Chain, str | None]:
    """The outermost function on this chain that only computes, and the lines that lead to it."""
    own = _own(lines, chain)
    for depth in range(_first(lines, chain) + 1, len(own)):
        under = [s for s in lines.facts.samples if tuple(s.lines[:depth]) == own[:depth]]
        under = [sample for sample in under if len(sample.lines) > depth]
        on_host = [sample for sample in under if sample.activity in _HOST]
        is_function = own[depth][2].isidentifier() and not _yields(lines, own[:depth])
        if _ns(on_host) <= MAX_HOST_PART * _ns(under) and is_function:
            return own[:depth], own[depth][2]
    return own[:-1], None


def _yields(lines: Lines, call: Chain) -> bool:
    """Whether that line takes from a generator, which `jit` cannot wrap."""
    return any(_YIELD.search(lines.code(each[-1])) for each in lines.chains if each[:-1] == call)
