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
_ON_HOST = {"launch": ("operator overhead", "in tiny operators and the Python between them")}


def _words(cause: str, basis: str) -> tuple[str, str]:
    return _CAUSES[cause] if basis == "device" else _ON_HOST.get(cause, _CAUSES[cause])


def label(cause: str, basis: str) -> str:
    return _words(cause, basis)[0]


def phrase(cause: str, basis: str) -> str:
    return _words(cause, basis)[1]
