"""Give the kernels of a CUDA or HIP graph launch the operators that were captured into the graph.

Nothing in a trace ties a launch to its capture, so the two are matched by their kernels. HIP's
calls name their kernel. CUDA's do not, and then the order must do.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from dltoolkit.db.database import Connection, Row, from_rows, literal
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.jit import kernel_names
from dltoolkit.ingest.enrich.jit.workspace import ATTRIBUTED, Workspace
from dltoolkit.ingest.trace import Identity
from dltoolkit.store.schema import TABLES
from dltoolkit.store.schema.columns import SOURCE

_TAKEN = ("op", "top_op", "phase", "module", *SOURCE)
_RUNTIME_KERNEL = "__amd_rocclr_"  # ROCm replays copies and memsets as kernels of its own.


@dataclass(frozen=True)
class Capture:
    work: Workspace
    rank: int | None
    start_ns: int
    end_ns: int
    calls: list[Row]  # The launches, in order.


def split_replays(run: Linked, traces: list[Identity], db: Connection) -> None:
    works = [Workspace(run, trace, db) for trace in traces]
    replaying = [
        work
        for work in works
        if work.trace.jit
        and work.rows(f"FROM {work['runtime_calls']} WHERE name LIKE '%GraphLaunch%' LIMIT 1")
    ]
    if not replaying:
        return
    captures = [capture for work in works for capture in _captures(work)]
    for work in replaying:
        if own := [c for c in captures if c.work.trace.pid == work.trace.pid]:
            _split(work, own)
    for work in works:
        if own := [capture for capture in captures if capture.work is work]:
            _set_aside(work, own, whole=work not in replaying)


def _captures(work: Workspace) -> list[Capture]:
    """Launches on any thread count, since the backward pass has one of its own."""
    calls = work["runtime_calls"]
    if not work.rows(f"FROM {calls} WHERE name LIKE '%StreamBeginCapture%' LIMIT 1"):
        return []
    found = work.rows(
        f"""WITH spans AS (
            SELECT b.rank, b.pid, b.start_ns, e.start_ns + coalesce(e.dur_ns, 0) AS end_ns
            FROM (FROM {calls} WHERE name LIKE '%StreamBeginCapture%') b
            ASOF JOIN (FROM {calls} WHERE name LIKE '%StreamEndCapture%') e
                ON e.pid = b.pid AND e.start_ns > b.start_ns)
        SELECT s.rank, s.start_ns, s.end_ns, e.args ->> 'kernel' AS kernel, k.region, k.fusion_id,
            k.event_id IS NOT NULL AS compiled,
            {", ".join(f"c.{name}" for name in _TAKEN)}
        FROM {calls} c ASOF JOIN spans s ON s.pid = c.pid AND s.start_ns <= c.start_ns
        JOIN {work["events"]} e USING (event_id)
        LEFT JOIN {work["compiled_events"]} k USING (event_id)
        WHERE c.kind = 'launch' AND c.device_events = 0 AND c.start_ns < s.end_ns
        ORDER BY c.start_ns"""
    )
    spans = defaultdict(list)
    for row in found:
        spans[row["rank"], row["start_ns"], row["end_ns"]].append(row)
    return [Capture(work, *span, calls) for span, calls in spans.items()]


def _split(work: Workspace, captures: list[Capture]) -> None:
    work.define(
        "replays",
        f"""SELECT *, dense_rank() OVER (ORDER BY rank, names, streams) AS graph FROM (
            SELECT d.rank, list(d.name ORDER BY d.start_ns, d.event_id) AS names,
                list(d.event_id ORDER BY d.start_ns, d.event_id) AS ids,
                count(DISTINCT stream) AS streams
            FROM {work["device_events"]} d JOIN {work["runtime_calls"]} c ON c.event_id = launch_id
            WHERE c.name LIKE '%GraphLaunch%' AND d.kind = 'kernel'
                AND NOT d.name ^@ '{_RUNTIME_KERNEL}' GROUP BY d.rank, launch_id)""",
    )
    nodes = []
    for graph in work.rows("SELECT DISTINCT * EXCLUDE (ids) FROM replays"):
        fits = [
            [call | {"capture": capture.work.trace.trace_id} for call in calls]
            for capture in captures
            if capture.rank == graph["rank"] and (calls := _match(graph, capture.calls))
        ]
        for place, alike in enumerate(zip(*fits, strict=True), 1):
            # Captures for several batch sizes fit alike; what they agree on holds for any.
            agreed = {k: v for k, v in alike[0].items() if all(c[k] == v for c in alike)}
            if not {"source_file", "source_line"} <= agreed.keys():
                agreed = {k: v for k, v in agreed.items() if k not in SOURCE}
            nodes.append(agreed | {"graph": graph["graph"], "place": place})
    if nodes:
        _apply(work, nodes)


def _match(graph: Row, calls: list[Row]) -> list[Row] | None:
    """The call that captured each kernel of the graph, if these calls made the graph."""
    names = [kernel_names.as_in_code(name) for name in graph["names"]]
    if len(names) != len(calls):
        return None
    if all(call["kernel"] for call in calls):
        named = [kernel_names.as_in_code(call["kernel"]) for call in calls]
        if graph["streams"] == 1 and named == names:
            return calls
        # Branches run in any order, so only a kernel whose name is its own can be told.
        counts = Counter(named)
        if counts != Counter(names):
            return None
        unknown = dict.fromkeys(calls[0])
        by_name = dict(zip(named, calls, strict=True))
        return [by_name[name] if counts[name] == 1 else unknown for name in names]
    triton = [
        (name, call["op"])
        for name, call in zip(names, calls, strict=True)
        if any(re.match(r"triton_[a-z]+_fused", text or "") for text in (name, call["op"]))
    ]
    return calls if graph["streams"] == 1 and all(name == op for name, op in triton) else None


def _apply(work: Workspace, nodes: list[Row]) -> None:
    types = {name: TABLES["device_events"].types[name] for name in _TAKEN}
    types |= {"graph": "BIGINT", "place": "BIGINT", "capture": "VARCHAR"}
    types |= {"region": "VARCHAR", "fusion_id": "INTEGER", "compiled": "BOOLEAN"}
    sources, compiled = work["fusion_sources"], work["compiled_events"]
    work.define(
        "nodes",
        f"""SELECT *, if(capture IS NULL OR fusion_id IS NULL, NULL,
            (SELECT coalesce(max(fusion_id), 0) FROM {sources})
            + dense_rank() OVER (ORDER BY capture, fusion_id)) AS new_id
        FROM (SELECT graph, unnest(ids) AS event_id, generate_subscripts(ids, 1) AS place
              FROM replays)
        JOIN ({from_rows(nodes, types)}) USING (graph, place)""",
    )
    changes = {name: f"coalesce(c.{name}, t.{name})" for name in _TAKEN}
    changes |= {name: f"if(c.source_file IS NULL, t.{name}, c.{name})" for name in SOURCE}
    work.update("device_events", changes, "FROM nodes")
    work.write(
        "compiled_events",
        f"""SELECT event_id, coalesce(n.region, c.region) AS region,
            coalesce(new_id, c.fusion_id) AS fusion_id
        FROM {compiled} c FULL JOIN (FROM nodes WHERE compiled) n USING (event_id)
        ORDER BY event_id""",
    )
    captured = "".join(
        f""" UNION ALL BY NAME SELECT s.* REPLACE (new_id AS fusion_id)
        FROM {work.run.table(capture, "fusion_sources")} s JOIN (SELECT DISTINCT fusion_id, new_id
            FROM nodes WHERE capture = {literal(capture)} AND new_id IS NOT NULL)
        USING (fusion_id)"""
        for capture in sorted({node["capture"] for node in nodes if "capture" in node})
    )
    kept = f"SELECT * FROM {sources} WHERE fusion_id IN (SELECT fusion_id FROM {compiled})"
    work.write("fusion_sources", kept + captured)


def _set_aside(work: Workspace, captures: list[Capture], whole: bool) -> None:
    """Capturing is paid once, as compiling is, and its calls launch nothing. A file without steps
    that captures graphs for another to replay is that kind of time as a whole."""
    inside = " OR ".join(f"t.start_ns BETWEEN {c.start_ns} AND {c.end_ns}" for c in captures)
    once = "true" if whole and not work.rows(f"FROM {work['steps']} LIMIT 1") else inside
    for table in ATTRIBUTED:
        changes = {"phase": f"if({once}, 'compile', t.phase)"}
        if table == "host_spans":
            changes["activity"] = f"if({once}, 'compile', t.activity)"
        elif table == "runtime_calls":
            changes["kind"] = f"if(({inside}) AND t.device_events = 0, 'other', t.kind)"
        elif table == "device_events" and once != "true":
            continue
        work.update(table, changes)
