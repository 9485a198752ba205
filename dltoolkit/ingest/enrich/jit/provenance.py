"""The calls in the code that Inductor generated, each with the operators and lines behind it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from dltoolkit.common.places import Place
from dltoolkit.ingest.enrich.jit import kernel_names, traced
from dltoolkit.ingest.enrich.jit.fusions import Origin, common_module
from dltoolkit.ingest.enrich.jit.log import Compile, InductorGraph
from dltoolkit.ingest.enrich.jit.traced import Frame, Node

_SOURCES = re.compile(r" +# .*Source Nodes: \[(.*?)\], Original ATen: \[(.*?)\]")
_HANDLE = re.compile(r" +# \[Provenance debug handles\] (\S+):(\d+)")
_CALL = re.compile(
    r" +(?:\w+ = )?(?:(triton_\w+)\.run|(cpp_fused\w*)"
    r"|(extern_kernels\.\w+|(?:torch\.ops|aten)\.[\w.]+))\("
)
_BACKWARD = re.compile(r"^# AOT ID: \['\d+_backward'", re.M)
_EXTERN = {"bias_addmm": "addmm", "mm_dtype": "mm", "bmm_dtype": "bmm", "addmm_dtype": "addmm"}


@dataclass(frozen=True)
class Call:
    name: str  # As the trace has it.
    handle: str | None
    source_nodes: list[str]
    aten: list[str]

    @property
    def generated(self) -> bool:
        return kernel_names.is_generated(self.name)


def is_backward(graph: InductorGraph) -> bool:
    return bool(_BACKWARD.search(graph.code))


def calls(graph: InductorGraph) -> Iterator[Call]:
    """In the order in which the graph runs them."""
    handle = sources = None
    for line in graph.code.splitlines():
        if match := _SOURCES.match(line):
            sources = match
        elif match := _HANDLE.match(line):
            handle = match
        elif match := _CALL.match(line):
            callee = match[1] or match[2] or match[3]
            name = _event_name(callee) if match[3] else callee
            own = handle and (handle[1] == callee or _event_name(handle[1]) == name)
            yield Call(
                name,
                f"{handle[1]}:{handle[2]}" if handle and own else None,
                re.findall(r"\w+", sources[1]) if sources else [],
                re.findall(r"\b\w+\.(\w+)", sources[2]) if sources else [],
            )
            handle = sources = None


def _event_name(callee: str) -> str:
    space, _, rest = callee.removeprefix("torch.ops.").partition(".")
    op = rest.partition(".")[0]
    return f"aten::{_EXTERN.get(op, op)}" if space == "extern_kernels" else f"{space}::{op}"


def files_in(compile_: Compile) -> set[str]:
    texts = [*compile_.breaks]
    texts += {text for g in compile_.graphs for found in g.tracebacks.values() for text in found}
    files = {frame.place.file for text in texts for frame in traced.frames(text)}
    for text in (compile_.traced, *compile_.breaks):
        files.update(re.findall(r"(?:# File:|in user code at) (.+?):\d", text))
    return files | {place.file for place in compile_.stack}


class Provenance:
    """`user_files` maps each file of the user's to the name by which the trace knows it."""

    def __init__(self, compile_: Compile, graph: InductorGraph, user_files: dict[str, str]) -> None:
        self._graph = graph
        self.code = graph.code
        self._cached = graph.cached or compile_.cached
        self._backward = is_backward(graph)
        self._user_files = user_files
        self._nodes = traced.nodes(compile_.traced)
        self._at: dict[Frame, list[Node]] = defaultdict(list)
        for node in self._nodes.values():
            self._at[node.frame].append(node)
        self.calls: dict[str, list[Call]] = defaultdict(list)
        for call in calls(graph):
            self.calls[call.name].append(call)
        self.withheld = False  # Some lines came from a cache, and could not be confirmed.

    def origins(self, call: Call) -> list[Origin]:
        if call.generated:
            ops = call.aten or list(kernel_names.operators(call.name))
        else:
            ops = [call.name.partition("::")[2]]
        found = self._by_handle(call, call.handle) if call.handle else self._by_comment(call)
        if found and all(origin.op and not origin.op.startswith("_") for origin in found):
            return found
        # The backward pass has no node for each operator, so only a lone line can be paired.
        lines = list(dict.fromkeys(replace(o, op=None, instruction=None) for o in found))
        if len(lines) == 1 and ops:
            return [replace(lines[0], op=op) for op in ops]
        return [*(Origin(op) for op in ops), *lines]

    def _by_handle(self, call: Call, handle: str) -> list[Origin]:
        graph = self._graph
        posts = [] if self._backward else graph.post_nodes.get(handle, [])
        names = dict.fromkeys(name for post in posts for name in graph.pre_nodes.get(post, []))
        stacks = [
            stack for text in graph.tracebacks.get(handle, []) if (stack := traced.frames(text))
        ]
        if not call.generated and stacks[1:]:
            # A library call is also given the lines of what feeds it.
            own = {node.frame for node in self._lowered if call.name.endswith(f"::{node.op}")}
            stacks = [stack for stack in stacks if stack[-1] in own] or stacks
        origins = []
        for stack in stacks:
            if self._cached:
                if not (current := self._confirm(stack)):
                    self.withheld = True
                    return []  # Some of a kernel's lines would pass for all of them.
                stack = [current]
            place = next(filter(None, map(self._own, reversed(stack))), None)
            nodes = [n for n in names if n in self._nodes and self._nodes[n].frame == stack[-1]]
            origins += [self._origin(name, place) for name in nodes]
            if not nodes:
                module = common_module(node.module for node in self._at.get(stack[-1], []))
                origins.append(Origin(place=place, module=module))
        return list(dict.fromkeys(origins))

    def _by_comment(self, call: Call) -> list[Origin]:
        """Without provenance, comments name the traced nodes. A library call's list begins with
        the nodes that feed it. A backward graph's and a cached graph's names are not this trace's.
        """
        names = call.source_nodes if call.generated else call.source_nodes[-1:]
        if self._backward or not all(name in self._nodes for name in names):
            return []
        if self._cached:
            self.withheld |= bool(names)
            return []
        origins = [self._origin(name, self._own(self._nodes[name].frame)) for name in names]
        return origins if all(origin.place for origin in origins) else []

    def _origin(self, name: str, place: Place | None) -> Origin:
        return Origin(self._nodes[name].op, place, self._nodes[name].module, instruction=name)

    def _own(self, frame: Frame) -> Place | None:
        file = self._user_files.get(frame.place.file)
        return frame.place._replace(file=file) if file else None

    def _confirm(self, stack: list[Frame]) -> Frame | None:
        """Where a cached statement is now, going by the graph that this run traced."""
        old = stack[-1]
        same = [
            frame
            for frame in self._at
            if old.code and (frame.code, frame.place.function) == (old.code, old.place.function)
        ]
        current = same[0] if len(same) == 1 else old if self._unmoved else None
        return current if current and self._own(current) else None

    @cached_property
    def _lowered(self) -> list[Node]:
        return list(traced.nodes(self._graph.lowered).values())

    @cached_property
    def _unmoved(self) -> bool:
        """Whether every cached statement is still in its place."""
        found = (self._graph.tracebacks.get(c.handle or "", []) for c in calls(self._graph))
        stacks = [traced.frames(text) for texts in found for text in texts]
        return all(stack[-1] in self._at for stack in stacks if stack)
