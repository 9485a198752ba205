"""Find the events of a PyTorch trace that belong to compiled code.

A region is a call of a compiled function. It holds the calls of its graphs, the eager code at its
graph breaks, and the regions that resume after them. A unit is a call that a graph makes: a
generated kernel or a library's operator.
"""

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import NONE, from_arrow, nullable, take, to_arrow
from dltoolkit.ingest.enrich.jit.kernel_names import GENERATED
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.ingest.link.intervals import nearest

REGION, FUNCTION, GRAPH, KERNEL, OPERATOR = range(1, 6)

_ROLE = rf"""CASE WHEN kind NOT IN ('op', 'annotation') THEN 0
    WHEN name ^@ 'Torch-Compiled Region' THEN {REGION}
    WHEN name IN ('CompiledFunction', 'CompiledFunctionBackward') THEN {FUNCTION}
    WHEN name ^@ '## Call CompiledFxGraph' THEN {GRAPH}
    WHEN regexp_matches(name, '{GENERATED}') THEN {KERNEL}
    WHEN kind = 'op' AND regexp_matches(name, '^\w+::\w+$') THEN {OPERATOR}
    ELSE 0 END"""


def find_regions(work: Workspace) -> None:
    """Defines two tables.

    `nested` has each event in or of a scope or unit: `scope_id` is the innermost region or graph
    call around it, and `unit_id` the unit that it is or is in. `scopes` describes the former.
    """
    _nest(work)
    # A backward graph runs outside its region, which is that of its forward call.
    work.define(
        "scopes",
        f"""WITH own AS (
            SELECT n.*, e.name, e.rank, e.pid, e.tid, e.start_ns, e.start_ns + e.dur_ns AS end_ns
            FROM nested n JOIN {work["events"]} e USING (event_id) WHERE event_id = scope_id
        ), named AS (
            SELECT s.*, nullif(regexp_extract(r.name, ': (.+)', 1), '') AS region
            FROM own s LEFT JOIN own r ON r.event_id = s.region_id
        )
        SELECT s.* REPLACE (if(backward, forward.region, s.region) AS region),
            nullif(nullif(regexp_extract(s.name, 'FxGraph (\\w+)', 1), ''), 'None') AS key,
            coalesce(f.name = 'CompiledFunctionBackward', false) AS is_backward
        FROM named s LEFT JOIN own f ON f.event_id = s.function_id
        LEFT JOIN (SELECT event_id, forward_id, true AS backward FROM {work["ops"]}
            WHERE name = 'CompiledFunctionBackward') b ON b.event_id = s.function_id
        LEFT JOIN named forward ON forward.event_id = b.forward_id""",
    )


def _nest(work: Workspace) -> None:
    events = work.db.sql(
        f"""SELECT event_id, parent_id, role FROM {work["events"]} LEFT JOIN (
            SELECT kind, name, ({_ROLE})::TINYINT AS role
            FROM (SELECT DISTINCT kind, name FROM {work["events"]})) USING (kind, name)"""
    ).to_arrow_table()
    ids = from_arrow(events["event_id"])
    parent = np.full(ids.max(initial=0) + 1, NONE, np.int32)
    role = np.zeros(len(parent), np.int8)
    parent[ids], role[ids] = from_arrow(events["parent_id"]), from_arrow(events["role"], 0)

    is_scope = (role > 0) & (role < KERNEL)
    above = take(role, take(nearest(parent, role > 0), parent), 0)
    is_unit = (role == KERNEL) | (role == OPERATOR) & (above > 0) & (above < KERNEL)
    unit = nearest(parent, is_unit | is_scope)
    scope, region = nearest(parent, is_scope), nearest(parent, role == REGION)
    function = nearest(parent, (role == FUNCTION) | (role == REGION))
    rows = np.flatnonzero(unit != NONE)
    links = {
        "scope_id": scope,
        "outer_id": take(scope, parent),
        "region_id": region,
        "function_id": np.where(take(role, function, 0) == FUNCTION, function, NONE),
        "unit_id": np.where(take(is_unit, unit, False), unit, NONE),
    }
    columns = {"event_id": to_arrow(rows), "role": to_arrow(role[rows])}
    columns |= {name: nullable(link[rows].astype(np.int64)) for name, link in links.items()}
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    work.db.register("nested_stream", table.__arrow_c_stream__())
    work.define("nested", "FROM nested_stream")
    work.db.unregister("nested_stream")
