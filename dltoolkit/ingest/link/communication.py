"""Describe each call that moves data between ranks: its kind, its group and its size."""

from collections.abc import Iterator

from dltoolkit.db.database import conform, literal, read_parquet
from dltoolkit.ingest.dialects.base import COLLECTIVES, Dialect
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.tables import Batch, staged
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.writer import Writer

_VIEWS = """
CREATE VIEW events AS FROM {events};
CREATE TABLE calls AS
SELECT rank, event_id, device, name, op, top_op, op_id, start_ns, dur_ns, false AS on_host
FROM {device_events} WHERE communication
UNION ALL BY NAME
SELECT rank, event_id, name, name AS op, start_ns, dur_ns, true AS on_host FROM events
WHERE kind IN ('op', 'annotation') AND dur_ns IS NOT NULL
    AND name IN (SELECT unnest({hosted}::VARCHAR[]))"""

# The first of these words in what is known of a call, without `_` and `-`, gives its kind.
_KINDS = {
    "all_reduce": "allreduce|psum|pmax|pmin|crossdevicereduce|quickreduce|lamport",
    "all_gather": "allgather",
    "reduce_scatter": "reducescatter",
    "all_to_all": "alltoall|all2all|a2a(dispatch|combine)|::(notify)?(dispatch|combine)",
    "send_recv": "send|recv|permute",
    **{word: word for word in ("barrier", "broadcast", "reduce", "gather", "scatter")},
}
_KIND = " ".join(f"WHEN regexp_full_match(word, '{w}') THEN '{k}'" for k, w in _KINDS.items())

_SELECT = f"""(
SELECT rank, event_id, coalesce(c.device, d.device) AS device, start_ns, dur_ns, on_host,
    CASE {_KIND} ELSE 'unknown' END AS collective, process_group, series, sequence, group_size,
    process_group IS NOT NULL OR coalesce(only_group, true) AS group_known,
    if(collective = share_in, NULL, size) AS bytes,
    if(collective = share_in, size, NULL) AS member_bytes
FROM calls c JOIN (
    SELECT event_id, d.* EXCLUDE (event_id), regexp_extract(replace(replace(
            lower(concat_ws(' ', words, top_op, op, name)), '_', ''), '-', ''),
            '{"|".join(_KINDS.values())}') AS word,
        try_cast(elements * CASE WHEN regexp_matches(dtype, 'complex.?double|c128') THEN 16
            WHEN regexp_matches(dtype, 'double|long|64|complex.?float') THEN 8
            WHEN regexp_matches(dtype, 'half|16|short') THEN 2
            WHEN regexp_matches(dtype, 'char|byte|bool|pred|8') THEN 1
            WHEN regexp_matches(dtype, 'float|int|32') THEN 4 END AS BIGINT) AS size
    FROM calls LEFT JOIN ({{}}) d USING (event_id)) d USING (event_id)
ORDER BY event_id)"""


def describe(stage: Stage, dialect: Dialect, labels: Dictionary, writer: Writer) -> Iterator[Batch]:
    """The rows of `communication`, once `events` and `device_events` have been written."""
    hosted = labels.test("activity", "communication")
    if not (hosted.any() or labels.test("communication").any()):
        return
    names = [labels.table["name"][label].as_py() for label in hosted.nonzero()[0].tolist()]
    files = {n: read_parquet([writer.folder / f"{n}.parquet"]) for n in ("events", "device_events")}
    stage.db.execute(_VIEWS.format(hosted=literal(names), **files))
    described = conform(stage.db, dialect.collectives(stage), COLLECTIVES)
    yield from staged(stage.db, _SELECT.format(described))
