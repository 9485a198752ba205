"""What a costly line of compiled JAX code does, as its scopes and shapes tell."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from dltoolkit.common.places import Source
from dltoolkit.common.wording import count, listing
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.rules.shared.compiled import Compiled, Instruction, sizes

MAIN_KINDS = 3
MAIN_SHARE = 0.6  # Of a line. One that runs a whole model has no such few kinds of kernel.
GROWTH = 16  # An array that is so much larger than those around its line is only a means.
LARGE_ELEMENTS = 1 << 19
WINDOWS_SHARE = 0.1  # Of a cumsum, at least. The rest goes to moving its data into place.

# Each is looked for in "opcode target scope" of a kernel's parts.
_HINTS = {
    r"^sort .*jit\(_?(median|quantile|percentile)": "It sorts everything. Compute it less often or "
    "on a sample, and ask for all the quantiles in one call.",
    r"jit\(_shuffle\)": "This shuffles all the items, as random.choice with replace=False "
    "does to draw a few. Draw with random.randint, or shuffle once an epoch and take slices.",
    r"^sort ": "If only the largest or smallest values are needed, use jax.lax.top_k, or argmin "
    "for one. If the order changes slowly, keep it for several steps.",
    r"jit\(searchsorted\)": "On an even grid, compute the index by a division. Otherwise try "
    "another method= of searchsorted.",
    r"^convolution .*jit\(_?(conv|correlate)": "For a long kernel, use "
    "jax.scipy.signal.fftconvolve. Apply a separable one along each axis in turn.",
    r"^convolution .*/while/": "Write a small stencil as a sum of shifted slices. XLA's "
    "convolutions can be far slower inside a loop: try unroll, or a loop in Python.",
    r"^custom-call \w*geev": "For a real symmetric or a Hermitian matrix, eigh is several "
    "times faster.",
    r"^custom-call \w*(gesdd|gesvd)": "Pass full_matrices=False, or compute_uv=False for the "
    "values alone. For a pseudo-inverse of full rank, solve or a QR factorization does less.",
    r"^custom-call \w*(getrf|potrf|syevd|heevd)": "If the matrix stays the same, factorize it "
    "once, outside the step, and keep the factors (cho_solve, lu_solve). If it is banded, use "
    "jax.lax.linalg.tridiagonal_solve or an iterative solver.",
    r"jit\(expm\)": "If the matrix stays the same, compute its exponential once, outside the step.",
    r"jit\(_(gamma|poisson|binomial)": "This sampler is costly. Draw only as many numbers "
    "as are used, or draw them for many steps at once.",
    r"threefry|jit\(_(uniform|normal|bernoulli)": "Draw only as many random numbers as are used. "
    "jax.random.key(seed, impl='rbg') is a cheaper generator on an accelerator.",
    r"^dynamic-slice .*/while/": "Each turn of the loop copies its slice of the inputs. For a few "
    "turns, use a loop in Python over separate arrays. For many independent ones, use jax.vmap.",
    r"^(copy|concatenate) |jit\(_roll": "It moves the whole array. If that is a history, keep a "
    "buffer of fixed size, write only the new part with .at[i].set, and read the old values before "
    "that. If it is a stencil, slices of a padded array may be faster.",
}
_KEPT_TURNS = (
    "For the gradient, this loop keeps every intermediate array of every turn. With jax.checkpoint "
    "around its body it keeps only what a turn hands on. That computes each turn twice, so time it."
)
_STACKED = (
    "lax.scan keeps what its body returns beside the carry, from every turn. Return None there, or "
    "only the part that you use."
)
_CUMULATIVE = (
    "On a CPU, cumsum is slow. Along the first axis, jax.lax.scan is several times faster: "
    "let its body add a row to the total, and return that as both results."
)
_SHIFTED = (
    "fftshift copies the whole spectrum. Leave that in the FFT's own order, and put the "
    "filter or the target that goes with it through ifftshift once, before the loop."
)
_REORDERED = (
    "It copies an array into another order of axes. Keep it in that order from the start. For a "
    "product, that is with the batch's axes first and the summed ones side by side."
)
_EXPANDED = (
    "It builds an array of {} on the way to a far smaller result. Write a sum of products as a "
    "matrix product (for distances, |a|² + |b|² - 2 a @ b.T), a sum by group as "
    "jax.ops.segment_sum, and a search as jnp.searchsorted. If most pairs add nothing, keep a list "
    "of neighbours."
)


def costly_lines(
    graph: Compiled, least: float, general: str, is_efficient: Callable[[Source], bool]
) -> Iterator[Finding]:
    """Those with at least that share of the step. `general` is the fix where no hint applies."""
    lines: dict[Source, list[Instruction]] = defaultdict(list)
    cumsums = _cumsums(graph)
    for kernel in graph.kernels:
        if (source := cumsums.get(kernel) or graph.line(kernel)) and source.exact:
            lines[source].append(kernel)
    for source, kernels in lines.items():
        if graph.share(kernels) < least:
            continue
        kinds: dict[str, list[Instruction]] = defaultdict(list)
        for kernel in kernels:
            kinds[_describe(kernel)].append(kernel)
        main = sorted(kinds, key=lambda kind: -graph.share(kinds[kind]))[:MAIN_KINDS]
        main = [
            kind for kind in main if graph.share(kinds[kind]) * 5 >= graph.share(kinds[main[0]])
        ]
        chief = [kernel for kind in main for kernel in kinds[kind]]
        if not (fix := _hint(graph, kernels)):
            is_few = graph.share(chief) >= MAIN_SHARE * graph.share(kernels)
            is_tuned = all(_chief_part(kernel).name == "fft" for kernel in chief)
            if not is_few or is_tuned or _trains(kernels) or is_efficient(source):
                continue
        often = (count(max(round(sum(k.runs for k in kinds[kind])), 1), "call") for kind in main)
        names = [f"{kind} ({calls})" for kind, calls in zip(main, often, strict=True)]
        detail = f"It takes {graph.cost(kernels)}, most of it in {listing(names)}."
        yield graph.finding(
            kernels, "One line takes much of the time", detail, fix or general, source
        )


def _is_cumsum(kernel: Instruction) -> bool:
    """XLA rewrites one as windows without a line, which unlike a plain sum's keep their size."""
    windows = (part for part in kernel.parts if part.name == "reduce-window" and not part.source)
    return any(part.reads[0].size == part.writes[0].size for part in windows)


def _cumsums(graph: Compiled) -> dict[Instruction, Source]:
    """The kernels without a line in a program that has a cumsum, with its line if that is sure."""
    largest = max(filter(_is_cumsum, graph.kernels), key=lambda kernel: kernel.size, default=None)
    if not largest:
        return {}
    own = [kernel for kernel in graph.kernels if kernel.row["region"] == largest.row["region"]]
    near = {part.source for kernel in own for part in kernel.parts if part.source}
    lines = (replace(at, line=(at.line or 0) + n) for at in near for n in (0, 1, -1))
    found = {at for at in lines if "cumsum(" in graph.run.bare_code_at(at)}
    if len(found) != 1:
        return {}
    bare = [k for k in own if not k.source and not any(part.is_product for part in k.parts)]
    bare = [kernel for kernel in bare if kernel.size <= largest.size]
    return dict.fromkeys(bare, found.pop()) if _are_of_cumsum(graph, bare) else {}


def _are_of_cumsum(graph: Compiled, kernels: list[Instruction]) -> bool:
    return graph.share(filter(_is_cumsum, kernels)) > WINDOWS_SHARE * graph.share(kernels)


def _chief_part(kernel: Instruction) -> Instruction:
    def weight(part: Instruction) -> tuple[bool, int, bool]:
        size = part.writes[0].size if part.name == "dynamic-slice" and part.writes else part.size
        return part.is_product or part.name in ("sort", "custom-call"), size, bool(part.scope)

    return max(reversed(kernel.parts), key=weight)


def _describe(kernel: Instruction) -> str:
    """Such as `dot_general on 64×3 and 3×8`, by JAX's name for the operation."""
    part = _chief_part(kernel)
    name = part.name if part.is_product or "/" not in part.scope else part.scope.rpartition("/")[2]
    largest = sorted(part.reads + part.writes, key=lambda use: -use.size)[:1]
    return f"{name} on {' and '.join(map(sizes, part.reads[:2] if part.is_product else largest))}"


def _trains(kernels: list[Instruction]) -> bool:
    """The line is a layer of a network, whose products `slow-op` judges."""
    parts = (part for kernel in kernels for part in kernel.parts)
    return any(part.is_product and (part.row["module"] or "jvp(" in part.scope) for part in parts)


def _hint(graph: Compiled, kernels: list[Instruction]) -> str | None:
    def is_most(wanted: Callable[[Instruction], object]) -> bool:
        chosen = (kernel for kernel in kernels if wanted(kernel))
        return graph.share(chosen) * 2 >= graph.share(kernels)

    if is_most(lambda kernel: _makes_room_for_turns(graph, kernel)):
        return _KEPT_TURNS
    if is_most(lambda kernel: _stacks_results(graph, kernel)):
        return _STACKED
    if graph.run.basis != "device" and _are_of_cumsum(graph, kernels):
        return _CUMULATIVE
    if any(_shows("^fft ", k) for k in kernels) and is_most(partial(_shows, r"jit\(_roll")):
        return _SHIFTED
    if is_most(lambda kernel: {part.name for part in kernel.parts} == {"transpose", "copy"}):
        return _REORDERED
    for pattern, hint in _HINTS.items():
        if is_most(partial(_shows, pattern)):
            return hint
    parts = {part for kernel in kernels for part in kernel.parts}
    if is_most(lambda kernel: any(part.is_product for part in kernel.parts)):
        return None
    given = (node for part in parts for node in graph.sources(part) if node not in parts)
    kept = (part for part in parts if not parts.issuperset(graph.readers(part)))
    around = max((use.size for node in (*given, *kept) for use in node.writes), default=0)
    largest = max(
        (use for part in parts for use in part.writes), key=lambda use: use.size, default=None
    )
    if largest and largest.size >= max(GROWTH * around, LARGE_ELEMENTS):
        return _EXPANDED.format(sizes(largest))
    return None


def _shows(pattern: str, kernel: Instruction) -> bool:
    part = _chief_part(kernel)
    return bool(re.search(pattern, f"{part.name} {part.arguments.get('target', '')} {part.scope}"))


def _makes_room_for_turns(graph: Compiled, kernel: Instruction) -> bool:
    """It copies zeros for a differentiated loop to fill."""
    is_empty = kernel.name == "copy" and any(n.name == "broadcast" for n in graph.sources(kernel))
    return is_empty and any(n.name == "while" and "jvp(" in n.scope for n in graph.readers(kernel))


def _stacks_results(graph: Compiled, kernel: Instruction) -> bool:
    """It makes or fills the array with a row for each turn of a loop that has no gradient."""
    part = _chief_part(kernel)
    near: dict[str, Sequence[Instruction | None]] = {
        "broadcast": graph.readers(part),
        "dynamic-update-slice": [kernel.parent],
    }
    loops = (
        n for n in near.get(part.name, ()) if n and n.name == "while" and "jvp(" not in n.scope
    )
    rows = [use.shape[:1] for use in part.writes]
    return any([loop.arguments.get("turns")] in rows for loop in loops)
