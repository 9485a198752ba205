"""Add what `dltoolkit record` saw of the older tensors, and of what keeps the new ones."""

import msgspec

from dltoolkit.db.database import Connection, from_rows, literal
from dltoolkit.store.notes import Memory

_OLDER = {
    "device": "VARCHAR",
    "bytes": "BIGINT",
    "address": "HUGEINT",
    "shape": "BIGINT[]",
    "dtype": "VARCHAR",
    "role": "VARCHAR",
    "freed_step": "BIGINT",
    "unread": "STRUCT(name VARCHAR, file VARCHAR, line INTEGER, function VARCHAR)",
}
_KEEPERS = {
    "file": "VARCHAR",
    "line": "INTEGER",
    "function": "VARCHAR",
    "limit": "BIGINT",
    "has_graph": "BOOLEAN",
    "addresses": "HUGEINT[]",
}

# The CPU's total leaves these out. A device's counts them, and its allocator reports their frees.
_ADD_OLDER = """
INSERT INTO lives BY NAME
SELECT o.* EXCLUDE (unread), 'census' AS origin, {rank} AS rank, e.ts_ns AS freed_ns,
    freed_step IS NULL AS outlives, unread.file AS source_file, unread.line AS source_line,
    unread.function AS source_function, nullif(unread IS NOT NULL, false) AS source_exact,
    if(unread IS NULL, NULL, struct_insert(unread, kind := 'variable')::JSON) AS keeper,
    CASE WHEN o.device = 'cpu' OR peak IS NULL THEN NULL WHEN freed_step IS NULL THEN true
        ELSE e.sequence > peak END AS live_at_peak
FROM ({older}) o LEFT JOIN peaks USING (device) LEFT JOIN (
    SELECT device, address, min(sequence) AS sequence, arg_min(ts_ns, sequence) AS ts_ns
    FROM memory_events WHERE kind = 'free' AND tensor_id IS NULL GROUP BY ALL
) e ON e.device = o.device AND e.address = o.address AND freed_step IS NOT NULL"""

# Autograd's graph is not looked into: a forward result that no container holds is taken to be the
# graph's, if some graph reaches from one step into the next.
_KEEP = """
WITH containers AS ({keepers}), graphs AS (
    SELECT file, line, function, "limit", 1::BIGINT << 62 AS place FROM containers WHERE has_graph
    UNION ALL
    SELECT source_file, source_line, source_function, NULL, o.event_id
    FROM detail_ops o JOIN detail_events e USING (event_id)
    WHERE source_exact AND phase <> 'backward' AND len({links}) > 0
        AND try_cast(args ->> 'Sequence number' AS BIGINT) IN {links}
    QUALIFY row_number() OVER (PARTITION BY args ->> 'Sequence number' ORDER BY o.start_ns DESC) = 1
)
UPDATE lives SET keeper = coalesce(
    (SELECT min({{'kind': 'container', 'file': file, 'line': line, 'function': function,
        'limit': "limit"}})::JSON FROM containers WHERE address IN addresses),
    (SELECT arg_max({{'kind': 'graph', 'file': file, 'line': line, 'function': function,
        'limit': "limit"}}, place)::JSON FROM graphs WHERE phase = 'forward'))
WHERE outlives AND origin = 'allocation'"""


def add_census(db: Connection, memory: Memory, rank: int | None) -> None:
    older = from_rows(msgspec.to_builtins(memory.older), _OLDER)
    db.execute(_ADD_OLDER.format(older=older, rank=literal(rank)))
    if memory.keepers or memory.graph_links:
        keepers = from_rows(msgspec.to_builtins(memory.keepers), _KEEPERS)
        db.execute(_KEEP.format(keepers=keepers, links=f"{literal(memory.graph_links)}::BIGINT[]"))
