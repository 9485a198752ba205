import math
import re
from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.common.places import Source
from dltoolkit.common.wording import count, duration, listing
from dltoolkit.diagnosis.account import brief
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import clocked, unprofiled_ns
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import solvers
from dltoolkit.diagnosis.rules.shared.compiled import Compiled, Instruction, compiled

MIN_SHARE = 0.5
FORWARD_PART = 0.2  # Of a solver's time. Its gradient goes through the same steps in other loops.
MANY_TURNS = 1000
SOLVER_TURNS = 100
MAPPED_TURNS = 32
SAMPLER_TURNS = 127
SPARE_STEPS = 8  # Times the steps that a solver was seen to take.
LEAST_PART = 0.05  # Of the step, for one of several loops.
SMALL_ELEMENTS = 4096  # An operator on so few costs little more than its call.

_TINY_TURNS = "A compiled loop makes very many tiny turns"
_MANY_STEPS = "A differential equation is solved in very many steps"
_SOLVER = re.compile(r"jit\((diffeqsolve|_odeint\w*)\)")
_CHECKPOINTED = re.compile(r"diffeqsolve\)+/outer-loop/checkpointed-fwd/while$")
_TOLERANCE = re.compile(r"\brtol(?:: float)? ?= ?(\d*\.?\d+(e-\d+)?)")
_MAP = re.compile(r"(\blax\.|(?<![\w.]))map\((?!.*batch_size)")


@rule("long-loop", "compiled code")
def long_loop(run: MeasuredRun) -> Iterator[Finding]:
    """A compiled loop takes most of the step, in very many small turns.

    Why: the turns of `lax.scan`, `fori_loop`, `while_loop` and `lax.map` run one after the other,
    and each operator in them has a fixed cost. An adaptive solver takes tiny steps if its
    tolerances are tight, or if it is explicit and the system is stiff. So does the sampler NUTS if
    the parameters' scales differ widely. A large `max_steps` makes Diffrax's gradient costly even
    if the solver takes few.

    Fix: use `vmap` for turns that are independent. Let a solver choose its steps, give it looser
    tolerances, or take an implicit one. Let a sampler adapt its mass matrix. Lower `max_steps`.

    Saving: for a tolerance far below 1e-4, what a solver of fifth order gains at 1e-4. For
    `max_steps`, the time spent on the states that would go. Otherwise none is claimed, since a
    trace does not say how few turns would do. Loops are reported from half of the step and 1,000
    turns a step, a solver from 100 turns a call, NUTS from 127 gradients a draw, and `lax.map` from
    32. Its arrays must be small, unless it is a solver's or a sampler's. A solve that is the whole
    job is reported from 1,000 steps.

    When it is wrong: each turn needs the one before it, and all of them are needed.
    """
    if not (graph := compiled(run)) or not run.has_steps:
        return
    loops = [node for node in graph.nodes if node.name == "while" and node.source]
    if special := _long_trajectories(graph, loops) or _spare_checkpoints(graph, loops):
        yield special
        return
    if whole := _of_whole_job(graph, loops):
        yield whole
        return
    told: set[Instruction] = set()
    findings: dict[Source | None, Finding] = {}
    computing = run.share(graph.rank, run.cost(graph.rank, "compute"))
    solving = graph.share(filter(_is_solving, graph.kernels))
    solves = computing * solving >= MIN_SHARE * graph.share(graph.kernels)
    for loop in reversed(loops):  # An inner one comes first, and stands for those around it.
        holder = loop if loop.runs or not loop.parent else loop.parent  # A tiny loop is one kernel.
        # With a profiler, most of a tiny turn lies between its kernels.
        least = MIN_SHARE * (FORWARD_PART if solves and _SOLVER.search(loop.scope) else 1)
        is_large = holder.runs and holder.span_ns >= least * graph.step_ns
        if is_large and told.isdisjoint(loop.inside()) and (found := _judged(graph, loop, holder)):
            told.add(loop)
            findings[found.source] = found
    yield from findings.values() if findings else _of_several(graph, loops)


def _of_several(graph: Compiled, loops: list[Instruction]) -> Iterator[Finding]:
    """Loops of tiny turns that take most of the step only together, as one for each field does."""
    tiny: dict[Instruction, Finding] = {}
    for loop in reversed(loops):
        is_apart = loop.runs and tiny.keys().isdisjoint(loop.inside())
        is_sizeable = is_apart and loop.span_ns >= LEAST_PART * graph.step_ns
        if is_sizeable and (found := _judged(graph, loop, loop)) and found.title == _TINY_TURNS:
            tiny[loop] = found
    if sum(loop.span_ns for loop in tiny) >= MIN_SHARE * graph.step_ns:
        found = tiny[max(tiny, key=lambda loop: loop.span_ns)]
        others = {each.source for each in tiny.values()} - {found.source}
        places = sorted(brief((at.file, at.line or 0, "")) for at in others if at)
        more = f" There are more such at {listing(places[:3])}." if places else ""
        yield replace(found, detail=found.detail + more)


def _of_whole_job(graph: Compiled, loops: list[Instruction]) -> Finding | None:
    """The job is one solve, and the report's steps are the solver's."""
    turns = max(
        (each.scan_turns or 0 for each in clocked(graph.run) if each.is_open_ended), default=0
    )
    solver = next((loop for loop in loops if _SOLVER.search(loop.scope)), None)
    if not solver or turns < MANY_TURNS:
        return None
    kernels = [kernel for kernel in graph.kernels if _is_solving(kernel)]
    if graph.share(kernels) < MIN_SHARE * graph.share(graph.kernels):
        return None
    fix, source, _ = _for_solver(graph, solver.source)
    detail = (
        f"By the length of those that were profiled, it takes {count(turns, 'step')} or far more. "
        "The fix makes them fewer, and no single one shorter."
    )
    return graph.finding(kernels, _MANY_STEPS, detail, fix, source)


def _long_trajectories(graph: Compiled, loops: list[Instruction]) -> Finding | None:
    """NUTS doubles a trajectory in one loop, and makes its steps in another inside that."""
    if not (sampler := graph.setting("sampler")):
        return None
    open_ended = [loop for loop in loops if loop.runs and "turns" not in loop.arguments]
    for inner in open_ended:
        if (outer := inner.parent) in open_ended and _share(graph, outer) >= MIN_SHARE:
            gradients = max(node.runs for node in inner.children) / outer.runs
            if gradients >= SAMPLER_TURNS:
                return graph.finding(
                    [node for node in outer.inside() if node.ns],
                    "The sampler needs very long trajectories",
                    f"Each draw takes {count(gradients, 'gradient')} of the density. A posterior "
                    "whose parameters have similar scales needs a few dozen.",
                    "Let a warm-up of some hundred draws adapt the step size and the mass matrix, "
                    "with a dense one if the parameters are correlated (dense_mass=True in "
                    "NumPyro, window_adaptation in BlackJAX). Or standardize the data, and write a "
                    "hierarchical model in its non-centred form.",
                    sampler,
                )
    return None


def _spare_checkpoints(graph: Compiled, loops: list[Instruction]) -> Finding | None:
    """For a gradient, Diffrax makes room for √(2 max_steps) states, and an index as long."""
    loop = next((each for each in loops if each.runs and _CHECKPOINTED.search(each.scope)), None)
    if not loop:
        return None
    steps = max(node.runs for node in loop.children) / loop.runs
    indices = (use for node in graph.operators if _is_solving(node) for use in node.writes)
    room = max(
        (use.size for use in indices if use.dtype == "int32" and not use.shape[1:]), default=0
    )
    kernels = [
        kernel
        for kernel in graph.kernels
        if not kernel.parent and any(room in use.shape for p in kernel.parts for use in p.writes)
    ]
    enough = 2 ** math.ceil(math.log2(SPARE_STEPS * max(steps, 1)))
    gain = 1 - math.sqrt(2 * enough) / max(room, 1)
    if graph.share(kernels) * gain < MIN_SHARE / 2:
        return None
    return graph.finding(
        kernels,
        "A solver makes room for far more steps than it takes",
        f"It takes {count(steps, 'step')}, but for the gradient it fills and copies {room:,} "
        f"states, which follows from max_steps. That is {graph.cost(kernels)}.",
        f"Pass max_steps={enough}, and raise it if a solve fails. Or pass "
        f"adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints={math.isqrt(2 * enough)}).",
        graph.setting("step limit") or loop.source,
        ("model", gain),
    )


def _share(graph: Compiled, loop: Instruction) -> float:
    """A loop's own event may end before its kernels do."""
    return max(loop.span_ns / graph.step_ns, graph.share(loop.inside()))


def _judged(graph: Compiled, loop: Instruction, holder: Instruction) -> Finding | None:
    kernels = [node for node in (holder, *holder.inside()) if node.ns]
    seen = max((node.runs for node in loop.children), default=0)
    turns = seen or holder.runs * loop.arguments.get("turns", 0)
    small = [node for node in kernels if _turn_size(node) <= SMALL_ELEMENTS]
    is_small = graph.share(small) * 2 >= graph.share(kernels)
    source, gain = loop.source, 0.0
    if _SOLVER.search(loop.scope):
        if turns < SOLVER_TURNS * holder.runs:  # It goes through the stages of one step.
            return None
        title = _MANY_STEPS
        fix, source, gain = _for_solver(graph, source)
    elif "turns" not in loop.arguments and graph.setting("sampler"):
        return None  # A sampler's trajectory, whose turns no `vmap` can spare.
    elif is_small and turns >= MAPPED_TURNS and _MAP.search(graph.run.bare_code_at(loop.source)):
        title = "lax.map goes through small items one by one"
        fix = "Use jax.vmap, or give jax.lax.map a batch_size if memory is short."
    elif is_small and turns >= MANY_TURNS:
        title = _TINY_TURNS
        fix = (
            "If the turns are independent, replace the loop by jax.vmap or by operations on whole "
            "arrays, such as cumsum or .at[].add. For a linear recurrence, use "
            "jax.lax.associative_scan. Otherwise take fewer, larger steps, or pass unroll=8."
        )
    else:
        return None
    each_ns = (
        min(holder.span_ns / graph.step_ns, 1) * (unprofiled_ns(graph.run) or graph.step_ns) / turns
    )
    detail = f"The loop makes {count(turns, 'turn')} a step, of about {duration(each_ns)} each."
    if gain:  # The backward pass goes through the same steps.
        solving = [kernel for kernel in graph.kernels if _is_solving(kernel)]
        return graph.finding(solving, title, detail, fix, source, ("model", gain))
    return graph.finding([holder], title, detail, fix, source)


def _is_solving(node: Instruction | None) -> bool:
    return bool(node and (_SOLVER.search(node.scope) or _is_solving(node.parent)))


def _for_solver(graph: Compiled, call: Source | None) -> tuple[str, Source | None, float]:
    """The fix, its line and its gain. At a usual tolerance, only stiffness makes so many steps."""
    if tree := graph.setting("noise"):
        fix = (
            "For each step, this tree searches for its noise, and draws at every level. If the "
            "steps have a fixed size and need no gradient, use diffrax.UnsafeBrownianPath(shape, "
            "key) here, and pass adjoint=diffrax.ForwardMode() to diffeqsolve. The noise changes."
        )
        return fix, tree, 0
    # To choose a step, a controller takes a root of the last one's error.
    if not any(node.name == "power" and _is_solving(node) for node in graph.operators):
        fix = (
            "Its steps have a fixed size. Pass stepsize_controller=diffrax.PIDController("
            "rtol=1e-4, atol=1e-6), so that they are only as small as needed. Compare the "
            "results once. If they must stay fixed, a plain jax.lax.scan of such cheap steps is "
            "faster than the solver."
        )
        return fix, graph.setting("fixed steps") or call, 0
    solver, tolerance = graph.setting("solver"), graph.setting("tolerance")
    implicit = "an implicit one, such as diffrax.Kvaerno5"
    written = _TOLERANCE.search(graph.run.bare_code_at(tolerance))
    if written and (loosened := solvers.loosened(float(written[1]))):
        fix, gain = loosened
        return f"{fix} If the system is stiff, replace the solver by {implicit}.", tolerance, gain
    if written and solver:
        fix = f"The system is probably stiff. Replace this explicit solver by {implicit}."
        return f"{fix} Compare the results once.", solver, 0
    return (
        f"If the system is stiff, replace the explicit solver by {implicit}. Otherwise loosen rtol "
        "and atol. Compare the results once.",
        call,
        0,
    )


def _turn_size(kernel: Instruction) -> int:
    """A turn's slice of a large array, and its update, touch only that part."""
    whole = {
        part.reads[0].size
        for part in kernel.parts
        if part.name in ("dynamic-slice", "dynamic-update-slice", "gather", "scatter")
        and part.reads
    }
    working = (part for part in kernel.parts if part.name not in ("result", "parameter"))
    return max(
        (use.size for part in working for use in part.reads + part.writes if use.size not in whole),
        default=0,
    )
