"""Find the Python loop that calls many of JAX's tiny programs, and say what to do with it."""

import re
from collections import Counter

from dltoolkit.common.wording import count, duration
from dltoolkit.diagnosis.account import WHOLE_SHARE, Chain, Lines, name_of
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.rules.shared import obstacles
from dltoolkit.diagnosis.rules.shared.host_libraries import PICK
from dltoolkit.diagnosis.rules.shared.loops import around, body_line, called, inside

_DISPATCH_NS = 200_000  # A jitted call that takes longer is not mostly its own overhead.
_TINY_STEP_NS = 500_000
_GATHERS = re.compile(r"\b(stack|(as)?array|concatenate)\(\[")
_ELEMENT_READ = re.compile(r"\b(float|int|bool)\([\w.]+\[[^]]*\]\)|\]\.item\(\)")


def of_programs(lines: Lines) -> Finding | None:
    """JAX's. Its trace does not say which line made a call, so the samples must."""
    times: Counter[Chain] = Counter()
    for sample in lines.facts.samples:
        if sample.activity in ("jitted", "eager", "python", "waiting"):
            times[tuple(sample.lines)] += sample.ns * lines.step_ns // lines.sampled_ns
    if not (loop := around(lines, times)):
        return None
    chain, ns = body_line(loop, times), inside(loop, times).total()
    is_eager = lines.sampled_share(lambda s: s.activity == "eager" and loop.holds(tuple(s.lines)))
    is_jitted = lines.sampled_share(lambda s: s.activity == "jitted" and loop.holds(tuple(s.lines)))
    if (is_eager + is_jitted) * lines.step_ns * 2 < ns:
        return None
    if is_jitted > is_eager and ns / loop.turns > _DISPATCH_NS and lines.spare_ns * 2 < ns:
        return None
    if loop.facts.line[2].endswith("comp>") and _GATHERS.search(lines.code(loop.facts.line)):
        # To join its results is work for each turn too.
        ns += lines.sampled(lambda sample: tuple(sample.lines) in loop.ways).total()
    callee, saving_ns = called(lines, loop, chain), min(ns * (1 - 1 / loop.turns), lines.spare_ns)
    picks = lines.sampled_share(lambda s: s.callee == PICK and loop.holds(tuple(s.lines)))
    only_picks = not is_jitted and picks >= WHOLE_SHARE * is_eager
    if only_picks or (is_eager > is_jitted and _ELEMENT_READ.search(lines.code(chain[-1]))):
        return lines.finding(
            "model",
            "A Python loop reads a JAX array element by element",
            f"In {count(loop.turns, 'turn')} a step, {loop} takes {duration(ns)}. To pick an "
            "element, JAX runs a program and waits for it.",
            f"Convert the whole array once, with np.asarray, before {loop}, and index that. Or "
            "pick all the elements in one go, with an array of indices.",
            chain[-1],
            saving_ns,
        )
    detail = (
        f"In {count(loop.turns, 'turn')} a step, {loop} takes {duration(ns)}. Each turn goes from "
        f"Python to XLA and back{f', to call `{callee}`' if callee else ''}."
    )
    if loop.facts.carries:
        carried = ", ".join(f"`{name}`" for name in loop.facts.carries[:3])
        fix = f"Replace {loop} by jax.lax.scan, with {carried} as its carry, inside one jax.jit."
    else:
        over = f"jax.vmap({callee})" if callee else "jax.vmap of its body"
        fix = f"Replace {loop} by one call of {over} on the whole batch, inside jax.jit."
    title = "A Python loop calls many tiny programs"
    numbers = [each for each in obstacles.of_function(lines, chain) if each[1] == "number"]
    fix += obstacles.warning(numbers)
    finding = lines.finding("model", title, detail, fix, chain[-1], saving_ns)
    if numbers:
        return finding
    return (
        finding.with_edit("scan")
        if loop.facts.carries
        else finding.with_edit("vectorize", is_jax=True)
    )


def of_tiny_steps(lines: Lines) -> Finding | None:
    """JAX's loop of steps itself, where a step is one jitted call that computes next to nothing."""
    calls = list(lines.calls(r"^jitted$"))
    if len(calls) != 1 or lines.step_ns > _TINY_STEP_NS:
        return None
    chain, call = calls[0]
    elsewhere_ns = lines.sampled(lambda sample: sample.activity in ("numpy", "io", "sleep")).total()
    if (ns := lines.idle_ns - elsewhere_ns) * 2 < lines.step_ns:
        return None
    name = name_of(call.spelling) or "the function"
    return lines.finding(
        "bound",
        "A Python loop calls many tiny programs",
        f"A step is one call of `{name}`, and takes {duration(lines.step_ns)}. Most of that is the "
        "way from Python to XLA and back.",
        f"Make many steps in one call: run `{name}` in jax.lax.scan, inside one jax.jit.",
        chain[-1],
        ns,
    )
