"""GPU render stages in the words of PyTorch's JSON traces, which the PyTorch dialect links."""

import re

# PyTorch's export describes these stages. That it does is also how the export is known.
STAGE_CATEGORIES = {
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Annotation": "gpu_user_annotation",
}
_KEYS = {"device id": "device", "stream id": "stream", "context id": "context"}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def stage_category(stage: str | None, compute: bool) -> str:
    return STAGE_CATEGORIES.get(stage or "", "kernel" if compute else "gpu_render_stage")


def argument_key(key: str) -> str:
    return _KEYS.get(key, key)


def is_integer(value: str) -> bool:
    """A stage's extra data is all text, whatever it was."""
    return _INTEGER.fullmatch(value) is not None
