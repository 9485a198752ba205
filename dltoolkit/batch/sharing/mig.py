"""The slices into which MIG can cut a GPU."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from dltoolkit.models import hardware

USABLE = 0.95  # Of the gigabytes in a profile's name.


@dataclass(frozen=True)
class Profile:
    name: str
    most: int  # On one GPU.
    compute: float  # Shares of the GPU.
    memory: float
    memory_bytes: float


@cache
def profiles(model: str | None) -> list[Profile]:
    """The smallest first."""
    device = hardware.devices().get(model or "")
    sizes = {
        name: (int(match[1]), int(match[2]))
        for name in (device.mig if device else ())
        if (match := re.fullmatch(r"([1-9]\d*)g\.([1-9]\d*)gb", name))
    }
    if not (device and sizes):
        return []
    smallest_gb, (all_compute, all_gb) = min(sizes.values())[1], max(sizes.values())
    parts = round(all_gb / smallest_gb)  # Memory comes in equal parts, whose names are rounded.
    return [
        Profile(
            name,
            device.mig[name],
            compute / all_compute,
            round(gb / smallest_gb) / parts,
            gb * 1e9 * USABLE,
        )
        for name, (compute, gb) in sorted(sizes.items(), key=lambda item: item[1])
    ]


def smallest(
    model: str | None, need_bytes: int, compute: float, bandwidth: float
) -> Profile | None:
    """A slice has its memory's share of the bandwidth."""
    fitting = (
        profile
        for profile in profiles(model)
        if need_bytes <= profile.memory_bytes
        and compute <= profile.compute
        and bandwidth <= profile.memory
    )
    return next(fitting, None)


def fit_together(slices: list[Profile]) -> bool:
    return (
        round(sum(profile.compute for profile in slices), 6) <= 1
        and round(sum(profile.memory for profile in slices), 6) <= 1
        and all(number <= profile.most for profile, number in Counter(slices).items())
    )
