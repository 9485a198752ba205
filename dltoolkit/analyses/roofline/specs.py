"""Builds `device_specs`."""

import contextlib
import json

import msgspec

from dltoolkit.analyses.roofline import TABLES
from dltoolkit.db.database import Row, from_rows
from dltoolkit.models import hardware
from dltoolkit.models.costs import ITEM_BYTES
from dltoolkit.models.hardware import Device
from dltoolkit.models.hardware.identify import memory_of, units_of
from dltoolkit.store.analysis import Tables

# Many traces share a few descriptions.
_DESCRIBED = """
SELECT trace_id, device, name, coalesce(properties::VARCHAR, '') AS description FROM used_devices
UNION ALL BY NAME
SELECT trace_id,  -- One rank calibrates for all.
    coalesce(max(metadata ->> '$.recording.cpu') OVER (PARTITION BY run_id), '') AS description
FROM traces"""

_KINDS = {"": (False, False), " matrix": (True, False), " tf32": (True, True)}


def build(tables: Tables) -> str:
    found = tables.rows(
        f"SELECT DISTINCT device IS NULL AS is_cpu, name, description FROM ({_DESCRIBED})"
    )
    specs = [row | spec for row in found if (spec := _spec(**row))]
    keys = {"is_cpu": "BOOLEAN", "name": "VARCHAR", "description": "VARCHAR"}
    types = {
        k: v for k, v in TABLES["device_specs"].types.items() if k not in ("trace_id", "device")
    }
    return f"""SELECT trace_id, device, s.* FROM ({_DESCRIBED}) d
        JOIN ({from_rows(specs, types | keys)}) s ON s.is_cpu = (device IS NULL)
            AND s.name IS NOT DISTINCT FROM d.name AND s.description = d.description"""


def _spec(is_cpu: bool, name: str | None, description: str) -> Row | None:
    if is_cpu:
        cpu = hardware.devices().get(hardware.CPU)
        with contextlib.suppress(msgspec.MsgspecError):
            cpu = msgspec.json.decode(description, type=Device)
        return _limits(cpu) | {"origin": "calibration"} if cpu else None
    properties = json.loads(description or "{}")
    properties = properties if isinstance(properties, dict) else {}
    if not (device := hardware.identify(name, properties)):
        return None
    stated = {"units": units_of(properties), "memory_bytes": memory_of(properties)}
    return _limits(device) | {"origin": "table"} | {k: v for k, v in stated.items() if v}


def _limits(device: Device) -> Row:
    def scaled(value: float | None, unit: float) -> int | None:
        return round(value * unit) if value else None

    peaks = {
        dtype + kind: device.peak(dtype, *how)
        for dtype in ITEM_BYTES
        for kind, how in _KINDS.items()
    }
    return {
        "model": device.model,
        "units": device.units,
        "memory_bytes": scaled(device.memory_gb, 2**30),
        "bytes_per_s": scaled(device.memory_gb_s, 1e9),
        "cache_bytes": scaled(device.cache_mb, 1e6),
        "cache_bytes_per_s": scaled(device.cache_gb_s, 1e9),
        "link_bytes_per_s": scaled(device.link_gb_s, 1e9),
        "peaks": {kind: round(peak) for kind, peak in peaks.items() if peak},
        "mig": device.mig,
        "unverified": device.unverified,
    }
