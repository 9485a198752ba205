"""Fill the memory tables from a snapshot, which is a run by itself or comes with a trace."""

import json

from dltoolkit.common.errors import TraceError
from dltoolkit.db.database import Connection, literal, scalar
from dltoolkit.ingest import snapshot
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.sidefiles import SideFile
from dltoolkit.ingest.snapshot.history import History, replay
from dltoolkit.ingest.source import open_source
from dltoolkit.ingest.trace import Identity
from dltoolkit.store.schema import TABLES
from dltoolkit.store.staging import temporary

_FIELDS = {
    name: type_
    for table in ("tensors", "allocations", "memory_snapshots")
    for name, type_ in TABLES[table].types.items()
    if name not in ("trace_id", "rank", "source_exact", "keeper")
}

_RECORDS = """
CREATE OR REPLACE TABLE records AS
SELECT * REPLACE (ts_ns + {shift} AS ts_ns, freed_ns + {shift} AS freed_ns,
        sequence + {first} AS sequence, tensor_id + {first} AS tensor_id),
    {rank}::INTEGER AS rank, nullif(source_file IS NOT NULL, false) AS source_exact
FROM (SELECT unnest(json_transform(args, {fields})) FROM ({select}))"""

# `own` has the devices whose allocations the trace has too. It knows more of those, such as shapes,
# so the snapshot adds only a failure that came after them.
_TENSORS = """
SELECT rank, device, tensor_id, bytes, role, freed_ns, freed_step, top_op AS producer, step, phase,
    CASE kind WHEN 'block' THEN 'snapshot' ELSE kind END AS origin,
    if(kind = 'allocation', ts_ns, NULL) AS born_ns, coalesce(live_at_peak, false) AS live_at_peak,
    if(kind = 'earlier', NULL, freed_ns IS NULL) AS outlives, COLUMNS('^source_')
FROM records ANTI JOIN own USING (device) WHERE kind IN ('allocation', 'block', 'earlier')"""
_ALLOCATIONS = """
SELECT rank, device, sequence, ts_ns, kind, bytes, tensor_id, allocated_bytes, reserved_bytes,
    top_op, if(own.device IS NULL, step, NULL) AS step, phase, COLUMNS('^source_')
FROM records LEFT JOIN own USING (device)
WHERE if(own.device IS NULL, kind IN ('allocation', 'free', 'failure', 'total'),
    kind = 'failure' AND ts_ns > last_ns)"""
_STATES = """
SELECT s.* EXCLUDE (parameter_bytes, gradient_bytes, optimizer_bytes, has_tensors),
    r.* EXCLUDE (device), s.device NOT IN (SELECT device FROM own) AS has_tensors
FROM records s LEFT JOIN (
    SELECT device, sum(bytes) FILTER (role = 'parameter') AS parameter_bytes,
        sum(bytes) FILTER (role = 'gradient') AS gradient_bytes,
        sum(bytes) FILTER (role = 'optimizer state') AS optimizer_bytes
    FROM records WHERE freed_ns IS NULL GROUP BY device) r USING (device)
WHERE kind = 'state'"""


def from_events(run: Linked, db: Connection, trace: Identity) -> None:
    _fill(run, db, trace, f"SELECT args FROM {run.table(trace.trace_id, 'events')}", 0)


def from_side_files(run: Linked, db: Connection, files: list[SideFile]) -> None:
    """A rank takes one snapshot: one that the user named, or else the last by name."""
    taken: dict[int | None, SideFile] = {}
    for file in sorted(files, key=lambda file: (file.named, file.path), reverse=True):
        rank = snapshot.rank_of(file.path.name)
        ranks = {trace.rank for trace in run.traces}
        if len(ranks) == 1 and None in (rank, *ranks):
            (rank,) = ranks
        try:
            if rank not in ranks:
                raise TraceError(
                    f"{file.path}: its name must say whose it is, as in snapshot.rank0.pickle, "
                    "and that rank must have a trace."
                )
            if rank in taken:
                raise TraceError(f"{file.path}: the run has a snapshot, {taken[rank].path.name}.")
            last = max((t for t in run.traces if t.rank == rank), key=lambda t: t.start_ns)
            _add(run, db, last, file)
            taken[rank] = file
        except TraceError as error:
            if run.options.strict:
                raise
            run.warnings.append(f"Left out {error}")


def _add(run: Linked, db: Connection, trace: Identity, file: SideFile) -> None:
    with temporary() as scratch, open_source(file.path) as source:
        history = replay(source, str(file.path), db, scratch / "records.jsonl")
        damage = [*history.damage, *filter(None, [source.damage])]
        if damage and run.options.strict:
            raise TraceError(f"{file.path}: {damage[0]} Refused because of --strict.")
        run.warnings.extend(f"{file.path.name}: {text}" for text in damage + history.warnings)
        _fill(run, db, trace, history.select, _shift(run, db, trace, history))


def _shift(run: Linked, db: Connection, trace: Identity, history: History) -> int:
    """From the snapshot's times to the trace's. Without a common clock, it follows the trace."""
    base_ns = scalar(db, f"SELECT base_ns FROM {run.table(trace.trace_id, 'traces')}") or 0
    return int((history.base_ns or trace.end_ns) - base_ns)


def _fill(run: Linked, db: Connection, trace: Identity, select: str, shift_ns: int) -> None:
    tensors, allocations = (run.table(trace.trace_id, n) for n in ("tensors", "allocations"))
    numbers = f"SELECT tensor_id FROM {tensors} UNION ALL SELECT sequence FROM {allocations}"
    first = scalar(db, f"SELECT coalesce(max(tensor_id) + 1, 0) FROM ({numbers})")
    values = {"shift": shift_ns, "first": first, "rank": trace.rank, "fields": json.dumps(_FIELDS)}
    db.execute(_RECORDS.format(select=select, **{k: literal(v) for k, v in values.items()}))
    db.execute(
        "CREATE OR REPLACE TABLE own AS "
        f"SELECT device, max(ts_ns) AS last_ns FROM {allocations} GROUP BY device"
    )
    both = f"FROM {tensors} UNION ALL BY NAME ({_TENSORS}) ORDER BY tensor_id"
    run.replace(db, trace.trace_id, "tensors", both)
    both = f"FROM {allocations} UNION ALL BY NAME ({_ALLOCATIONS}) ORDER BY sequence"
    run.replace(db, trace.trace_id, "allocations", both)
    run.write(db, trace.trace_id, "memory_snapshots", f"{_STATES} ORDER BY sequence")
