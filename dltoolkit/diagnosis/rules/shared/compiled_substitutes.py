"""The calls in XLA's programs for which JAX has one that does less."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dltoolkit.analyses.movement.substitutes.found import FEW, REMAINS
from dltoolkit.analyses.movement.substitutes.matrices import (
    FEW_COLUMNS,
    is_tiny_batch,
    thin_remains,
)
from dltoolkit.diagnosis.rules.shared.compiled import Compiled, Instruction

# These are from `benchmarks/pairs.py`.
LEAST_PAIRS = 100_000  # Times their coordinates.
COMPONENTS_REMAIN = 0.25
SLOW_PRODUCT_NS, PRODUCTS_REMAIN = 150, 0.15  # For each tiny matrix.

LEAST_TERMS = 8

_MINUS = re.compile(r"[\w)\]] ?- ?[\w(]")
_PASSING = ("copy", "select", "bitcast")
_LINEAR = ("add", "subtract", "multiply", "divide", "negate", *_PASSING)


class Substitute(NamedTuple):
    name: str  # A key of the advice in `substitute_advice.py`.
    operators: list[Instruction]  # The first has the line.
    remains: float


def substitutes(graph: Compiled) -> Iterator[Substitute]:
    for node in graph.operators:
        yield from filter(None, (pattern(graph, node) for pattern in _PATTERNS.get(node.name, ())))


def _one_hot(graph: Compiled, product: Instruction) -> Substitute | None:
    made = [node for node in graph.sources(product) if "jit(_one_hot)" in node.scope]
    if not made:
        return None
    around = (node for node in graph.operators if node.source == made[0].source)
    encoding = [node for node in around if "jit(_one_hot)" in node.scope]
    return Substitute("embedding", [product, *encoding], REMAINS["embedding"])


def _sort(graph: Compiled, sort: Instruction) -> Substitute | None:
    """XLA's own kernel for `top_k` takes only float32, along the last axis."""
    keys, readers = sort.reads[0], graph.readers(sort)
    if keys.dtype != "float32" or sort.arguments.get("dimensions") != [len(keys.shape) - 1]:
        return None
    length = keys.shape[-1]
    parts = (node.arguments.get("slices", [[0, length]])[-1] for node in readers)
    if readers and all(part[1] <= FEW * length or part[0] >= (1 - FEW) * length for part in parts):
        return Substitute("topk", [sort], REMAINS["topk"])
    return None


def _svd(graph: Compiled, call: Instruction) -> Substitute | None:
    if not call.scope.endswith("jit(svd)/svd") or len(call.reads[0].shape) < 2:
        return None
    short, long = sorted(call.reads[0].shape[-2:])
    if short == long or not any(use.shape[-2:] == [long, long] for use in call.writes):
        return None
    waiting = [call]
    while waiting:
        for reader in graph.readers(waiting.pop()):
            if not any(use.shape[-2:] == [long, long] for use in reader.reads):
                continue
            if reader.name in _PASSING:
                waiting.append(reader)
            elif reader.name != "slice" or min(reader.writes[0].shape[-2:]) > short:
                return None
    return Substitute("thin svd", [call], thin_remains(short, long))


def _real_fft(graph: Compiled, first: Instruction) -> Substitute | None:
    converted = (use for node in graph.sources(first) for use in node.reads)
    if [node.name for node in graph.sources(first)] != ["convert"] or any(
        "complex" in use.dtype for use in converted
    ):
        return None
    nodes, waiting = {first: None}, [first]
    while waiting:
        for reader in graph.readers(waiting.pop()):
            is_back = reader.name == "fft" and {n.name for n in graph.readers(reader)} == {"real"}
            if not (is_back or reader.name in _LINEAR):
                return None
            if not (is_back or reader in nodes):
                waiting.append(reader)
            nodes[reader] = None
    return Substitute("rfft", list(nodes), REMAINS["rfft"]) if len(nodes) > 1 else None


def _components(graph: Compiled, apart: Instruction) -> Substitute | None:
    """On a CPU, XLA stores an array with so short a last axis, and sums it element by element."""
    made, spread = apart.writes[0], graph.sources(apart)
    is_short = len(made.shape) >= 3 and 2 <= made.shape[-1] <= 4 and made.size >= LEAST_PAIRS
    if not is_short or graph.run.basis == "device":
        return None
    if not _MINUS.search(graph.run.bare_code_at(apart.source)):  # It is a library's.
        return None
    if [node.name for node in spread] != ["broadcast"] * 2 or not all(
        len(made.shape) > len(node.reads[0].shape) > 1 for node in spread
    ):
        return None
    nodes = _of_same_shape(graph, apart)
    if any(node.is_product or node.name in ("concatenate", "result") for node in nodes):
        return None  # The differences go on whole, as into a network.
    return Substitute("components", [apart, *nodes], COMPONENTS_REMAIN)


def _sum_of_products(graph: Compiled, total: Instruction) -> Substitute | None:
    """Both factors are broadcast, and the sum is over an axis that they share."""
    terms, axes = next(iter(graph.sources(total)), None), total.arguments.get("dimensions") or []
    if not terms or terms.name != "multiply" or not total.scope.endswith("reduce_sum"):
        return None
    made, factors = terms.writes[0], graph.sources(terms)
    if [node.name for node in factors] != ["broadcast"] * 2 or "transpose(" in total.scope:
        return None
    is_spread = all(LEAST_TERMS * node.reads[0].size <= made.size for node in factors)
    is_shared = all(set(axes) <= set(node.arguments.get("dimensions", ())) for node in factors)
    if not (is_spread and is_shared) or math.prod(made.shape[n] for n in axes) < LEAST_TERMS:
        return None
    nodes = _of_same_shape(graph, terms)
    if any(
        node.source not in (None, total.source, terms.source) and node.name != "reduce"
        for node in nodes
    ):
        return None  # Other lines work on all the terms too.
    return Substitute("matmul", [total, *nodes], REMAINS["matmul"])


def _of_same_shape(graph: Compiled, maker: Instruction) -> list[Instruction]:
    """The operators of its program that read or write an array of its result's shape."""
    own = graph.program_of(maker)
    shape = maker.writes[0].shape
    return [node for node in own if any(use.shape == shape for use in node.reads + node.writes)]


def _tiny_products(graph: Compiled, product: Instruction) -> Substitute | None:
    """XLA has fast code of its own for some of them."""
    is_batch = product.arguments.get("lhs_batch") and graph.run.basis != "device"
    if not is_batch or not all(is_tiny_batch(use, 4) for use in product.reads + product.writes):
        return None
    kernel, made = product if product.runs else product.parent, product.writes[0]
    matrices = made.size / math.prod(made.shape[-2:])
    is_slow = kernel and kernel.span_ns > SLOW_PRODUCT_NS * matrices * kernel.runs
    return Substitute("broadcast", [product], PRODUCTS_REMAIN) if is_slow else None


def _tiny_inverse(graph: Compiled, call: Instruction) -> Substitute | None:
    is_factorization = "jit(inv)" in call.scope and call.scope.endswith("/lu")
    if not is_factorization or not is_tiny_batch(call.reads[0], 3):
        return None
    inside = (node for node in graph.operators if "jit(inv)" in node.scope)
    own = [node for node in inside if node.source == call.source]
    return Substitute("cross", [call, *own], REMAINS["cross"])


def _kronecker(graph: Compiled, product: Instruction) -> Substitute | None:
    """XLA moves the factors around, so the matrix is told by its scope and its size."""
    matrix, vector = sorted(product.reads, key=lambda use: -use.size)[:2]
    maker = graph.producers.get(matrix.storage)
    while maker and maker.name in ("convert", *_PASSING) and "jit(kron)" not in maker.scope:
        maker = next(iter(graph.sources(maker)), None)
    if not maker or "jit(kron)" not in maker.scope or vector.size * FEW_COLUMNS > matrix.size:
        return None
    own = [n for n in graph.operators if "jit(kron)" in n.scope and n.source == maker.source]
    return Substitute("factors", [maker, product, *own], REMAINS["factors"])


_PATTERNS: dict[str, tuple[Callable[[Compiled, Instruction], Substitute | None], ...]] = {
    "dot": (_one_hot, _tiny_products, _kronecker),
    "sort": (_sort,),
    "custom-call": (_svd, _tiny_inverse),
    "fft": (_real_fft,),
    "subtract": (_components,),
    "reduce": (_sum_of_products,),
}
