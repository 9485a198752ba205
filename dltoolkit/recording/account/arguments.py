"""The arguments of a call that would not survive being traced by `jax.jit`."""

import math
import sys
from typing import Any

from dltoolkit.store.account import Obstacle

# In 32 bits, a time or a count of this size loses its small steps.
LARGE_FLOAT, LARGE_INTEGER = 1e5, 1 << 24
# And the square or the cube of such a number is out of range, even if it never changes.
HUGE_FLOAT, TINY_FLOAT, HUGE_INTEGER = 1e12, 1e-22, 1 << 31

Numbers = list[int | float]


def obstacle(value: Any, before: Numbers | None) -> tuple[Obstacle | None, Numbers]:
    """`object` if a part is no array or number; `number` if 32 bits would spoil a Python number.

    The large numbers in it come second. `before` has those of the last step.
    """
    jax = sys.modules.get("jax")
    leaves = jax.tree.leaves(value) if jax else [value]
    if jax and not all(map(_is_traceable, leaves)):
        return "object", []
    if jax and jax.config.jax_enable_x64:
        return None, []
    numbers = [leaf for leaf in leaves if isinstance(leaf, int | float)]
    large = [n for n in numbers if abs(n) >= (LARGE_INTEGER if isinstance(n, int) else LARGE_FLOAT)]
    is_spoilt = any(map(_is_out_of_range, numbers)) or (large and before and large != before)
    return "number" if is_spoilt else None, large


def _is_traceable(leaf: Any) -> bool:
    has_type = hasattr(type(leaf), "dtype") and not isinstance(leaf, str)
    return has_type or isinstance(leaf, int | float | complex)


def _is_out_of_range(number: float) -> bool:
    if isinstance(number, int):
        return abs(number) >= HUGE_INTEGER
    return HUGE_FLOAT <= abs(number) < math.inf or 0 < abs(number) < TINY_FLOAT
