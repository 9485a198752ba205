"""Products, convolutions and attention. `matmul`, `linear` and `einsum` call these."""

import math
from dataclasses import dataclass
from functools import partial

from dltoolkit.models.costs.base import Cost
from dltoolkit.models.costs.call import Call, Model, Tensor, UnrecordedError, named, read
from dltoolkit.models.operators import ADDED_PRODUCTS, PLAIN_PRODUCTS


def _product(call: Call, first: int = 0, summed: bool = False) -> Cost:
    """`first` is the left factor's place. Before it stands a bias, and after both its weight."""
    a, b = call[first], call[first + 1]
    bias = call[0] if first and call.value(3, 1) != 0 else None
    columns = b.shape[-1] if b.shape[1:] else 1
    out = math.prod(a.shape[summed:-1]) * columns
    flops = 2 * a.size * columns + (out if bias else 0)
    return Cost(flops, read((a, b, bias)) + out * a.item, a.dtype)


def _packed_linear(call: Call, weight: int = 1) -> Cost:
    x, w, bias = call[0], call[weight], call.optional(weight + 1)
    out = math.prod(x.shape[:-1]) * w.shape[0]
    flops = 2 * x.size * w.shape[0] + (out if bias else 0)
    return Cost(flops, read((x, w, bias)) + out * x.item, x.dtype)


def _recurrent(call: Call, passes: int = 1) -> Cost:
    """One layer of an LSTM: each position of each sequence meets both weights."""
    x, weights = call[0], (call[1], call[2])
    positions = math.prod(x.shape[:-1])
    out = positions * weights[1].shape[-1] * x.item
    flops = 2 * positions * sum(w.size for w in weights)
    return Cost(passes * flops, passes * (read((x, *weights)) + out), x.dtype)


def _spread(values: list[int], count: int) -> list[int]:
    return values * count if len(values) == 1 else values


def _convolution(call: Call, stride: int, padding: int, bias_at: int | None = 2) -> Cost:
    """The places of the arguments differ between backends. The dilation follows these two."""
    x, w = call[0], call[1]
    bias = call.optional(bias_at) if bias_at else None
    window, last = w.shape[2:], max(stride, padding)
    general = call.name in ("convolution", "_convolution", "convolution_overrideable")
    transposed = general and call.value(last + 2)
    geometry = [_spread(call.value(place), len(window)) for place in (stride, padding, last + 1)]
    axes = list(zip(x.shape[2:], window, *geometry, strict=True))
    if transposed:
        extra = _spread(call.value(last + 3), len(window))
        sizes = [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes]
        positions = math.prod(map(sum, zip(sizes, extra, strict=True)))
        out = x.shape[0] * w.shape[1] * call.value(last + 4) * positions
    else:
        sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
        out = x.shape[0] * w.shape[0] * math.prod(sizes)
    flops = 2 * (x.size if transposed else out) * math.prod(w.shape[1:]) + (out if bias else 0)
    return Cost(flops, read((x, w, bias)) + out * x.item, x.dtype)


def _convolution_backward(call: Call) -> Cost:
    grad, x, w = call[0], call[1], call[2]
    of_input, of_weight, of_bias = call.value(10)
    passes = of_input + of_weight
    forward = 2 * (x if call.value(7) else grad).size * math.prod(w.shape[1:])
    return Cost(passes * forward + of_bias * grad.size, passes * read((grad, x, w)), x.dtype)


def _geometry_unrecorded(call: Call) -> Cost:
    """Before PyTorch 1.11 neither the stride nor the gradients wanted were recorded."""
    return Cost(None, None, call[0].dtype)


@dataclass(frozen=True)
class _Attention:
    """The places of the arguments that differ between the operators."""

    causal: int
    backward: bool = False
    from_last_key: bool = False  # Where a causal mask is aligned. A value of 2 says so too.
    offsets: int | None = None  # Of packed queries and keys; their longest lengths follow.
    window: int | None = None

    def __call__(self, call: Call) -> Cost:
        q, k, v = (call[self.backward + place] for place in range(3))
        moved = read((q, k, v)) + math.prod(q.shape[:-1]) * v.shape[-1] * q.item
        # The backward pass computes the scores again, and then four gradients.
        widths = 3 * q.shape[-1] + 2 * v.shape[-1] if self.backward else q.shape[-1] + v.shape[-1]
        scores = self._scores(call, q, k)
        return Cost(scores and 2 * scores * widths, moved * (1 + self.backward), q.dtype)

    def _scores(self, call: Call, q: Tensor, k: Tensor) -> float | None:
        """None for a sliding window, or for packed sequences whose lengths are not all known."""
        axis = -2 if self.offsets is None else -3
        queries, keys = q.shape[axis], k.shape[axis]
        if self.offsets and (offsets := call.optional(self.offsets)) and offsets.size > 1:
            longest = call.value(self.offsets + 2), call.value(self.offsets + 3)
            if (queries, keys) != tuple((offsets.size - 1) * length for length in longest):
                return None
            queries, keys = longest
        elif len(q.shape) != 4:
            raise UnrecordedError
        if self.window and 0 <= call.value(self.window, -1) < keys:
            return None
        each: float = queries * keys
        if mask := call.value(self.causal):
            triangle = min(queries, keys) ** 2 / 2
            # The rectangle beside the triangle is either wholly seen or wholly masked.
            sees_rest = (self.from_last_key or mask == 2) == (queries <= keys)
            each = each - triangle if sees_rest else triangle
        return each * math.prod(q.shape[:-1]) / queries


PRODUCTS: dict[str, Model] = {
    **dict.fromkeys((*PLAIN_PRODUCTS, "vdot", "_int_mm", "_scaled_mm"), _product),
    **dict.fromkeys(
        (*ADDED_PRODUCTS, "_addmm_activation", "bias_addmm"), partial(_product, first=1)
    ),
    "addbmm": partial(_product, first=1, summed=True),
    **named("mkldnn_linear mkldnn::_linear_pointwise", _packed_linear),
    "mkl::_mkl_linear": partial(_packed_linear, weight=2),
    "mkldnn_rnn_layer": _recurrent,
    "mkldnn_rnn_layer_backward": partial(_recurrent, passes=2),
}
CONVOLUTIONS: dict[str, Model] = {
    **named(
        "convolution _convolution convolution_overrideable",
        partial(_convolution, stride=3, padding=4),
    ),
    **named(
        "mkldnn_convolution miopen_convolution mkldnn::_convolution_pointwise",
        partial(_convolution, stride=4, padding=3),
    ),
    "cudnn_convolution": partial(_convolution, stride=3, padding=2, bias_at=None),
    "convolution_backward": _convolution_backward,
    "cudnn_convolution_backward": _geometry_unrecorded,
}
_SDPA = "_scaled_dot_product_"
_flash = partial(_Attention, from_last_key=True)
ATTENTION: dict[str, Model] = {
    f"{_SDPA}flash_attention": _flash(4),
    f"{_SDPA}flash_attention_for_cpu": _Attention(4),
    f"{_SDPA}efficient_attention": _Attention(6),
    f"{_SDPA}cudnn_attention": _Attention(6),
    f"{_SDPA}flash_attention_backward": _flash(11, backward=True),
    f"{_SDPA}flash_attention_for_cpu_backward": _Attention(7, backward=True),
    f"{_SDPA}efficient_attention_backward": _Attention(11, backward=True),
    f"{_SDPA}cudnn_attention_backward": _Attention(14, backward=True),
    "_flash_attention_forward": _flash(8, offsets=3, window=11),
    "_flash_attention_backward": _flash(11, backward=True, offsets=6, window=15),
    "_efficient_attention_forward": _Attention(9, offsets=4, window=13),
    "_efficient_attention_backward": _Attention(14, backward=True, offsets=6, window=18),
}
