"""What a call stack says of an allocation: whose line, which operator, and which phase."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

from dltoolkit.db.database import Connection, from_rows, rows
from dltoolkit.ingest.dialects.user_code import is_user_file
from dltoolkit.ingest.snapshot.content import Frame

_PYTHON = re.compile(r"\.py$|^<.*>$|[/\\]ipykernel_")
_TORCH = re.compile(r"(^|[/\\])torch[/\\]|[/\\][Ll]ib[/\\](python[\d.]+[/\\])?\w+\.py$|^<")
_OPTIMIZER = re.compile(r"torch[/\\]optim[/\\]")
_AUTOGRAD = re.compile(r"torch[/\\]autograd[/\\](__init__|graph)\.py$")
_MODULES = re.compile(r"torch[/\\]nn[/\\]modules[/\\]")
# The name of a C++ operator has its overload joined on, as in `at::_ops::mul_Tensor::call`.
_OPERATOR = re.compile(
    r"at::_ops::(\w+?)(_(Tensor|Scalar|List|dim|int|dtype|device|memory_format|out)\w*)?::call"
)
_NODE = re.compile(r"torch::autograd::(?:generated::)?(\w+Backward\d*|AccumulateGrad)::apply\b")


@dataclass(frozen=True)
class Origin:
    source: Frame | None
    operator: str | None
    phase: str | None  # None if there are no frames.
    lasting_role: str | None  # What it is, if it is kept.
    thread: Frame | None  # The outermost Python function, without its line.
    in_model: bool
    is_autocast: bool
    place: Hashable  # In the loop. All that one line of the outermost `forward` calls is one place.


def origins(stacks: list[tuple[Frame, ...]], db: Connection) -> list[Origin]:
    files = {file for file in {f.file for stack in stacks for f in stack} if _PYTHON.search(file)}
    listed = from_rows(({"file": file} for file in files), {"file": "VARCHAR"})
    own = {row["file"] for row in rows(db, f"FROM ({listed}) WHERE {is_user_file('file')}")}
    search = cache(re.Pattern.search)  # Few names recur in many stacks.

    def origin(stack: tuple[Frame, ...]) -> Origin:
        python = [frame for frame in stack if frame.file in files]
        native = [frame.name for frame in stack if frame.file not in files]
        source = next((frame for frame in python if frame.file in own), None)
        source = source or next((f for f in python if not search(_TORCH, f.file)), None)
        nodes = [match[1] for name in native if (match := search(_NODE, name))]
        calls = [f"aten::{match[1]}" for name in native if (match := search(_OPERATOR, name))]
        phase, role = "forward" if python else None, None
        if any(name.startswith("torch::autograd::Engine::") for name in native) or any(
            f.name in ("backward", "recompute_fn") or search(_AUTOGRAD, f.file) for f in python
        ):
            phase = "backward"
        elif any(search(_OPTIMIZER, f.file) for f in python) and not any(
            f.name in ("forward", "closure") for f in python
        ):
            phase = "optimizer"
            role = "optimizer state" if any(f.name == "_init_group" for f in python) else None
        elif any(f.name in ("_apply", "__init__") and search(_MODULES, f.file) for f in python):
            role = "parameter"
        forwards = [number for number, frame in enumerate(python) if frame.name == "forward"]
        return Origin(
            source,
            next(reversed(nodes or calls), None),
            phase,
            role,
            python[-1]._replace(line=0) if python else None,
            bool(forwards),
            any("autocast::cached_cast" in name for name in native),
            tuple(python[forwards[-1] if forwards else 0 :]),
        )

    return list(map(origin, stacks))
