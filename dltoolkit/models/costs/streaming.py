"""Operators that do a few FLOPs for each element, so that their bytes decide their time.

A function such as `exp` counts as one FLOP.
"""

import math
from functools import partial

from dltoolkit.models.costs.base import Cost
from dltoolkit.models.costs.call import Call, Model, Tensor, broadcast, named, read


def _promoted(tensors: list[Tensor]) -> Tensor:
    """The one whose type the result has. A Python number is recorded as a tensor without axes."""

    def priority(tensor: Tensor) -> tuple[bool, bool, bool, int]:
        inexact = "float" in tensor.dtype or "complex" in tensor.dtype
        return bool(tensor.shape), "complex" in tensor.dtype, inexact, tensor.item

    return max(tensors, key=priority) if any(t.shape for t in tensors) else tensors[0]


def _elementwise(call: Call, reads: int, flops: int = 1, item: int | None = None) -> Cost:
    """`item` is the size of an element of the result, if not that of the inputs."""
    inputs = call.tensors(reads)
    like = inputs[0] if call.name.endswith("_") else _promoted(inputs)
    size = broadcast(*(tensor.shape for tensor in inputs))
    moved = read(tensor for tensor in inputs if tensor.shape) + size * (item or like.item)
    return Cost(flops * size, moved, like.dtype)


def _fill(call: Call, flops: int = 0) -> Cost:
    return Cost(flops * call[0].size, call[0].bytes, call[0].dtype)


def _copy(call: Call) -> Cost:
    return Cost(0, call[0].bytes + call[1].bytes, call[0].dtype)


def _untyped(_: Call) -> Cost:
    """The profiler records no type for a list of tensors."""
    return Cost(0, None, None)


def _reduce(call: Call, flops: int = 1) -> Cost:
    x, axes = call[0], call.value(2 if "norm" in call.name else 1, None)
    if isinstance(axes, int) and not isinstance(axes, bool):
        axes = [axes]
    whole = not (x.shape and axes and isinstance(axes, list))
    out = 1 if whole else x.size // max(math.prod(x.shape[axis] for axis in axes), 1)
    return Cost(flops * x.size, x.bytes + out * x.item, x.dtype)


def _pool(call: Call) -> Cost:
    x, window = call[0], call.value(1)
    axes = 3 if "3d" in call.name else 2
    steps = call.value(2, None) or window
    out = x.size // (math.prod(steps) if steps[1:] else steps[0] ** axes)
    indices = 8 if "indices" in call.name else 0
    flops = out * (math.prod(window) if window[1:] else window[0] ** axes)
    return Cost(flops, x.bytes + out * (x.item + indices), x.dtype)


def _pool_backward(call: Call) -> Cost:
    """The second argument only gives the result its shape."""
    grad, like = call[0], call[1]
    return Cost(grad.size, read((grad, call.optional(7))) + like.size * grad.item, grad.dtype)


def _resample(call: Call, size_at: int = 1) -> Cost:
    x, size = call[0], call.value(size_at)
    out = math.prod(x.shape[: len(x.shape) - len(size)]) * math.prod(size)
    return Cost(max(out, x.size), x.bytes + out * x.item, x.dtype)


def _sweep(call: Call, reads: int, flops: int) -> Cost:
    """The result is like the first argument."""
    x = call[0]
    return Cost(flops * x.size, read(call.tensors(reads)) + x.size * x.item, x.dtype)


def _gather(call: Call, slices: bool) -> Cost:
    x, index = call[0], call[2]
    out = index.size * (x.size // max(x.shape[call.value(1)], 1) if slices else 1)
    return Cost(0, index.bytes + (min(out, x.stored) + out) * x.item, x.dtype)


def _scatter(call: Call, counted: int, adds: bool) -> Cost:
    """`counted` is the argument that has an element for each one written."""
    x, size = call[0], call[counted].size
    copied = 0 if call.name.endswith("_") else x.bytes + x.size * x.item
    touched = min(size, x.size) * x.item * (1 + adds)
    return Cost(adds * size, copied + touched + read(call.tensors(4)[1:]), x.dtype)


def _index_put(call: Call) -> Cost:
    """The indices are not recorded, so values that are broadcast give no count."""
    if not (adds := call.value(3, False)) and call[2].size <= 1:
        return Cost(0, None, call[0].dtype)
    return _scatter(call, 2, adds)


def _index(call: Call) -> Cost:
    return Cost(0, None, call[0].dtype)


def _embedding_backward(call: Call) -> Cost:
    grad = call[0]
    table = call.value(2) * grad.shape[-1] * grad.item
    return Cost(grad.size, read((grad, call[1])) + table, grad.dtype)


def _embedding_bag(call: Call) -> Cost:
    table, index, bags = call[0], call[1], call[2]
    size = index.size * table.shape[-1]
    moved = (min(size, table.size) + bags.size * table.shape[-1]) * table.item
    return Cost(size, moved + read((index, bags)), table.dtype)


def _pick_loss(call: Call) -> Cost:
    x, target = call[0], call[1]
    return Cost(target.size, target.bytes + target.size * x.item, x.dtype)


def _pick_loss_backward(call: Call) -> Cost:
    return Cost(call[2].size, call[2].bytes + call[1].size * call[1].item, call[1].dtype)


_UNARY = """abs neg sign sgn reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma sigmoid logit floor
ceil round trunc frac relu leaky_relu hardtanh hardsigmoid hardswish threshold elu celu gelu silu
mish softplus log_sigmoid_forward nan_to_num bitwise_not angle sinc conj_physical"""
_BINARY = """add sub rsub mul div pow remainder fmod floor_divide maximum minimum atan2 hypot xlogy
logaddexp copysign clamp_min clamp_max bitwise_and bitwise_or bitwise_xor masked_fill _prelu_kernel
threshold_backward sigmoid_backward tanh_backward gelu_backward silu_backward mish_backward
softplus_backward leaky_relu_backward hardtanh_backward hardsigmoid_backward hardswish_backward
native_dropout_backward"""
_TESTS = "eq ne lt le gt ge logical_and logical_or logical_xor logical_not isnan"
_LOSS_GRADIENTS = "mse_loss_backward smooth_l1_loss_backward huber_loss_backward"
_RESAMPLERS = [
    f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
]
_RESAMPLERS += [f"upsample_nearest{axes}d" for axes in (1, 2, 3)]

ELEMENTWISE: dict[str, Model] = {
    **named(_UNARY, partial(_elementwise, reads=1)),
    **named(_BINARY, partial(_elementwise, reads=2)),
    **named(_TESTS, partial(_elementwise, reads=2, item=1)),
    **named("where clamp", partial(_elementwise, reads=3)),
    **named(f"addcmul addcdiv lerp {_LOSS_GRADIENTS}", partial(_elementwise, reads=3, flops=3)),
    "elu_backward": partial(_elementwise, reads=6),
    "native_dropout": partial(_elementwise, reads=1, flops=2),
    **named("bernoulli_ normal_ uniform_ random_ exponential_", partial(_fill, flops=1)),
    **dict.fromkeys(_RESAMPLERS, _resample),
    **{f"{name}_backward": partial(_resample, size_at=2) for name in _RESAMPLERS},
}
COPIES: dict[str, Model] = {
    "copy_": _copy,
    **named("fill_ zero_", _fill),
    **named("flip roll tril triu", partial(_sweep, reads=1, flops=0)),
    **named("cat _cat", _untyped),
}
REDUCTIONS: dict[str, Model] = {
    **named("sum nansum mean prod max min amax amin argmax argmin any all", _reduce),
    **named("norm linalg_vector_norm", partial(_reduce, flops=2)),
    **named("var std var_mean std_mean logsumexp", partial(_reduce, flops=4)),
    **named("cumsum cumprod", partial(_sweep, reads=1, flops=1)),
    **named("mse_loss smooth_l1_loss huber_loss", partial(_elementwise, reads=2, flops=3)),
    **named("max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d", _pool),
    **named("_adaptive_avg_pool2d _adaptive_avg_pool3d", _resample),
    **named(
        "max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward "
        "avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward",
        _pool_backward,
    ),
}
_NORMS = "native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm"
NORMALIZATIONS: dict[str, Model] = {
    **named("_softmax _log_softmax _safe_softmax", partial(_sweep, reads=1, flops=5)),
    **named("_softmax_backward_data _log_softmax_backward_data", partial(_sweep, reads=2, flops=4)),
    **named(
        f"{_NORMS} _native_batch_norm_legit _native_batch_norm_legit_no_training",
        partial(_sweep, reads=5, flops=7),
    ),
    **{f"{name}_backward": partial(_sweep, reads=7, flops=12) for name in _NORMS.split()},
    "_fused_rms_norm": partial(_sweep, reads=3, flops=4),
    "_fused_rms_norm_backward": partial(_sweep, reads=5, flops=8),
}
GATHERS: dict[str, Model] = {
    "index_select": partial(_gather, slices=True),
    "gather": partial(_gather, slices=False),
    "index": _index,
    "scatter": partial(_scatter, counted=2, adds=False),
    **named("scatter_add scatter_reduce", partial(_scatter, counted=2, adds=True)),
    "index_copy": partial(_scatter, counted=3, adds=False),
    **named("index_add index_reduce", partial(_scatter, counted=3, adds=True)),
    "_index_put_impl_": _index_put,
    "embedding_dense_backward": _embedding_backward,
    **named("_embedding_bag _embedding_bag_forward_only", _embedding_bag),
    **named("nll_loss_forward nll_loss2d_forward", _pick_loss),
    **named("nll_loss_backward nll_loss2d_backward", _pick_loss_backward),
}
