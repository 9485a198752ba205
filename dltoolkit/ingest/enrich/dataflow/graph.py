"""Turn calls into a graph of values: tell the lives of a storage apart, and count its writes.

An execution trace names a storage by its address and records no frees. So a life begins where a
call returns a storage that it was not given, or where a tensor cannot be the one last seen there.
"""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dltoolkit.db.database import Row
from dltoolkit.ingest.enrich.dataflow.reader import Call, Values
from dltoolkit.ingest.enrich.dataflow.signatures import signature
from dltoolkit.ingest.enrich.dataflow.views import View, views
from dltoolkit.models.operators import NUMBER_DTYPES

_PRIMITIVE = re.compile(r"^\w+::\w+$|^triton_|cpp_fused")
_COMPILED = re.compile(r"Torch-Compiled|CompiledFunction|## Call Compiled|triton_|\w*cpp_fused")
# Other calls that are given tensors, such as a custom function, may do anything with them.
_BOOKKEEPING = re.compile(r"Backward\d+$|^torch::autograd::|^(detach_?|record_param_comms)$")
_EXPORTS = ("aten::resolve_conj", "aten::resolve_neg")  # All that numpy() and tolist() leave.

Address = tuple[int, str]
# The type and bytes of the older storages on the host that NumPy may write to at any time.
Volatile = Collection[tuple[str | None, int]]


@dataclass(slots=True)
class _Life:
    id: int
    epoch: int
    size: int | None = None  # In bytes, if it was made in view.
    version: int = 0
    volatile: bool = False
    dtypes: set[str] = field(default_factory=set)
    results: set[int] = field(default_factory=set)  # Tensors on it that a call returned.


class ExecutionGraph:
    def __init__(self, volatile: Volatile = ()) -> None:
        self._volatile = volatile
        self._nodes: list[Row] = []
        self._uses: list[Row] = []
        self._node_ids = itertools.count()
        self._lives: dict[Address, _Life] = {}
        self._reachable: set[Address] | None = None  # By the parts of the running operator.
        self._count = 0
        self._converted: _Life | None = None  # The newest storage, if `to` has just returned it.
        self._epoch = 0  # Rises when compiled code may have written to any storage.
        self._parts: dict[int, list[Call]] = {}

    def rows(self, calls: list[Call]) -> Iterator[tuple[list[Row], list[Row]]]:
        """For each outermost call in turn, its nodes and their uses.

        They are rows of the stored tables, less what only a timeline tells.
        """
        for call, compiled in self._outermost(calls):
            self._nodes, self._uses = [], []
            self._epoch += compiled
            self._reachable = None
            self._add(call, None, compiled)
            self._epoch += compiled
            yield self._nodes, self._uses

    def _outermost(self, calls: list[Call]) -> list[tuple[Call, bool]]:
        around: dict[int, tuple[int | None, bool]] = {}  # Nearest operator, and if compiled.
        found = []
        for call in sorted(calls, key=lambda call: call.id):
            operator, compiled = around.get(call.parent, (None, False))
            primitive, compiles = _is_primitive(call.name), _compiles(call.name)
            around[call.id] = (call.id if primitive else operator, compiled or compiles)
            if operator is not None:
                if primitive:
                    self._parts.setdefault(operator, []).append(call)
            elif primitive or compiles or _is_custom(call):
                found.append((call, compiled or compiles))
        return found

    def _add(self, call: Call, parent: Row | None, compiled: bool) -> None:
        known = signature(call.name, call.schema)
        arguments, results = call.values()
        inputs, outputs = views(arguments), views(results)
        is_aten = call.name.startswith("aten::") and bool(call.schema)
        node_id = next(self._node_ids)
        node: Row = {
            "node_id": node_id,
            "parent_id": parent and parent["node_id"],
            "top_id": parent["top_id"] if parent else node_id,
            "top_level": not parent,
            "name": call.name,
            "arguments": _arguments(arguments, known.names),
            "compiled": compiled,
            "opaque": not is_aten or not all(view.address for view in inputs + outputs),
            "primitive": _is_primitive(call.name),
            "record_id": call.record_id,
            "thread": call.thread,
        }
        self._nodes.append(node)
        given = [(view, self._find(view, view.address)) for view in inputs if view.address]
        reads = [self._use(node, "read", view, life) for view, life in given]
        before, first_new = {life.id: life.version for _, life in given}, self._count
        if not parent and not node["opaque"]:
            self._reachable = {view.address for view, _ in given if view.address}

        for part in self._parts.pop(call.id, ()):
            self._add(part, node, compiled)

        trains = node["arguments"].get("training") is True
        written = known.written | known.statistics if trains else known.written
        changed = [(view, life) for view, life in given if view.position in written]
        for _, life in changed if is_aten else given:
            life.version += life.version == before[life.id]
        writes = set()
        for view in outputs:
            if view.address:
                life = self._result(call, view, view.address, before, first_new, known.returns_view)
                creates = life.id >= first_new
                is_write = creates or life.version != before.get(life.id, life.version)
                self._use(node, "write" if is_write else "view", view, life, creates)
                if is_write:
                    writes.add((life.id, view.offset))
        for view, life in changed:
            if (life.id, view.offset) not in writes:
                self._use(node, "write", view, life)["position"] = None

        only_views = outputs and not (writes or changed or node["opaque"])
        if only_views and not parent and call.name in _EXPORTS:
            return
        for (view, _), use in zip(given, reads, strict=True):
            if only_views or view.position in known.unread:
                use["access"] = "unread"

    def _find(self, view: View, address: Address) -> _Life:
        """The life of an argument."""
        life = self._lives.get(address)
        if self._reachable is not None:
            fits = address in self._reachable
        elif life and not view.shape and view.dtype in NUMBER_DTYPES and address[1] == "cpu":
            fits = view.tensor in life.results and view.dtype in life.dtypes
        else:
            fits = bool(life and view.dtype in life.dtypes and view.end <= (life.size or view.end))
        if not (life and fits):
            life = self._begin(address)
            life.dtypes.add(view.dtype)
        if self._volatile and not life.size and address[1] == "cpu":
            life.volatile |= (view.dtype, view.end) in self._volatile
        is_outermost = self._reachable is None
        life.version += life.epoch != self._epoch or (life.volatile and is_outermost)
        life.epoch = self._epoch
        return life

    def _result(
        self,
        call: Call,
        view: View,
        address: Address,
        given: dict[int, int],
        first_new: int,
        is_view: bool,
    ) -> _Life:
        life = self._lives.get(address)
        # The parts of a sparse tensor are views of a storage that no argument shows.
        is_old = life and (life.id in given or (is_view and not given))
        # `torch.tensor` lifts what it has just made; `from_numpy` lifts memory of unknown content.
        foreign = call.name == "aten::lift_fresh" and not (life and life is self._converted)
        if not life or foreign or not (is_old or life.id >= first_new):
            life = self._begin(address)
        if life.id >= first_new and view.strides is not None and not is_view:
            # Memory that is adopted, as from NumPy, may reach beyond the tensor.
            adopted = call.name in ("aten::lift_fresh", "aten::set_")
            life.size = None if adopted else max(life.size or 0, view.end)
        elif life.size and view.end > life.size:
            life.size = None
        life.dtypes.add(view.dtype)
        life.results.add(view.tensor)
        self._converted = life if call.name == "aten::to" and life.id == self._count - 1 else None
        return life

    def _begin(self, address: Address) -> _Life:
        self._lives[address] = life = _Life(self._count, self._epoch)
        self._count += 1
        if self._reachable is not None:
            self._reachable.add(address)
        return life

    def _use(self, node: Row, access: str, view: View, life: _Life, creates: bool = False) -> Row:
        use = {
            "node_id": node["node_id"],
            "access": access,
            "position": view.position,
            "item": view.item,
            "storage_id": life.id,
            "version": life.version,
            "creates": creates,
            "shape": view.shape,
            "strides": view.strides,
            "storage_offset": view.offset,
            "dtype": view.dtype,
            "device": view.address and view.address[1],
            "bytes": view.bytes,
        }
        self._uses.append(use)
        return use


@lru_cache(maxsize=4096)
def _is_primitive(name: str) -> bool:
    return bool(_PRIMITIVE.search(name))


@lru_cache(maxsize=4096)
def _compiles(name: str) -> bool:
    return bool(_COMPILED.match(name))


def _is_custom(call: Call) -> bool:
    arguments = call.values()[0]
    return bool(arguments.types and not _BOOKKEEPING.search(call.name) and views(arguments))


def _arguments(given: Values, names: tuple[str, ...]) -> dict[str, Any]:
    listed = zip(names, given.types, given.values, strict=False)
    return {
        name: None if value == "<None>" else value
        for name, type_, value in listed
        if "Tensor(" not in type_
    }
