"""The causes of `step_budget` for a reader who has never profiled: meanings, and a legend."""

from dltoolkit.report.page import palette

_MEANINGS = {
    "compute": "Kernels, the {device}'s own programs, do the arithmetic.",
    "communication": "Ranks exchange data or wait for each other, with no compute beside it.",
    "host-comm": "The CPU exchanges data with other ranks.",
    "memory": "The {device} only copies or clears memory.",
    "input": "Waiting for the next batch of data.",
    "launch": "The {device} finishes its work faster than the CPU hands it more.",
    "sync": "The CPU waited for a result, so no further work was queued.",
    "copy": "The CPU is held up by a copy to or from the {device}.",
    "alloc": "The driver hands out or takes back memory.",
    "gc": "Python stops to look for unused objects.",
    "compile": "Code is compiled before it can run.",
    "driver": "Calls to the driver that take 2 ms or more.",
    "cpu": "The {device} waits for operators that run on the CPU.",
    "python": "Python code outside any operator.",
    "unexplained": "Nothing was recorded for this time.",
    "queued": "Short pauses between kernels that were already handed over.",
    "other-device": "Waiting for another {device} of the same process.",
    "unseen": "The {device} probably ran work that is not in the trace.",
    "profiler": "The cost of recording.",
}
_ON_HOST = {
    "compute": "Operators, such as a matrix product, do the arithmetic.",
    "communication": "Ranks exchange data or wait for each other.",
    "launch": "Operators so small that calling them costs more than their arithmetic.",
}
_FAMILIES = {
    palette.BLUE: "compute",
    palette.ORANGE: "input wait",
    palette.RED: "launch gaps",
    palette.PINK: "communication",
    palette.SKY: "copies",
    palette.YELLOW: "syncs",
    palette.GREEN: "CPU code",
    palette.GREY: "other",
}
_FAMILIES_ON_HOST = {palette.RED: "operator overhead", palette.GREEN: "Python"}


def meaning(cause: str, basis: str, device: str) -> str:
    meanings = _MEANINGS if basis == "device" else _MEANINGS | _ON_HOST
    return meanings.get(cause, "").format(device=device)


def _families(basis: str) -> dict[str, str]:
    return _FAMILIES if basis == "device" else _FAMILIES | _FAMILIES_ON_HOST


def legend(basis: str) -> dict[str, str]:
    """There are more causes than colours, so charts show families of them."""
    return {family: fill for fill, family in _families(basis).items()}


def family(cause: str, basis: str) -> str:
    return _families(basis)[palette.of_cause(cause)]
