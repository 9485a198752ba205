"""Tell when PyTorch's execution trace observer would crash the program.

It throws on a tensor without strides or sizes, which is a compressed sparse or a nested one, and
then pops its stack once too often.
"""

import re
from pathlib import Path
from types import CodeType

from dltoolkit.recording.sources import holds

WARNING = "There is no dataflow graph, as PyTorch cannot trace compressed sparse or nested tensors."

# Other sparse tensors count too, since some of their operators compress them.
_MAKERS = re.compile(
    r"to_sparse\w*|_?sparse_\w+_tensor\w*|(as_)?nested_tensor|_nested_(tensor|view)_from\w+"
)
_OPERATORS = rb"aten::\w*(?:crow_ind|ccol_ind|sparse_[cb]s[rc]|sparse_compr|nested)"


def may_make_one(code: CodeType) -> bool:
    return any(map(_MAKERS.fullmatch, code.co_names))


def shows_one(trace: Path) -> bool:
    return holds(trace, _OPERATORS)
