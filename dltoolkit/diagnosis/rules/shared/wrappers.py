"""Find the Python that a jitted function's call runs before and after its program."""

import re
from collections.abc import Iterator

from dltoolkit.common.wording import count, duration, size
from dltoolkit.diagnosis.account import Chain, Lines, name_of
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.rules.shared.compiled import compiled
from dltoolkit.store.account import Call

MANY_ARRAYS = 150
MANY_CALLS = 20  # In a step. Then the loop around them is to blame.
NEAR_LINES = 4
REMAINS = 0.15  # Of that time, after the fix.

_CALLING = ("jitted", "python", "eager", "numpy")
_WRAPPED = r"(?i)^(flax|equinox)\..*(jit.*(__call__|wrapper)|cache_args_wrapper)$|^jitted$"
_SOLVERS = re.compile(r"(diffrax|dfx|optimistix|optx|lineax|lx)\.|diffeqsolve$")
_FLAT = (
    "flatten the state once with jax.tree.flatten before the loop, pass the list of leaves to a "
    "plain jax.jit, and rebuild the objects inside it"
)
_FIXES = {
    "flax": "nnx.jit walks all modules in Python at every call. Call nnx.split once, before the "
    "loop, and pass only the state (best as flat leaves) to a plain jax.jit that calls nnx.merge "
    "inside. Call nnx.update after the loop. nnx.cached_partial removes only a part of the cost.",
    "equinox": f"filter_jit takes the model apart in Python at every call. So {_FLAT}. Or run "
    "many steps in one call, with jax.lax.scan.",
    "jitted": "Each array has a fixed cost in every call. Stack those of one shape into a single "
    "array and use jax.vmap over it, or run many steps in one call, with jax.lax.scan.",
}
_UPLOADS = """
SELECT sum(dur_ns) / any_value(steps) FROM steady(host_spans) JOIN rank_pace USING (rank_id)
WHERE name = 'DevicePut'"""


def around_calls(lines: Lines, least_ns: float) -> Iterator[tuple[Finding, Chain]]:
    """A call may also wait for its program, so only the time in which nothing computes counts."""
    run = lines.run
    if not run.is_xla or run.share(lines.rank, run.cost(lines.rank, "compile")) > REMAINS:
        return
    times = lines.sampled(lambda sample: sample.activity in _CALLING)
    calls = {chain: call for chain, call in lines.calls(_WRAPPED) if lines.runs(chain) < MANY_CALLS}
    if not calls:
        return
    chain = max(calls, key=lambda each: times[each])
    working = lines.sampled(lambda s: s.activity not in ("waiting", "jitted"))
    ns = min(times[chain], lines.idle_ns - (working.total() - working[chain]))
    if ns < least_ns:
        return
    package, name = calls[chain].name.partition(".")[0], name_of(calls[chain].spelling)
    arrays, total_bytes = _arguments(lines)
    detail = f"Each step spends {duration(ns)} in this call while nothing computes."
    if arrays:
        detail += f" The step's programs take {count(arrays, 'array')}, of {size(total_bytes)}."
    upload_ns = (run.catalog.scalar(_UPLOADS) or 0) * lines.scale
    if upload_ns * 2 >= ns:
        title = "Every call converts its NumPy arguments anew"
        fix = (
            "Convert the arrays that stay the same once, before the loop, with jnp.asarray or "
            "jax.device_put, and pass those."
        )
    elif _SOLVERS.match(name or ""):
        title = f"{name} is called outside jit, and prepares its arguments anew each time"
        fix = "Move this call into a function of arrays, and wrap that in jax.jit, once."
        if outer := _outermost_function(lines, chain):
            fix = f"Wrap `{chain[len(outer)][2]}`, which this line calls, in jax.jit, once."
            fix += " If it also prints, saves or uses NumPy, wrap only the part around the solve."
        place = (outer or chain)[-1]
        yield lines.finding("model", title, detail, fix, place, ns * (1 - REMAINS)), chain
        return
    elif package != "jitted" or arrays >= MANY_ARRAYS:
        title = f"Calling {name or 'a jitted function'} spends much of the step on its arguments"
        fix = _FIXES[package]
        if before := _jitted_beside(lines, calls, chain):
            fix = (
                f"Call it and `{before}` from one function under jit, so that what passes between "
                f"them never comes back to Python. {fix}"
            )
    else:
        return
    yield lines.finding("model", title, detail, fix, chain[-1], ns * (1 - REMAINS)), chain


def _jitted_beside(lines: Lines, calls: dict[Chain, Call], chain: Chain) -> str | None:
    """A jitted function that is called just before, and whose result this call takes."""
    given = set(re.findall(r"\w+", lines.code(chain[-1]).partition("(")[2]))
    for other, call in calls.items():
        is_before = other[:-1] == chain[:-1] and 0 < chain[-1][1] - other[-1][1] <= NEAR_LINES
        made, is_assigned, _ = lines.code(other[-1]).partition(" = ")
        if is_before and is_assigned and given & set(re.findall(r"\w+", made)):
            return name_of(call.spelling)
    return None


def _outermost_function(lines: Lines, chain: Chain) -> Chain:
    """Down to the step's line that calls it."""
    calls = (chain[:depth] for depth in range(1, len(chain)) if chain[depth][2].isidentifier())
    return next((call for call in calls if lines.runs(call) >= 1), ())


def _arguments(lines: Lines) -> tuple[int, int]:
    """Their number and their bytes."""
    nodes = graph.parameters if (graph := compiled(lines.run)) else []
    uses = [use for node in nodes for use in node.writes]
    return len(uses), sum(use.bytes for use in uses)
