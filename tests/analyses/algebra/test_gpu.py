"""A synthetic program as XLA compiles it for a GPU, where products are calls of cuBLAS."""

import json

import pytest

from dltoolkit.analyses.algebra import from_xla
from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.graph import FormulaGraph
from dltoolkit.analyses.algebra.nodes import Node
from dltoolkit.analyses.algebra.patterns import chains, factoring
from dltoolkit.analyses.algebra.views import View
from dltoolkit.models.hlo.arguments import arguments_of
from dltoolkit.models.hlo.messages import Proto
from dltoolkit.store.schema import TABLES


def matrix(storage, n, columns=None):
    return View((storage, 0), (n, columns or n), (columns or n, 1), 0, "float32", 2)


def gemm(inputs, result, time_ns, **config):
    numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    config = {"gemm_backend_config": {"dot_dimension_numbers": numbers} | config}
    instruction = (
        Proto()
        .module.computations.add()
        .instructions.add(
            opcode=b"custom-call",
            custom_call_target=b"__cublas$gemm",
            backend_config=json.dumps(config).encode(),
        )
    )
    row = dict.fromkeys(TABLES["dataflow_nodes"].columns)
    row |= {"arguments": json.dumps(arguments_of(instruction)), "time_ns": time_ns}
    node = Node(row | {"name": "custom-call"})
    node.inputs, node.outputs, node.devices = inputs, [result], {None}
    return node


def rewrites(*nodes):
    graph = FormulaGraph(is_xla=True, step=None)
    from_xla.read(graph, list(nodes))
    graph.finish()
    return [found for pattern in (chains, factoring) for found in pattern.find(graph, Bands(graph))]


def test_a_product_that_accumulates_is_a_sum():
    a, b, c, first, result = (matrix(storage, 4096) for storage in range(5))
    (found,) = rewrites(gemm([a, b], first, 10**6), gemm([a, c, first], result, 10**6, beta=1))
    assert found.rewritten == "A @ (B + C)"
    assert found.remains == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("n", "epilogue", "expected"),
    [(4096, "DEFAULT", ["A @ (B @ C)"]), (4096, "RELU", []), (64, "DEFAULT", [])],
)
def test_order_matters_without_an_activation_and_above_the_cost_of_a_launch(n, epilogue, expected):
    a, b, both = (matrix(storage, n) for storage in range(3))
    first = gemm([a, b], both, 10**6, epilogue=epilogue)
    found = rewrites(first, gemm([both, matrix(3, n, 8)], matrix(4, n, 8), 10**4))
    assert [rewrite.rewritten for rewrite in found] == expected
