"""The causes to which every moment of a step is charged, as in the query `step_budget`."""

from typing import NamedTuple


class Cause(NamedTuple):
    """In the texts, `{device}` stands for a word such as GPU."""

    label: str  # In the breakdown.
    idle: str  # Follows "the GPU is idle, mostly".
    on_host: str  # Follows "the CPU spends 30%".
    meaning: str  # For a reader who has never profiled.
    family: str = "other"  # Charts have fewer colours than there are causes.
    of_host: bool = True  # A stretch of the host's timeline can have it.


CAUSES = {
    "unexplained": Cause(
        "unexplained",
        "while the host does something that was not recorded",
        "on something that was not recorded",
        "Nothing was recorded for this time.",
    ),
    "python": Cause(
        "Python",
        "while host code runs outside any operator",
        "in code outside any operator",
        "Python code outside any operator.",
        "CPU code",
    ),
    "cpu": Cause(
        "CPU operators",
        "while operators run on the CPU",
        "in operators",
        "The {device} waits for operators that run on the CPU.",
        "CPU code",
    ),
    "compute": Cause(
        "compute",
        "computing",
        "computing",
        "Kernels, the {device}'s own programs, do the arithmetic.",
        "compute",
    ),
    "launch": Cause(
        "launch gaps",
        "waiting for the host to launch the next kernel",
        "on tiny operators and the Python between them",
        "The {device} finishes its work faster than the CPU hands it more.",
        "launch gaps",
    ),
    "driver": Cause(
        "slow driver calls",
        "during slow calls to the driver and its libraries",
        "in slow calls to the driver",
        "The driver or a library of kernels takes a millisecond or more, as on its first use.",
    ),
    "input": Cause(
        "input wait",
        "waiting for the next batch",
        "waiting for the next batch",
        "Waiting for the next batch of data.",
        "input wait",
    ),
    "gc": Cause(
        "garbage collection",
        "during garbage collection",
        "collecting garbage",
        "Python stops to look for unused objects.",
    ),
    "compile": Cause(
        "compiling", "while code is compiled", "compiling", "Code is compiled before it can run."
    ),
    "alloc": Cause(
        "allocation",
        "while the driver allocates or frees memory",
        "allocating and freeing memory",
        "The driver hands out or takes back memory.",
    ),
    "sync": Cause(
        "syncs",
        "around calls that make the host wait",
        "waiting for results",
        "The CPU waited for a result, so no further work was queued.",
        "syncs",
    ),
    "copy": Cause(
        "blocking copies",
        "around blocking copies",
        "copying",
        "The CPU is held up by a copy to or from the {device}.",
        "syncs",
    ),
    "communication": Cause(
        "communication",
        "communicating",
        "in collectives",
        "Ranks exchange data or wait for each other, with no compute beside it.",
        "communication",
    ),
    "host-comm": Cause(
        "host collectives",
        "waiting for collectives on the host",
        "in collectives",
        "The CPU exchanges data with other ranks.",
        "communication",
    ),
    "profiler": Cause(
        "profiler",
        "while the profiler itself works",
        "in the profiler itself",
        "The cost of recording.",
    ),
    "memory": Cause(
        "copies",
        "copying",
        "copying",
        "The {device} only copies or clears memory.",
        "copies",
        of_host=False,
    ),
    "queued": Cause(
        "queue delay",
        "between kernels that were already launched",
        "",
        "Short pauses between kernels that were already handed over.",
        of_host=False,
    ),
    "unseen": Cause(
        "unrecorded",
        "behind work that is not in the trace",
        "",
        "The {device} probably ran work that is not in the trace.",
        of_host=False,
    ),
    "other-device": Cause(
        "other device",
        "waiting for another device of the process",
        "",
        "Waiting for another {device} of the same process.",
        of_host=False,
    ),
}

# Where the host's time is judged, some causes mean something else.
WITHOUT_DEVICE = CAUSES | {
    "compute": CAUSES["compute"]._replace(
        meaning="Operators, such as a matrix product, do the arithmetic."
    ),
    "communication": CAUSES["communication"]._replace(
        meaning="Ranks exchange data or wait for each other."
    ),
    "launch": CAUSES["launch"]._replace(
        label="operator overhead",
        meaning="Operators so small that calling them costs more than their arithmetic.",
        family="operator overhead",
    ),
    "python": CAUSES["python"]._replace(family="Python"),
    "cpu": CAUSES["cpu"]._replace(family="Python"),
}


def causes_of(basis: str) -> dict[str, Cause]:
    """`basis` is as in the query `coverage`."""
    return CAUSES if basis == "device" else WITHOUT_DEVICE


def label(cause: str, basis: str) -> str:
    if cause == "compute" and basis == "missing":
        return "operators"  # They only launch the computing.
    return causes_of(basis)[cause].label
