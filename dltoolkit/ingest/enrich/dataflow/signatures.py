"""What an operator does with each argument, from its schema and from what schemas leave unsaid."""

import re
from dataclasses import dataclass
from functools import lru_cache

# Declared as writing in place, they change only the view.
_RESHAPES = re.compile(
    r"(resize(_as)?|as_strided|t|transpose|(un)?squeeze|swap(axes|dims)|detach|set|requires_grad"
    r"|_coalesced|rename)_|record_stream"
)
_SHAPE_ONLY = re.compile(
    r"\w+_like|new_(empty|zeros|ones|full)\w*|_new_zeros\w*|(sym_)?(size|stride|numel)|result_type"
    r"|is_(same_size|pinned|complex|floating_point|contiguous)|_has_compatible_shallow_copy_type"
    r"|_fused_sdp_choice|cudnn_is_acceptable|_use_cudnn_\w+|lift_fresh"
)
_TEMPLATES = ("to", "type_as", "view_as", "expand_as", "reshape_as")  # `other` gives type or shape.
_OVERWRITES = re.compile(
    r"(_foreach_)?(copy|fill|zero|normal|uniform|bernoulli|random|exponential)_"
)
_ARGUMENT = re.compile(r"\s*+(?P<type>.*?) (?P<name>\w+)(=.*)?")
_COMMA = re.compile(r",(?![^\[(]{0,200}[\])])")


@dataclass(frozen=True, slots=True)
class Signature:
    names: tuple[str, ...]
    written: frozenset[int]
    unread: frozenset[int]
    returns_view: bool
    statistics: frozenset[int]  # Batch norm updates these in training, and does not declare it.


@lru_cache(maxsize=4096)
def signature(name: str, schema: str) -> Signature:
    short = name.removeprefix("aten::")
    listed, _, returned = schema.partition("(")[2].rpartition(") -> ")
    names: list[str] = []
    written, unread = set(), set()
    by_keyword = False
    for text in _COMMA.split(listed):
        by_keyword |= text.strip() == "*"
        if argument := _ARGUMENT.fullmatch(text):
            position, declared = len(names), "!" in argument["type"]
            names.append(argument["name"])
            if declared:
                written.add(position)
            if (declared and by_keyword) or (short in _TEMPLATES and position == 1):
                unread.add(position)
    if _RESHAPES.fullmatch(short):
        written, unread = set(), set(range(len(names)))
    elif _SHAPE_ONLY.fullmatch(short):
        unread = set(range(len(names)))
    elif _OVERWRITES.fullmatch(short):
        unread.add(0)
    updates = "batch_norm" in short and "backward" not in short
    return Signature(
        tuple(names),
        frozenset(written),
        frozenset(unread),
        returns_view="(a)" in returned and short != "lift_fresh",
        statistics=frozenset(i for i, n in enumerate(names) if updates and n[:8] == "running_"),
    )
