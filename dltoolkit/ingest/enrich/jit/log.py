"""Read the log that PyTorch writes where `TORCH_TRACE` points.

A record is a line `<level><date> <time> <pid> <place>] <JSON>`, then its payload, indented by tabs.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from dltoolkit.common.errors import TraceError
from dltoolkit.common.places import Place
from dltoolkit.ingest.source import open_source

_HEAD = re.compile(
    rb'[VDIWE]\d{4} [\d:.]+ +(\d+) .*?\] (?=\{"(?:artifact": \{"name": ")?([^"]*)|\{)'
)
_TRACES = "inductor_provenance_tracking_kernel_stack_traces"
_MAPPINGS = "inductor_provenance_tracking_node_mappings"
_CACHE = ("fx_graph_cache_hit", "fx_graph_cache_miss", "fx_graph_cache_bypass")
_READ = {
    *("str", "dynamo_start", "dynamo_output_graph", "dynamo_graph_break_reason"),
    *("recompile_reasons", "compilation_metrics", "aotautograd_cache_hit"),
    *("inductor_post_grad_graph", "inductor_output_code", _TRACES, _MAPPINGS, *_CACHE),
}


@dataclass
class InductorGraph:
    """One graph as Inductor compiled it."""

    lowered: str = ""  # In ATen's operators, as it was before code was generated.
    code: str = ""
    key: str | None = None
    cached: bool = False  # Then its lines are those of the run that filled the cache.
    tracebacks: dict[str, list[str]] = field(default_factory=dict)  # By debug handle.
    post_nodes: dict[str, list[str]] = field(default_factory=dict)  # Likewise.
    pre_nodes: dict[str, list[str]] = field(default_factory=dict)  # By node of `post_nodes`.


Seconds = Annotated[float, msgspec.Meta(gt=-1e18, lt=1e18)]  # Not NaN either.
Line = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 31)]


class Metrics(msgspec.Struct):
    co_name: str | None = None
    co_filename: str | None = None
    co_firstlineno: int | None = None
    start_time: Seconds | None = None
    start_time_us: int | None = None
    duration_us: int | None = None
    entire_frame_compile_time_s: Seconds | None = None
    fail_type: str | None = None
    fail_reason: str | None = None
    recompile_reason: str | None = None


@dataclass
class Compile:
    """One version of one frame."""

    region: str
    stack: list[Place] = field(default_factory=list)  # Outermost first, ending in the function.
    traced: str = ""  # The graph that Dynamo traced. It never comes from a cache.
    breaks: list[str] = field(default_factory=list)
    failed_guards: str = ""
    cached: bool = False
    graphs: list[InductorGraph] = field(default_factory=list)
    metrics: Metrics | None = None  # Written when it ends.

    @property
    def start_ns(self) -> int:
        """Wall time; 0 if unknown."""
        metrics = self.metrics or Metrics()
        return 1000 * (metrics.start_time_us or round((metrics.start_time or 0) * 1e6))

    @property
    def dur_ns(self) -> int | None:
        metrics = self.metrics or Metrics()
        us = metrics.duration_us or round((metrics.entire_frame_compile_time_s or 0) * 1e6)
        return 1000 * us or None


class Writer(NamedTuple):
    pid: int
    rank: int | None


class _Frame(msgspec.Struct):
    filename: int
    line: Line
    name: str


class _Start(msgspec.Struct):
    stack: list[_Frame] = []


class _Header(msgspec.Struct):
    frame_id: int | None = None
    frame_compile_id: int | None = None
    compiled_autograd_id: int | None = None
    rank: int | None = None
    interned: tuple[str, int] | None = msgspec.field(name="str", default=None)
    dynamo_start: _Start | None = None
    compilation_metrics: Metrics | None = None


class _Mappings(msgspec.Struct, rename="camel"):
    cpp_code_to_post: dict[str, list[str]] = {}
    post_to_pre: dict[str, list[str]] = {}


class _Record(NamedTuple):
    pid: int
    kind: str
    header: _Header
    payload: list[bytes]


def writer_of(path: Path) -> Writer | None:
    """The process that wrote the log. None for one that compiled nothing, as a pool's worker."""
    for record in _records(path):
        if record.kind == "dynamo_start":
            return Writer(record.pid, record.header.rank)
    return None


def read_log(path: Path) -> list[Compile]:
    """The compiles that came to an end, in order. Raises `TraceError` if the log is damaged."""
    files: dict[int, str] = {}
    compiles: list[Compile] = []
    latest: dict[str, Compile] = {}
    for _, kind, header, payload in _records(path):
        if header.interned:
            files[header.interned[1]] = header.interned[0]
        if header.frame_id is None:
            continue
        region = f"{header.frame_id}/{header.frame_compile_id}"
        if header.compiled_autograd_id is not None:
            region = f"!{header.compiled_autograd_id}/{region}"
        # Numbers start again after `torch.compiler.reset()`.
        begins = kind in ("recompile_reasons", "dynamo_start")
        if region not in latest or (begins and latest[region].metrics):
            compiles.append(Compile(region))
            latest[region] = compiles[-1]
        try:
            _add(latest[region], kind, header, b"".join(payload).decode(errors="replace"), files)
        except (msgspec.DecodeError, RecursionError) as error:
            raise TraceError(f"it is damaged: its record {kind} cannot be read") from error
    return [compile_ for compile_ in compiles if compile_.metrics]


def _add(to: Compile, kind: str, header: _Header, payload: str, files: dict[int, str]) -> None:
    graph = to.graphs[-1] if to.graphs else InductorGraph()
    if header.dynamo_start:
        stack = header.dynamo_start.stack
        to.stack = [Place(files.get(f.filename, ""), f.line, f.name) for f in stack]
    elif header.compilation_metrics:
        to.metrics = header.compilation_metrics
    elif kind == "dynamo_output_graph":
        to.traced = payload
    elif kind == "dynamo_graph_break_reason":
        to.breaks.append(payload)
    elif kind == "recompile_reasons":
        to.failed_guards = payload
    elif kind == "aotautograd_cache_hit":
        to.cached = True
    elif kind == "inductor_post_grad_graph":
        to.graphs.append(InductorGraph(lowered=payload))
    elif kind == "inductor_output_code":
        if graph.code or not to.graphs:
            to.graphs.append(InductorGraph())
        to.graphs[-1].code = payload
    elif kind == _TRACES and payload.strip():
        graph.tracebacks = _decode(payload, dict[str, list[str]])
    elif kind == _MAPPINGS and payload.strip():
        mappings = _decode(payload, _Mappings)
        graph.post_nodes, graph.pre_nodes = mappings.cpp_code_to_post, mappings.post_to_pre
    elif kind in _CACHE and graph.key is None:
        key = re.search(r'"key": "(\w+)"', payload)
        graph.key, graph.cached = key and key[1], kind.endswith("hit")


def _decode(text: str | bytes, type_: Any) -> Any:
    try:
        return msgspec.convert(json.loads(text), type_)  # Python's writer allows NaN.
    except ValueError as error:
        raise msgspec.DecodeError(str(error)) from error


def _records(path: Path) -> Iterator[_Record]:
    """Those of the kinds that are read."""
    record, number = None, 0
    try:
        with open_source(path) as source:
            for number, line in enumerate(source.lines(), 1):
                if not line.endswith(b"\n"):
                    raise TraceError(f"it is cut short in line {number}")
                if line.startswith(b"\t") and number > 1:
                    if record:
                        record.payload.append(line[1:].replace(b"\r\n", b"\n"))
                elif line.strip():
                    if record:
                        yield record
                    record = _record(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TraceError(f"it is damaged in line {number}") from error
    if source.damage:
        raise TraceError(f"it cannot be read. {source.damage.partition('. ')[0]}")
    if not number:
        raise TraceError("it is empty")
    if record:
        yield record


def _record(line: bytes) -> _Record | None:
    head = _HEAD.match(line)
    if not head or not line.rstrip().endswith(b"}"):
        raise msgspec.DecodeError("not a record")
    kind = (head[2] or b"").decode(errors="replace")
    if kind not in _READ:
        return None
    return _Record(int(head[1][:20]), kind, _decode(line[head.end() :], _Header), [])
