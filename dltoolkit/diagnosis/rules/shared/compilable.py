"""What to put under `torch.compile` where tiny operators fill a CPU's step, and what it gains."""

import heapq
from collections import Counter, defaultdict
from dataclasses import replace

from dltoolkit.common.places import Source
from dltoolkit.common.wording import count, duration, percent
from dltoolkit.diagnosis.account import (
    MAIN_SHARE,
    OVERHEAD,
    WHOLE_SHARE,
    Chain,
    Lines,
    Loop,
    account,
    brief,
    under,
)
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import finished_job
from dltoolkit.diagnosis.rules.shared import derivatives, launching, regions

# These five are from `benchmarks/compiled_steps.py`.
GAIN = 0.7  # Of the overhead in the compiled lines.
START_NS = 10_000_000_000
OPERATOR_NS = 10_000_000  # To compile one.
CALL_OPERATORS = 12  # To call a compiled function costs as much as so many tiny ones.
PRODUCT_OPERATORS = 3  # A matrix product stays a call of its own, as costly as so many.
MAX_OPERATORS = 10_000
ENOUGH_SAMPLED_NS = 200_000_000
MAX_REGIONS = 16  # That are compared.
MAX_TURNS = 10  # In one graph.
MIN_TURNS_SHARE = 0.1
RARE = 0.2  # Of a loop's turns.

_OUTSIDE = "Pass it tensors and no counter, and collect or print its results outside."


def if_bypassed(run: MeasuredRun, finding: Finding) -> Finding:
    """Advice to compile is no use to a program that calls `torch.compile`, and runs none of it."""
    lines = account(run)
    call = lines and not run.compilers and lines.setting("compile plain", "compile static")
    if not (call and call.set_at and finding.source):
        return finding
    return replace(
        finding,
        detail=f"{finding.detail} That is at {finding.source}, and none of it runs compiled.",
        fix="The steps never call what this torch.compile returns. A module's other methods, and "
        "the original object, stay uncompiled. Call model.compile() instead, or compile the "
        "method that the loop calls.",
        source=Source(*call.set_at, exact=True),
        edits=[],
    )


def advised(lines: Lines, finding: Finding, min_share: float) -> Finding | None:
    """`finding` is about tiny operators on a CPU. None unless compiling is likely to gain."""
    run = lines.run
    operators = launching.tiny_operators(run.sites(lines.rank, "launch"))
    if run.compilers or operators > MAX_OPERATORS or not regions.keeps_shapes(lines):
        return None
    times = lines.times(*OVERHEAD, where=lambda site: site["phase"] != "optimizer")
    is_brief = operators < launching.MIN_TINY_OPS and not any(lines.calls(r"\.backward$"))
    if is_brief and lines.sampled_ns >= ENOUGH_SAMPLED_NS:  # A profiler's work dwarfs such a step.
        times = lines.sampled(bool) - lines.times("compute", "memory")

    def steps_in(region: regions.Region) -> int:
        is_whole = is_brief and region.ns >= WHOLE_SHARE * times.total()
        may_repeat = is_whole and not regions.is_fed(lines, region)
        return _together(_operators_a_call(lines, region)) if may_repeat else 1

    def net_ns(region: regions.Region) -> float:
        calling = CALL_OPERATORS / (_operators_a_call(lines, region) * steps_in(region))
        return region.ns * (1 - calling)

    largest = heapq.nlargest(MAX_REGIONS, regions.find(lines, times), key=lambda each: each.ns)
    region = max(largest, key=lambda each: (net_ns(each), -len(each.chains[0])), default=None)
    grads = [chain for chain, _ in lines.calls(derivatives.GRAD)]
    if not region or (grads and region.ns < MAIN_SHARE * times.total()):
        return None
    if any(chain[: len(region.chains[0])] not in region.chains for chain in grads):
        return None
    # The autograd engine's own time has the line of `backward`, and shrinks with the operators.
    engine_ns = sum(times[chain] for chain, _ in lines.calls(r"\.backward$"))
    ns = GAIN * net_ns(region) * times.total() / max(times.total() - engine_ns, 1)
    together = steps_in(region)
    if ns < min_share * lines.step_ns:
        return None
    chain, fix = _fix(lines, region, times, together)
    fix += f" {derivatives.TO_COMPILE}" * bool(grads)
    cost_ns, cost = _cost(operators * together, ns)
    fix += f" {cost}"
    left_ns = ns - cost_ns / max(job.steps, 1) if (job := finished_job(run)) else ns
    if left_ns < min_share * lines.step_ns:
        fix += (
            " In a job as short as this one, that leaves too little. A long one would gain about "
            f"{percent(ns / lines.step_ns)}."
        )
        left_ns = 0
    found = lines.finding("model", finding.title, finding.detail, fix, chain[-1], left_ns)
    return if_bypassed(run, found)


def for_turns(lines: Lines, loop: Loop, ns: float) -> str | None:
    """What to do with a loop on a CPU whose turns need each other, and whose overhead is `ns`."""
    body = [chain for chain in set(lines.chains) if loop.body(chain) == chain]
    header = [chain for chain in body if chain[-1] == loop.facts.line]
    usual = [c for c in body if c not in header and lines.runs(c) >= RARE * loop.ways[c[:-1]]]
    ends = {loop.body(chain) for chain in regions.graph_ends(lines)}
    differentiates = any(loop.holds(chain) for chain, _ in lines.calls(derivatives.GRAD))
    if lines.run.compilers or ends & {*usual} or differentiates:
        return None
    operators = regions.total(lines, usual, "operators") / loop.turns
    if not 0 < regions.total(lines, usual, "forms") <= 2 * operators or operators > MAX_OPERATORS:
        return None  # Its shapes differ from turn to turn.
    turns = _together(operators)
    ns *= GAIN * max(1 - CALL_OPERATORS / (turns * operators), 0)
    ns *= 1 - PRODUCT_OPERATORS * regions.total(lines, usual, "products") / loop.turns / operators
    if ns < MIN_TURNS_SHARE * lines.step_ns:
        return None
    return (
        f"move {'its body' if turns == 1 else f'{turns} turns at a time'} into a function, and "
        f"decorate that with @torch.compile, to gain about {percent(ns / lines.step_ns)} of the "
        f"step. {_OUTSIDE} {_cost(turns * operators, ns)[1]}"
    )


def _operators_a_call(lines: Lines, region: regions.Region) -> float:
    calls = min(filter(None, map(lines.runs, region.chains)), default=1)
    return max(regions.total(lines, region.chains, "operators"), 1) / calls


def _together(operators: float) -> int:
    """How many turns of that size make the call of their graph a small part."""
    return next((n for n in (1, 5) if n * operators >= 8 * CALL_OPERATORS), MAX_TURNS)


def _cost(operators: float, gain_ns: float) -> tuple[int, str]:
    ns = round(START_NS + OPERATOR_NS * operators)
    return ns, (
        f"Rounding and random numbers change. Compiling takes roughly {duration(ns)}, which "
        f"{count(max(int(float(f'{ns / gain_ns:.1g}')), 1), 'step')} repay."
    )


def _fix(
    lines: Lines, region: regions.Region, times: Counter[Chain], steps: int
) -> tuple[Chain, str]:
    """A function that does nearly all of it is decorated. Otherwise the lines become one."""
    main = max(region.chains, key=lambda chain: under(chain, times).total())
    called: dict[str, list[Chain]] = defaultdict(list)
    for chain in under(main, times):
        if len(chain) > len(main):
            called[chain[len(main)][2]].append(chain[: len(main) + 1])
    # Operators are counted, since one stall of the host can outweigh them in a few steps.
    counts = {name: regions.total(lines, chains, "operators") for name, chains in called.items()}
    name = max(counts, key=counts.__getitem__, default="")
    is_whole = counts.get(name, 0) >= WHOLE_SHARE * regions.total(lines, region.chains, "operators")
    unfit = {place[2] for chain in regions.graph_ends(lines) for place in chain}  # In any call.
    first, last = region.chains[0], region.chains[-1]
    where = "this line" if first == last else f"the lines from {brief(first[-1])} to {last[-1][1]}"
    if steps > 1:
        return first, (
            f"Move {where} into a function that makes {steps} steps at a time, and decorate that "
            f"with @torch.compile. {_OUTSIDE}"
        )
    if is_whole and name.isidentifier() and name not in {"forward", *unfit}:
        return main, f"Decorate {name}, which is called here, with @torch.compile."
    return first, f"Move {where} into a function, and decorate that with @torch.compile."
