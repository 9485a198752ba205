"""Graph breaks: where torch.compile had to stop tracing, why, and what that costs each time."""

import re

from dltoolkit.common.places import Place
from dltoolkit.db.database import Row, from_rows, literal
from dltoolkit.ingest.enrich.jit import traced
from dltoolkit.ingest.enrich.jit.dynamo import MAX_REASON, Frames
from dltoolkit.ingest.enrich.jit.fusions import source_columns
from dltoolkit.ingest.enrich.jit.log import Compile
from dltoolkit.ingest.enrich.jit.regions import GRAPH, KERNEL, REGION
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.store.schema import TABLES

_PLACE = re.compile(r"in user code at (.+):(\d{1,9})$", re.M)
_REASON = re.compile(r"Reason: (?:Failed to handle.*\n+|Encountered graph break.*\n+)*(.+)")
_USER_STACK = re.compile(r"^User code traceback:\n((?:[ \t].*\n)+)", re.M)


def write_breaks(work: Workspace, frames: Frames) -> None:
    """A region directly inside another is the code that follows the outer one's break."""
    split = work.rows(
        f"""SELECT DISTINCT o.region FROM scopes s JOIN scopes o ON o.event_id = s.outer_id
        WHERE s.role = {REGION} AND o.role = {REGION}"""
    )
    selects = []
    if causes := [cause for row in split if (cause := _split(row["region"], frames))]:
        selects.append(_passes(work, causes))
    for compile_ in frames.compiles.values():
        if compile_.breaks and compile_.metrics and compile_.metrics.fail_type:
            selects += _eager_work(work, compile_, frames)
    if selects:
        work.write("graph_breaks", " UNION ALL BY NAME ".join(f"({s})" for s in selects))


def _split(region: str | None, frames: Frames) -> Row | None:
    cause: Row = {"region": region, "effect": "split"}
    if compile_ := frames.compiles.get(region or ""):
        return cause | _logged(compile_, frames) if compile_.breaks else None
    resumed = (row for row in frames.entered if row["outer_region"] == region and row["resumes"])
    places = {row["place"] for row in resumed}
    return cause | source_columns(places.pop() if len(places) == 1 else None, exact=True)


def _logged(compile_: Compile, frames: Frames) -> Row:
    text = compile_.breaks[0]
    stack = _USER_STACK.search(text)
    places = [frame.place for frame in traced.frames(stack[1])] if stack else []
    if not places and (place := _PLACE.search(text)):
        places = [Place(place[1], int(place[2]), None)]
    reason = _REASON.search(text)
    return {"reason": reason and reason[1].strip()[:MAX_REASON]} | source_columns(
        frames.innermost([*places]), exact=True
    )


def _cause_rows(causes: list[Row]) -> str:
    columns = TABLES["graph_breaks"].types
    measured = ("trace_id", "rank", "step", "host_ns", "unfused_ns")
    return from_rows(causes, {k: type_ for k, type_ in columns.items() if k not in measured})


def _passes(work: Workspace, causes: list[Row]) -> str:
    """A break lies between two pieces of compiled work. Several regions may begin in one gap.

    A graph without units is a piece too: its C++ kernels are not recorded by default.
    """
    return f"""
    WITH pieces AS (
        SELECT o.pid, o.tid, o.start_ns, o.start_ns + o.dur_ns AS end_ns,
            m.event_id IS NOT NULL AS compiled,
            if(n.role = {KERNEL}, coalesce(nullif(o.device_ns, 0), o.dur_ns), NULL) AS fused_ns
        FROM nested n JOIN {work["ops"]} o USING (event_id) LEFT JOIN members m USING (event_id)
        WHERE n.unit_id = n.event_id AND o.top_level AND o.phase <> 'compile'
        UNION ALL
        SELECT pid, tid, start_ns, end_ns, true, end_ns - start_ns FROM scopes s
        WHERE role = {GRAPH} AND NOT EXISTS (FROM members m
            WHERE m.scope_id = s.event_id AND m.event_id <> s.event_id)
    ), outermost AS (
        FROM scopes WHERE role = {REGION} AND outer_id IS NULL
    ), gaps AS (
        SELECT s.rank, s.pid, s.tid, s.event_id, cause.*,
            greatest(before.end_ns, top.start_ns) AS start_ns,
            least(after.start_ns, top.end_ns) AS end_ns,
            if(before.start_ns >= top.start_ns AND after.end_ns <= top.end_ns
                AND before.fused_ns + after.fused_ns IS NOT NULL,
                greatest(before.fused_ns, after.fused_ns), 0) AS unfused_ns
        FROM scopes s JOIN scopes o ON o.event_id = s.outer_id AND o.role = {REGION}
        JOIN ({_cause_rows(causes)}) cause ON cause.region IS NOT DISTINCT FROM o.region
        ASOF JOIN outermost top
            ON top.pid = s.pid AND top.tid = s.tid AND top.start_ns <= s.start_ns
        ASOF LEFT JOIN (FROM pieces WHERE compiled) before
            ON before.pid = s.pid AND before.tid = s.tid AND before.end_ns <= s.start_ns
        ASOF LEFT JOIN (FROM pieces WHERE compiled) after
            ON after.pid = s.pid AND after.tid = s.tid AND after.start_ns >= s.start_ns
        WHERE s.role = {REGION}
        QUALIFY row_number() OVER (PARTITION BY top.event_id, before.end_ns ORDER BY s.start_ns) = 1
    ), others AS (
        SELECT g.event_id, sum(least(p.end_ns, g.end_ns) - p.start_ns) AS other_ns
        FROM (SELECT pid, tid, start_ns, end_ns FROM pieces WHERE NOT compiled
            UNION ALL
            SELECT pid, tid, h.start_ns, h.start_ns + h.dur_ns FROM {work["host_spans"]} h
            JOIN {work["events"]} USING (event_id) WHERE activity IN ('compile', 'gc')) p
        ASOF JOIN gaps g ON g.pid = p.pid AND g.tid = p.tid AND g.start_ns <= p.start_ns
        WHERE p.start_ns < g.end_ns GROUP BY ALL
    )
    SELECT g.* EXCLUDE (pid, tid, event_id, start_ns, end_ns), step,
        greatest(end_ns - g.start_ns - coalesce(other_ns, 0), 0) AS host_ns
    FROM gaps g LEFT JOIN others USING (event_id) LEFT JOIN {work["ops"]} USING (event_id)
    ORDER BY g.start_ns"""


def _eager_work(work: Workspace, compile_: Compile, frames: Frames) -> list[str]:
    """A break in a loop or a `try` block leaves its whole function to run eagerly."""
    name, place = frames.function(compile_.region)
    if not place or place.function != name:
        return []
    cause = {"region": compile_.region, "effect": "eager"} | _logged(compile_, frames)
    return [
        f"""SELECT * FROM ({_cause_rows([cause])}), (
            SELECT rank, step, 0 AS host_ns,
                coalesce(nullif(sum(device_ns), 0), sum(self_ns)) AS unfused_ns
            FROM {work["ops"]} ANTI JOIN members USING (event_id)
            WHERE source_file = {literal(place.file)} AND source_function = {literal(name)}
                AND phase <> 'compile' GROUP BY ALL)"""
    ]
