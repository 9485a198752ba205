"""FLOPs and bytes of real calls, against PyTorch's counter, XLA's and closed formulas."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import select

from dltoolkit.models.costs import cost_of, pytorch

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
rand = torch.rand


def profiled(path, cases):
    """Runs each case in an annotation. Gives its FLOPs and bytes by class."""
    with torch.profiler.profile(record_shapes=True) as profile:
        for name, case in cases.items():
            with torch.profiler.record_function(f"case {name}"):
                case()
    profile.export_chrome_trace(str(path))
    found = {name: {} for name in cases}
    for name, op_class, flops, moved, unknown in select(
        path,
        """SELECT c.name[6:], op_class, sum(flops)::BIGINT, sum(bytes)::BIGINT,
            count(*) - count(flops)
        FROM ops o JOIN events c ON o.start_ns BETWEEN c.start_ns AND c.start_ns + c.dur_ns
        WHERE c.name ^@ 'case ' AND op_class IS NOT NULL GROUP BY ALL""",
    ):
        assert not unknown, (name, op_class)
        found[name][op_class] = (flops, moved)
    return found


def training(model, *shape):
    x = rand(*shape)

    def step():
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            out = model(x)
        (out[0] if isinstance(out, tuple) else out).sum().backward()

    return step


def layers(*modules):
    return nn.Sequential(*modules)


WEIGHT = rand(6, 5, 4, requires_grad=True)
# Each with the FLOPs of its biases, which the counter leaves out.
MODELS = {
    "mlp": (training(layers(nn.Linear(9, 7), nn.GELU(), nn.Linear(7, 3)), 5, 9), 5 * (7 + 3)),
    "cnn": (
        training(
            layers(
                nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
                nn.BatchNorm2d(8),
                nn.MaxPool2d(2),
                nn.Conv2d(8, 4, (3, 1), dilation=2, padding=(2, 0)),
            ),
            *(2, 3, 17, 16),
        ),
        2 * (2 * 4 * 4 * 4),  # Added forward, and summed backward.
    ),
    "decoder": (
        training(
            layers(
                nn.Conv3d(2, 4, 2, bias=False),
                nn.ConvTranspose3d(4, 3, 3, stride=2, output_padding=1, bias=False),
            ),
            *(2, 2, 4, 5, 6),
        ),
        0,
    ),
    "signal": (training(nn.Conv1d(3, 5, 4, stride=3, bias=False), 2, 3, 20), 0),
    "transformer": (training(nn.TransformerEncoderLayer(16, 2, 24, bias=False), 7, 3, 16), 0),
    "gru": (training(nn.GRU(4, 6, bias=False), 3, 2, 4), 0),
    "einsum": (training(lambda x: torch.einsum("bij,jik->bk", x, WEIGHT), 3, 5, 6), 0),
    "complex": (lambda: rand(3, 4, dtype=torch.cfloat) @ rand(4, 5, dtype=torch.cfloat), 0),
    "baddbmm": (lambda: torch.baddbmm(rand(1, 1, 5), rand(2, 3, 4), rand(2, 4, 5)), 2 * 3 * 5),
}


def test_contractions_equal_the_flop_counter(tmp_path):
    from torch.utils.flop_counter import FlopCounterMode

    found = profiled(tmp_path / "t.json", {name: case for name, (case, _) in MODELS.items()})
    for name, (case, bias) in MODELS.items():
        with FlopCounterMode(display=False) as counter:
            case()
        ours = sum(found[name].get(kind, [0])[0] for kind in ("product", "convolution"))
        assert ours == counter.get_total_flops() + bias > 0, name


@pytest.mark.parametrize("backend", ["flash", "efficient", "cudnn"])
@pytest.mark.parametrize("backward", ["", "_backward"])
@pytest.mark.parametrize("causal", [False, True])
def test_gpu_attention_equals_the_flop_counter(backend, backward, causal):
    """The arguments are laid out by the operator's own schema."""
    from torch.utils import flop_counter

    name = f"_scaled_dot_product_{backend}_attention{backward}"
    shapes = {"query": [2, 4, 10, 8], "key": [2, 4, 12, 8], "value": [2, 4, 12, 16]}
    shapes |= dict.fromkeys(("grad_out", "grad_out_"), [2, 4, 10, 16])  # noqa: RUF024
    names = [a.name for a in getattr(torch.ops.aten, name).default._schema.arguments]
    dims = [shapes.get(n, []) for n in names]
    types = ["c10::Half" if n in shapes else "" for n in names]
    values = [str(causal) if n == "is_causal" else "" for n in names]
    count = flop_counter.sdpa_backward_flop_count if backward else flop_counter.sdpa_flop_count
    cost = cost_of(f"aten::{name}", *map(json.dumps, (dims, types, values)), None)
    # Of 10 × 12 scores, a mask at the last key hides a triangle, and one at the first leaves it.
    seen = 120 if not causal else 120 - 50 if backend == "flash" else 50
    assert cost.flops * 120 == count(*filter(None, dims)) * seen


@pytest.mark.parametrize(
    ("name", "tokens", "flops"),
    [
        ("_flash_attention_forward", [64, 2, 8], 4 * 4 * 2 * 16**2 * 8),
        ("_efficient_attention_forward", [1, 64, 2, 8], 4 * 4 * 2 * 16**2 * 8),
        ("_flash_attention_forward", [50, 2, 8], None),  # The four lengths differ.
        ("_efficient_attention_forward", [1, 50, 2, 8], None),
    ],
)
def test_packed_attention_counts_each_sequence_by_itself(name, tokens, flops):
    names = [a.name for a in getattr(torch.ops.aten, name).default._schema.arguments]
    tensors = dict.fromkeys(("query", "key", "value"), (tokens, "c10::Half"))
    tensors |= {n: ([5], "int") for n in names if n.startswith("cu") and "seq" in n}
    dims, types = zip(*(tensors.get(n, ([], "")) for n in names), strict=True)
    flags = {"is_causal": "False", "custom_mask_type": "0"}
    values = ["16" if n.startswith("max_") else flags.get(n, "") for n in names]
    cost = cost_of(f"aten::{name}", *map(json.dumps, (dims, types, values)), None)
    assert (cost.flops, cost.bytes) == (flops, 4 * math.prod(tokens) * 2)


@pytest.mark.parametrize("name", ["causal_attention_short_query", "packed_attention_equal_lengths"])
def test_reported_attention(corpus, name):
    folder = corpus / "reported/traces"
    cases = json.loads((folder / "expected.json").read_text())
    (case,) = (case for case in cases if case["file"] == f"{name}.json")
    assert select(folder / case["file"], case["sql"]) == [(case["expected"][0]["flops"],)]


def test_the_rest_follow_closed_formulas(tmp_path):
    n, k = 30, 6
    a, b, v = rand(n, n) + n * torch.eye(n), rand(n, k), rand(n)
    spd, batch, wave = a @ a.T, a.repeat(4, 1, 1), rand(8, 64, dtype=torch.cfloat)
    q, kv = rand(2, 3, 10, 8, requires_grad=True), rand(2, 3, 10, 8)
    field, index, out = rand(16, 32), torch.arange(12), torch.empty(n, k)
    depthwise, image = rand(4, 1, 3, 3, requires_grad=True), rand(2, 4, 7, 7)
    sdpa, linalg, scores = F.scaled_dot_product_attention, torch.linalg, 2 * 3 * 10 * 10
    cases = {  # The call, its class, its FLOPs, and its bytes in fours.
        "mv": (lambda: a @ v, "product", 2 * n * n, n * n + 2 * n),
        "dot": (lambda: v @ v, "product", 2 * n, 2 * n + 1),
        "out": (lambda: torch.mm(a, b, out=out), "product", 2 * n * n * k, n * n + 2 * n * k),
        "attention": (lambda: sdpa(q, kv, kv), "attention", 2 * scores * 16, 4 * q.numel()),
        "causal": (lambda: sdpa(q, kv, kv, is_causal=True), "attention", scores * 16, None),
        "both": (lambda: sdpa(q, kv, kv).sum().backward(), "attention", 2 * scores * 56, None),
        "depthwise": (
            lambda: F.conv2d(image, depthwise, groups=4).sum().backward(),
            *("convolution", 2 * 2 * (2 * 4 * 25) * 9, None),
        ),
        "fft": (lambda: torch.fft.fft(wave), "fft", 8 * 5 * 64 * 6, 2 * 2 * 512),
        "rfft2": (lambda: torch.fft.rfft2(field), "fft", 2.5 * 512 * 9, 512 + 2 * 16 * 17),
        "irfft": (lambda: torch.fft.irfft(wave, 126), "fft", 20 * 126 * math.log2(126), None),
        "solve": (lambda: linalg.solve(a, b), "solver", 2 / 3 * n**3 + 2 * n * n * k, None),
        "vector": (lambda: linalg.solve(batch, v), "solver", 4 * (2 / 3 * n**3 + 2 * n * n), None),
        "inv": (lambda: linalg.inv(batch), "solver", 4 * 2 * n**3, 8 * n * n),
        "cholesky": (lambda: linalg.cholesky(spd), "solver", n**3 / 3, 2 * n * n),
        "triangle": (lambda: linalg.solve_triangular(a, b, upper=True), "solver", n * n * k, None),
        "eigvalsh": (lambda: linalg.eigvalsh(spd), "solver", 4 / 3 * n**3, None),
        "broadcast": (lambda: a + v, "elementwise", n * n, 2 * n * n + n),
        "expanded": (lambda: v.expand(n, n) * 2, "elementwise", n * n, n * n + n),
        "compare": (lambda: a > a, "elementwise", n * n, 2.25 * n * n),
        "sum": (lambda: b.sum(0), "reduction", n * k, n * k + k),
        "softmax": (lambda: a.softmax(1), "normalization", 5 * n * n, 2 * n * n),
        "cast": (a.double, "copy", 0, 3 * n * n),
        "rows": (lambda: b.index_select(0, index), "gather", 0, 2 * 12 * k + 24),
        "scatter": (lambda: out.index_add_(0, index, b[:12]), "gather", 12 * k, 3 * 12 * k + 24),
    }
    found = profiled(tmp_path / "t.json", {name: case[0] for name, case in cases.items()})
    for name, (_, op_class, flops, words) in cases.items():
        assert found[name][op_class][0] == round(flops), name
        assert words is None or found[name][op_class][1] == 4 * words, name
    assert "copy" not in found["solve"], "what a solver calls is counted with it"


def test_a_sparse_product_is_not_taken_for_a_dense_one(tmp_path):
    sparse, dense = torch.eye(50).to_sparse(), rand(50, 4)
    with torch.profiler.profile(record_shapes=True) as profile:
        torch.mm(sparse, dense)
    profile.export_chrome_trace(str(tmp_path / "t.json"))
    assert select(tmp_path / "t.json", "SELECT flops FROM ops WHERE op_class = 'product'") == [
        (None,)
    ]


SHAPES = st.lists(st.integers(-1, 4) | st.just(2**70) | st.just([2]), max_size=4) | st.none()
ARGUMENTS = st.tuples(
    SHAPES,
    st.sampled_from(["float", "float", "Scalar", "TensorList", 3]),
    st.sampled_from(["", "1", "0", "[1, 0]", "True", "-inf", "1e999", '"a"', "[[]]", None]),
)


@settings(max_examples=30)
@given(st.lists(ARGUMENTS, min_size=1, max_size=12))
def test_odd_arguments_give_a_number_or_nothing(arguments):
    columns = [json.dumps(column) for column in zip(*arguments, strict=True)]
    for name in [*pytorch._MODELS, "triton_red_fused_sum_0"]:
        cost = cost_of(name, *columns, None)
        assert all(isinstance(n, int | float | None) for n in (cost.flops, cost.bytes)), name
