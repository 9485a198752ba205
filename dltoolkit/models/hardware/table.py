"""The shipped table of GPUs, with the user's own file laid over it."""

import csv
import os
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from dltoolkit.common.errors import DLToolkitError, reason
from dltoolkit.models.hardware.device import Device

VARIABLE = "DLTOOLKIT_DEVICES"
CPU = "cpu"  # The user's entry for the host of traces that carry no calibration.


def devices() -> dict[str, Device]:
    """By model, the user's own first."""
    shipped = _shipped()
    if not (path := os.getenv(VARIABLE)):
        return dict(shipped)
    own = {}
    try:
        entries = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DLToolkitError(f"{path} ({VARIABLE}): cannot be read: {reason(error)}.") from error
    for model, fields in entries.items():
        if not isinstance(fields, dict):
            raise DLToolkitError(f'{path}: {model} must stand under a heading such as ["My GPU"].')
        known = msgspec.to_builtins(shipped.get(model, Device(model, names=[model])))
        try:
            own[model] = msgspec.convert(known | fields | {"model": model}, Device)
        except msgspec.ValidationError as error:
            keys = ", ".join(Device.__struct_fields__[1:-1])
            raise DLToolkitError(f"{path}: [{model}]: {error}. The keys: {keys}.") from error
    return own | {model: device for model, device in shipped.items() if model not in own}


def find(text: str) -> Device:
    """The GPU that a user means. Of the variants of a model, the first in the table."""
    gpus = [device for device in devices().values() if device.model != CPU]
    exact = (d for d in gpus if words(text) in map(words, (d.model, *d.names)))
    variants = (d for d in gpus if words(d.model)[:1] == words(text)[:1])
    close = (d for d in variants if set(words(text)) <= set(words(d.model)))
    if found := next(exact, None) or next(close, None):
        return found
    raise DLToolkitError(
        f"There is no GPU {text!r}. Describe it in a file named by {VARIABLE}, or choose one of: "
        f"{', '.join(device.model for device in gpus)}."
    )


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


@cache
def _shipped() -> dict[str, Device]:
    with Path(__file__).with_name("gpus.tsv").open(encoding="utf-8", newline="") as file:
        rows = [_fields(row) for row in csv.DictReader(file, delimiter="\t")]
    return {row["model"]: msgspec.convert(row, Device, strict=False) for row in rows}


def _fields(row: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {key: value for key, value in row.items() if value}
    for key in fields.keys() & {"names", "unverified", "mig"}:
        fields[key] = fields[key].split("|")
    return fields | {"mig": dict(profile.split(":") for profile in fields.get("mig", []))}
