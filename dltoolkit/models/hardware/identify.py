"""Find a trace's device in the table, by its name or else by its properties."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from dltoolkit.models.hardware.device import Device
from dltoolkit.models.hardware.table import devices, words

MEMORY_TOLERANCE = 0.10  # Drivers keep some for themselves, and makers mix GB with GiB.

_GENERIC = {"amd", "radeon", "instinct", "nvidia", "graphics", "device", "gpu", "tm"}
_SLICE = re.compile(r" MIG (\d+)g\.(\d+)gb.*")


def identify(name: str | None, properties: Mapping[str, object]) -> Device | None:
    """None for a model that is not in the table, however like another it may be."""
    name = name or ""
    units = units_of(properties)
    if part := _SLICE.search(name):
        whole = identify(name[: part.start()], {})
        return whole and _slice(whole, part[0], units, int(part[1]), int(part[2]))
    table, spelled = list(devices().values()), words(name)
    named = [device for device in table if spelled in map(words, device.names)]
    if found := [d for d in named if not (units and d.units) or units == d.units]:
        return found[0]
    generic = _GENERIC.issuperset(spelled)
    related = [
        d for d in table if generic or (_number_of(d) in spelled and "laptop" not in spelled)
    ]
    if found := [device for device in related if _fits(device, properties)]:
        return found[0]
    return _self_described(name, properties)


def _number_of(device: Device) -> str:
    """The word that tells it from other models, such as `v100`, or the `3080` of an RTX 3080."""
    parts = words(device.model)
    return next((word for word in parts if not word.isalpha()), parts[-1] if parts else "")


def units_of(properties: Mapping[str, object]) -> int | None:
    return int(_number(properties, "numSms", "core_count")) or None


def memory_of(properties: Mapping[str, object]) -> int | None:
    return int(_number(properties, "totalGlobalMem", "memory_size")) or None


def _number(properties: Mapping[str, object], *keys: str) -> float:
    values = (properties.get(key) for key in keys)
    return next((v for v in values if isinstance(v, int | float) and 0 < v < 1 << 60), 0)


def _fits(device: Device, properties: Mapping[str, object]) -> bool:
    major = _number(properties, "computeMajor", "compute_cap_major")
    minor = _number(properties, "computeMinor", "compute_cap_minor")
    memory_gb = (memory_of(properties) or 0) / 2**30
    return (
        device.arch == f"{major}.{minor}"
        and device.units == units_of(properties)
        and abs(memory_gb - (device.memory_gb or 0)) < MEMORY_TOLERANCE * memory_gb
    )


def _slice(whole: Device, suffix: str, units: int | None, parts: int, memory_gb: int) -> Device:
    """A MIG slice has its multiprocessors' share of the rates, and its memory's of bandwidth."""
    most = max(whole.mig.values(), default=7)
    compute = units / whole.units if units and whole.units else parts / most
    memory = memory_gb / (whole.memory_gb or memory_gb or 1)
    shares = {f: compute for f in whole.__struct_fields__ if f.endswith("_tflops")}
    shares |= dict.fromkeys(("memory_gb", "memory_gb_s", "cache_mb"), memory)
    scaled = {f: value * share for f, share in shares.items() if (value := getattr(whole, f))}
    return replace(whole, model=whole.model + suffix, units=units, mig={}, **scaled)


def _self_described(name: str, properties: Mapping[str, object]) -> Device | None:
    """A TPU's trace states its limits."""
    tflops = _number(properties, "peak_teraflops_per_second")
    bandwidth = _number(properties, "peak_hbm_bw_gigabytes_per_second")
    if not (tflops and bandwidth):
        return None
    return Device(
        name or "TPU", memory_gb_s=bandwidth, bf16_tflops=tflops, fp32_matrix_tflops=tflops
    )
