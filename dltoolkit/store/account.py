"""The format of a recording's account: what the lines of a step call, and how often."""

from typing import Annotated, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
Natural = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
Place = tuple[str, Count, str]  # File, line and function.
Activity = Literal[
    "python", "numpy", "io", "sleep", "compile", "waiting", "jitted", "eager", "traceback", "check"
]
Chore = Literal[
    "",
    "input",
    "validation",
    "plot",
    "checkpoint",
    "load",
    "logging",
    "progress",
    "metric",
    "building",
]
Change = Literal["value", "shape", "function"]
Obstacle = Literal["object", "number"]  # To tracing an argument with `jit`.
WhyOnHost = Literal["build", "setting", "unknown"]  # The first: what is installed knows no GPU.


class Call(msgspec.Struct, omit_defaults=True):
    """A Python function that one place in a line calls."""

    name: str  # With its package, such as `torch.DataLoader.__iter__`. The user's own have none.
    count: Natural
    spelling: str = ""  # As the line has it, such as `o3.Linear`; empty if it is no plain call.
    changing: list[tuple[str, Change]] = []  # The arguments that differ from step to step.
    rtol: float | None = None  # The tolerance that a solver got, or its default.
    same: list[str] = []  # As `function.parameter`, where each step passed the same JAX array.
    has_fixed_steps: bool = False  # It is a solver whose method takes no notice of `rtol`.
    creates_graph: bool = False  # It was given `create_graph=True`.
    obstacles: list[tuple[str, Obstacle]] = []  # By parameter, or by spelling for a compiled call.


class Visit(msgspec.Struct, omit_defaults=True):
    """A line of the user's, as it was reached through one chain of the user's calls."""

    line: Place
    caller: Count | None  # An earlier visit, by its position.
    runs: Natural
    calls: list[Call] = []


class InnerLoop(msgspec.Struct):
    """A loop or comprehension that turned during the counted steps."""

    line: Place  # Its header.
    last: Count
    caller: Count | None
    turns: Natural
    carries: list[str]  # The variables that a turn takes over from the one before. Sums are none.


class Sample(msgspec.Struct):
    """All the time for which the sampler saw the same thing."""

    lines: list[Place]  # The user's, the outermost first.
    activity: Activity
    callee: str  # The library's function that the last of them had called, if any.
    inside: str  # The innermost function of that same library.
    ns: Natural
    chore: Chore = ""  # What that is for, if the libraries' files and functions tell.
    early_ns: Natural = 0  # The part in the first quarter to half of the sampled time.


class Switch(msgspec.Struct):
    """A setting, and the line that makes it."""

    name: str
    set_at: Place | None
    spelling: str  # The word by which that line sets it, or else the environment's variable.


class SparseMatrix(msgspec.Struct, frozen=True):
    """A factor of a product that is stored whole, and is mostly zeros."""

    name: str  # As the line has it.
    used_at: Place
    rows: Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
    columns: Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
    filled: Annotated[float, msgspec.Meta(gt=0, le=1)]  # The share that is not zero, in a sample.


class Result(msgspec.Struct):
    """A costly statement or function, all of whose results could be compared."""

    line: Place  # Its first.
    last: Count
    runs: Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]  # Those that were compared.
    distinct: Count  # Of these, the ones that read or gave something new.
    is_constant: bool  # Each run of a later step repeated one of an earlier step.
    is_function: bool = False


class Threads(msgspec.Struct):
    """Those in which PyTorch computes on the CPU."""

    count: Count
    cores: Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]  # That the system lets them use.
    where: str  # A digest of the node and of those cores, which ranks that share them have alike.


class OnHost(msgspec.Struct):
    """A framework that computes on the CPU, though the job has GPUs."""

    framework: str
    gpus: Count
    why: WhyOnHost


class Account(msgspec.Struct):
    steps: Natural = 0  # Those in which the visits and the loops were counted.
    visits: list[Visit] = []
    loops: list[InnerLoop] = []
    samples: list[Sample] = []  # Of the timed steps and those without a profiler.
    switches: list[Switch] = []  # Those for debugging that were on during the steps.
    settings: list[Switch] = []  # Where the program decides on a subject, such as `checkpoint`.
    cores: Count = 0  # That the process may use.
    driver: Place | None = None  # The user's call of a library that holds the loop of steps.
    modules: dict[str, Place] = {}  # Under such a library, the line that built each, by its path.
    sparse: list[SparseMatrix] = []
    results: list[Result] = []
    threads: Threads | None = None
    on_host: list[OnHost] = []
    # Of the steps: the host was outside any jitted call, and JAX had no step left to work on.
    idle_share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
