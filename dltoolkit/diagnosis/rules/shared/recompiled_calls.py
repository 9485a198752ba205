"""What a recording tells of why a function is compiled again, and at which line."""

import re
from collections import Counter

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis.account import Chain, Lines, brief, name_of, under
from dltoolkit.diagnosis.findings import Edit, Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import WholeJob, pace
from dltoolkit.diagnosis.rules.shared import obstacles, unrolled
from dltoolkit.diagnosis.rules.shared.compiled import compiled
from dltoolkit.store.account import Call, Change, Place

SAMPLED_SHARE = 0.15
LEAST_PART = 0.15  # Of the sampled compiling, both early in the job and late.

MAKE_ONCE = (
    "This makes a new function each time, which is compiled anew. Make it once, before all loops, "
    "and pass it what changes, such as a learning rate, as an argument."
)
_NEW_SELF = (
    "self is static here, so each new object has all its methods compiled again. Make one object "
    "for the whole job, and pass what differs as arguments: compiled code does not see a changed "
    "attribute. If there is only one, a shape changes, which you can pad to one size."
)

_Cause = tuple[Place, str, list[Edit]]

_STATIC_SELF = re.compile(r"^@.*static_argnums ?= ?[(\[]?0")
_MAKER = re.compile(r"(\w+\.)*(jit|pmap|filter_jit)|torch\.compile")
_COMPILED = r"^jitted$|^equinox\.|^flax\..*[jJ]it|^torch\..*(compile_wrapper|OptimizedModule|_fn$)"


def now_and_then(lines: Lines) -> Finding | None:
    """The profiled steps have it once at most, but the samples see it early and late."""
    times = lines.sampled(lambda sample: sample.activity == "compile" and sample.lines)
    if not times:
        return None
    chain = times.most_common(1)[0][0]
    own = [s for s in lines.facts.samples if s.activity == "compile" and tuple(s.lines) == chain]
    early_ns, all_ns = sum(s.early_ns for s in own), sum(s.ns for s in own)
    ns = under(chain, lines.sampled(lambda s: s.activity not in ("jitted", "waiting"))).total()
    ns = min(ns, lines.step_ns - lines.profiled_ns + lines.run.cost(lines.rank, "compile"))
    ns = max(ns, 0) + _between_steps(lines, times) * bool(lines.runs(chain))
    if min(early_ns, all_ns - early_ns) < LEAST_PART * all_ns or ns < SAMPLED_SHARE * lines.step_ns:
        return None
    cause, detail = None, f"Over the job, that adds {duration(ns)} to a step."
    fix = (
        "If the shape of an argument changes, pad it to one fixed size. If the function is made "
        "anew, as in each epoch, make it once and pass it what changes as an array."
    )
    if maker := _jitted_again(lines, chain):
        cause, fix = maker, MAKE_ONCE
    elif static := _with_static_self(lines, chain):
        cause, fix = static, _NEW_SELF
    elif (graph := compiled(lines.run)) and (loop := unrolled.recurrence(graph)):
        fix = f"Write this loop as jax.lax.scan, which is compiled once for all its turns. {fix}"
        cause = loop.file, loop.line or 0, loop.function or ""
    if cause:
        detail += f" The call is at {brief(chain[-1])}."
    title = "A call is compiled again every so many steps"
    return lines.finding("bound", title, detail, fix, cause or chain[-1], ns)


def in_whole_job(lines: Lines, job: WholeJob) -> tuple[Place, int] | None:
    """The line that keeps making a jitted function, and the compiling at all the calls of such."""
    makers = [each for each in lines.facts.settings if each.name.startswith("jit often ")]
    times: Counter[Place] = Counter()
    for call, ns in job.compiled_at:
        words = re.findall(r"(\w+)\(", lines.code(call))
        own = (m.set_at for m in makers if m.set_at and m.spelling in words)
        if before := [at for at in own if at[::2] == call[::2] and at[1] <= call[1]]:
            times[max(before)] += ns
    return (times.most_common(1)[0][0], times.total()) if times else None


def _between_steps(lines: Lines, compiling: Counter[Chain]) -> int:
    """What lines that no step runs compile after their first time, as a rule for the same cause."""
    kept, in_steps = pace(lines.run), {chain[-1] for chain in lines.chains}
    ns = sum(ns for chain, ns in compiling.items() if chain[-1] not in in_steps)
    return min(ns, kept.between_ns) if kept else 0


def _with_static_self(lines: Lines, chain: Chain) -> Place | None:
    """The decorator of a method that is compiled for each object."""
    methods = (call for call in lines.calls_at(chain) if "." in call.spelling)
    decorators = filter(None, (_made_static(lines, call) for call in methods))
    return next((at for at in decorators if _STATIC_SELF.search(lines.code(at))), None)


def decorated_in_steps(lines: Lines, function: str | None) -> Place | None:
    """Under `grad`, its forward and backward programs look like one with changing shapes."""
    maker = lines.set_at(f"jit again {function}")
    runs = any(chain[-1] == maker and lines.runs(chain) >= 1 for chain in lines.chains)
    runs |= not lines.facts.steps  # The job ended before its lines were counted.
    return maker if maker and runs and lines.code(maker).startswith("@") else None


def _jitted_again(lines: Lines, call: Chain) -> Place | None:
    """The line that keeps putting a function under `jit` which that call names, or leads to."""
    below = (chain[len(call)][2] for chain in under(call, lines.sampled(bool)) if chain != call)
    names = [*re.findall(r"\w+", lines.code(call[-1])), *below]
    return next(filter(None, (lines.set_at(f"jit again {name}") for name in names)), None)


def at_call(lines: Lines, reason: str) -> _Cause | None:
    """The line that causes it, and the fix, if the recording saw what differs between steps."""
    compiling = {s.lines[-1] for s in lines.facts.samples if s.lines and s.activity == "compile"}
    made = _made_anew(lines)
    if made and "anew" in reason:
        return made
    order: tuple[Change, ...] = ("function", "value")
    if re.search(r"changed from|size mismatch|\.size\(\)", reason):
        order = ("shape",)
    calls = sorted(lines.calls(_COMPILED), key=lambda found: found[0][-1] not in compiling)
    for how in order:
        for chain, call in calls:
            names = [name_of(text) for text, change in call.changing if change == how]
            if names and (chain[-1] in compiling or not compiling):
                fix = _for_argument(lines.run, how, names[0], call.name)
                at = _made_static(lines, call) if how == "value" else None
                if how == "shape" and (at := lines.set_at("compile static")):
                    fix = (
                        f"The shape of an argument at {brief(chain[-1])} changes. Pass "
                        "dynamic=True here instead of False, or pad it to one fixed size."
                    )
                if how == "value" and (found := obstacles.of_changing(call)):
                    return at or chain[-1], fix + obstacles.warning(found), []
                return at or chain[-1], fix, _edits(lines.run, how, chain[-1], call)
    return made


def _made_static(lines: Lines, call: Call) -> Place | None:
    """The line that puts the function under `jit`, and says which arguments are static."""
    jit = lines.set_at(f"jit {call.spelling.rpartition('.')[2]}")
    return jit if jit and "static_arg" in lines.code(jit) else None


def compiling_call(lines: Lines) -> Place | None:
    """What changes only now and then is not seen to, but the samples know the call that pays."""
    times = lines.sampled(lambda sample: sample.activity == "compile")
    calls = [chain for chain, _ in lines.calls(_COMPILED) if times[chain]]
    return max(calls, key=times.__getitem__)[-1] if calls else None


def _made_anew(lines: Lines) -> _Cause | None:
    for chain, call in lines.calls():
        if _MAKER.fullmatch(call.spelling):
            if chain[1:] and _only_returns(lines, chain):
                fix = (
                    f"{chain[-1][2]}() makes a new function with {call.spelling} in each call. "
                    "Call it once, before the loop or in __init__, and reuse what it returns."
                )
                return (
                    chain[-2],
                    fix,
                    [Edit("compute-once", *chain[-2][:2], {"callee": chain[-1][2]})],
                )
            fix = (
                f"Call {call.spelling} once, before the loop, and reuse the function that it "
                "returns. Pass it what changes as an argument."
            )
            return chain[-1], fix, [Edit("compute-once", *chain[-1][:2], {"callee": call.spelling})]
    return None


def _only_returns(lines: Lines, chain: Chain) -> bool:
    """As `return jax.jit(f)` does, and not `return jax.jit(f)(x)`."""
    calls_it = any(re.search(_COMPILED, call.name) for call in lines.calls_at(chain))
    return lines.code(chain[-1]).startswith("return ") and not calls_it


def _edits(run: MeasuredRun, how: Change, at: Place, call: Call) -> list[Edit]:
    given = {"callee": call.spelling}
    if how == "value":
        arguments = [text for text, change in call.changing if change == how]
        if call.name == "jitted":
            return [Edit("not-static", *at[:2], given | {"arguments": arguments})]
        return [Edit("as-array", *at[:2], given | {"arguments": arguments, "is_jax": run.is_xla})]
    return [Edit("dynamic-shapes", *at[:2], given)] if how == "shape" and not run.is_xla else []


def _for_argument(run: MeasuredRun, how: Change, name: str | None, callee: str) -> str:
    argument = f"`{name}`" if name else "an argument of this call"
    if how == "function":
        return f"In each step {argument} is a new function. Define it once, outside the loop."
    if how == "shape":
        other = "and mask the padding" if run.is_xla else "or pass dynamic=True to torch.compile"
        return f"The shape of {argument} changes. Pad it to one fixed size, {other}."
    array = f"{'jnp.asarray' if run.is_xla else 'torch.tensor'}({name or '...'})"
    if callee == "jitted":
        return (
            f"The value of {argument} changes in each step. Take it out of static_argnums or "
            f"static_argnames, and pass it as an ordinary argument or as {array}."
        )
    return (
        f"Pass {array}: {argument} is a Python number that changes, and each value of such a "
        "number is compiled into a program of its own."
    )
