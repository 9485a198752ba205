"""The causes of `step_budget` in words."""

# cause: (label in the breakdown, what the idle time is "mostly")
_CAUSES = {
    "compute": ("compute", "computing"),
    "communication": ("communication", "communicating"),
    "host-comm": ("host collectives", "waiting for collectives on the host"),
    "memory": ("copies", "copying"),
    "input": ("input wait", "waiting for the next batch"),
    "launch": ("launch gaps", "waiting for the host to launch the next kernel"),
    "sync": ("syncs", "around calls that make the host wait"),
    "copy": ("blocking copies", "around blocking copies"),
    "alloc": ("allocation", "while the driver allocates or frees memory"),
    "gc": ("garbage collection", "during garbage collection"),
    "compile": ("compiling", "while code is compiled"),
    "driver": ("slow driver calls", "during slow calls to the driver"),
    "cpu": ("CPU operators", "while operators run on the CPU"),
    "python": ("Python", "while host code runs outside any operator"),
    "unexplained": ("unexplained", "while the host does something that was not recorded"),
    "queued": ("queue delay", "between kernels that were already launched"),
    "other-device": ("other device", "waiting for another device of the process"),
    "unseen": ("unrecorded", "behind work that is not in the trace"),
    "profiler": ("profiler", "while the profiler itself works"),
}
_ON_HOST = {  # What the CPU spends its time on, where the words differ.
    "communication": "in collectives",
    "host-comm": "in collectives",
    "launch": "on tiny operators and the Python between them",
    "python": "in code outside any operator",
    "unexplained": "on something that was not recorded",
    "gc": "collecting garbage",
    "compile": "compiling",
    "alloc": "allocating and freeing memory",
    "driver": "in slow calls to the driver",
    "sync": "waiting for results",
    "copy": "copying",
    "profiler": "in the profiler itself",
}


def label(cause: str, basis: str) -> str:
    if cause == "compute" and basis == "missing":
        return "operators"  # They only launch the computing.
    return "operator overhead" if cause == "launch" and basis != "device" else _CAUSES[cause][0]


def phrase(cause: str) -> str:
    """Follows "the GPU is idle, mostly"."""
    return _CAUSES[cause][1]


def on_host(cause: str) -> str:
    """Follows "the CPU spends 30%"."""
    return _ON_HOST.get(cause) or phrase(cause)
