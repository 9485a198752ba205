"""Tell when a part of PyTorch's profiler would harm the program.

The execution trace observer throws on a tensor without strides or sizes, which is a compressed
sparse or a nested one, and then pops its stack once too often. And with shapes, the profiler keeps
every tensor that `vmap` or `torch.func.grad` has wrapped alive until it is deleted.
"""

import re
from pathlib import Path
from types import CodeType

from dltoolkit.recording.sources import holds

WARNING = "There is no dataflow graph, as PyTorch cannot trace compressed sparse or nested tensors."
HUGE = (
    "A step has some hundred thousand operators. To spare memory, only one was recorded in detail, "
    "and without its dataflow graph."
)
VAST = "A step has about a million operators or more. To spare memory, their lines were not marked."
NO_SHAPES = "Shapes were left out, as the profiler would then keep all tensors of torch.func alive."

# The first is also that of the older `vmap`.
_WRAPPERS = ("_create_batched_inputs", "grad_increment_nesting", "jvp_increment_nesting")
# Other sparse tensors count too, since some of their operators compress them.
_MAKERS = re.compile(
    r"to_sparse\w*|_?sparse_\w+_tensor\w*|(as_)?nested_tensor|_nested_(tensor|view)_from\w+"
)
_OPERATORS = rb"aten::\w*(?:crow_ind|ccol_ind|sparse_[cb]s[rc]|sparse_compr|nested)"


def may_make_one(code: CodeType) -> bool:
    return any(map(_MAKERS.fullmatch, code.co_names))


def shows_one(trace: Path) -> bool:
    return holds(trace, _OPERATORS)


def wraps(code: CodeType) -> bool:
    return code.co_name in _WRAPPERS
