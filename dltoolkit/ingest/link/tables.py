"""The results of linking as the batches of each stored table."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import (
    BATCH_ROWS,
    NONE,
    Ints,
    coded,
    from_arrow,
    nullable,
    stream,
    strings,
    take,
    to_arrow,
)
from dltoolkit.db.database import Connection, load_table
from dltoolkit.ingest.link.attribution import PHASES, Owners
from dltoolkit.ingest.link.costs import Costs
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.host import ACTIVITIES, Spans
from dltoolkit.ingest.link.launches import BLOCKING, Launches
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.part import Part
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.link.steps import Steps
from dltoolkit.ingest.link.threads import ROLES

Batch = dict[str, pa.Array]
_SPANS_PER_RANK = 1 << 40
_CALL_KINDS = ("other", "launch", "copy", "sync", "alloc")


def staged(db: Connection, table: str) -> Iterator[Batch]:
    for batch in stream(db, f"FROM {table}"):
        yield dict(zip(batch.schema.names, batch.columns, strict=True))


def events(db: Connection, links: Callable[[Ints], Mapping[str, pa.Array]]) -> Iterator[Batch]:
    for batch in staged(db, "(SELECT event_id, category, args FROM raw_slices)"):
        yield {**batch, **links(from_arrow(batch["event_id"]))}


def event_links(s: Slices, rows: Ints, parent_id: Ints, self_ns: Ints) -> Batch:
    links = {"parent_id": nullable(parent_id), "self_ns": nullable(self_ns)}
    return _event(s, rows) | _labels(s, rows, "kind") | links


def ops(part: Part, owners: Owners, launches: Launches) -> Iterator[Batch]:
    s, tree = part.slices, part.tree
    device_ns = np.zeros(len(s) + 1, np.int64)
    np.add.at(device_ns, take(tree.op, launches.launch), s.dur_ns[launches.work])
    costs = Costs(s, tree)
    for rows in _batches(np.flatnonzero(s.have("kind", "op") & part.own)):
        yield (
            _event(s, rows)
            | costs.columns(rows)
            | _attribution(s, owners, rows)
            | {
                "self_ns": nullable(tree.self_ns[rows]),
                "top_level": to_arrow(tree.top_level[rows]),
                "device_ns": to_arrow(device_ns[rows], np.full(len(rows), launches.known)),
                "input_dims": s.shapes.column("input_dims", s.shape[rows]),
                "input_types": s.shapes.column("input_types", s.shape[rows]),
                "forward_id": _ids(s, owners.forward[rows]),
            }
        )


def runtime_calls(part: Part, owners: Owners, launches: Launches) -> Iterator[Batch]:
    s, tree = part.slices, part.tree
    started = np.bincount(launches.launch[launches.launch != NONE], minlength=len(s))
    kind = np.zeros(len(s.labels), np.int32)
    for code, name in enumerate(_CALL_KINDS):
        kind[s.labels.test("call", name, f"blocking_{name}")] = code
    for rows in _batches(np.flatnonzero(s.have("kind", "runtime") & part.own)):
        yield (
            _event(s, rows)
            | _operator(s, tree, rows)
            | _attribution(s, owners, rows)
            | {
                "kind": _words(kind[s.label[rows]], _CALL_KINDS),
                "blocking": _words(launches.blocking[rows], BLOCKING),
                "device_events": to_arrow(started[rows]),
            }
        )


def device_events(part: Part, owners: Owners, launches: Launches) -> Iterator[Batch]:
    s, tree = part.slices, part.tree
    for chosen in _batches(np.flatnonzero(part.own[launches.work])):
        rows, launch = launches.work[chosen], launches.launch[chosen]
        label = s.label[rows]

        def own(column: str, rows: Ints = rows, label: Ints = label, call: Ints = launch) -> Ints:
            return np.where(s.labels.test(column)[label], rows, call)

        operator = _operator(s, tree, launch)
        if (named := s.labels.test("op")[label]).any():  # The event names its operator itself.
            for name in ("op", "top_op"):
                choices = s.labels.column("op", label), operator[name]
                operator[name] = _choose(named, *choices)
        # Where other events have launches, one without was queued before the recording began:
        # it belongs to no recorded step.
        yield (
            _event(s, rows)
            | operator
            | _attribution(s, owners, own("source_file"))
            | {
                **_labels(s, rows, "kind", "device", "stream", "direction", "pageable"),
                "step": nullable(take(owners.step, launch if launches.known else rows)),
                "phase": _words(take(owners.phase, own("phase")), PHASES),
                "module": _labels(s, take(owners.module, own("module")), "module")["module"],
                "communication": to_arrow(s.labels.test("communication")[label]),
                "bytes": nullable(s.bytes[rows]),
                "blocks": s.shapes.column("blocks", s.shape[rows]),
                "launch_id": _ids(s, launch),
                "launch_ns": to_arrow(take(s.start_ns, launch), launch != NONE),
                "launch_dur_ns": nullable(take(s.dur_ns, launch)),
            }
        )


def host_spans(
    part: Part, owners: Owners, ranks: list[Spans], next_ids: dict[int, int]
) -> Iterator[Batch]:
    """`next_ids` keeps each rank's count from one part to the next."""
    s, tree = part.slices, part.tree
    for spans in ranks:
        first_id = next_ids.setdefault(spans.rank, len(next_ids) * _SPANS_PER_RANK)
        next_ids[spans.rank] += len(spans.event)
        for chosen in _batches(np.arange(len(spans.event))):
            rows = spans.event[chosen]
            yield (
                _attribution(s, owners, rows)
                | _labels(s, rows, "name")
                | {
                    "rank": nullable(np.full(len(rows), spans.rank, np.int32)),
                    "span_id": to_arrow(chosen + first_id),
                    "start_ns": to_arrow(spans.start_ns[chosen]),
                    "dur_ns": to_arrow(spans.dur_ns[chosen]),
                    "activity": _words(spans.activity[chosen], ACTIVITIES),
                    "event_id": _ids(s, rows),
                    "event_dur_ns": nullable(take(s.dur_ns, rows)),
                    "event_calls": nullable(take(tree.calls, rows)),
                    "top_op": _labels(s, take(tree.top_op, rows), "name")["name"],
                    "step": nullable(spans.step[chosen]),
                }
            )


def flows(from_id: Ints, to_id: Ints, record: Ints, categories: Dictionary) -> Iterator[Batch]:
    for chosen in _batches(np.arange(len(record))):
        yield {
            "from_id": to_arrow(from_id[chosen]),
            "to_id": to_arrow(to_id[chosen]),
            "category": categories.column("category", record[chosen]),
        }


def steps(by_rank: Steps) -> Iterator[Batch]:
    for rank, found in sorted(by_rank.items()):
        count = len(found.number)
        yield {
            "rank": nullable(np.full(count, rank, np.int32)),
            "step": to_arrow(found.number),
            "start_ns": to_arrow(found.start_ns),
            "dur_ns": to_arrow(found.end_ns - found.start_ns),
            "origin": _words(np.zeros(count, np.int32), (found.origin,)),
        }


def threads(db: Connection, known: Dictionary, roles: Ints) -> Iterator[Batch]:
    tracks = known.table.append_column("role", _words(roles, ROLES).dictionary_decode())
    load_table(db, "tracks", tracks)
    return staged(db, "tracks LEFT JOIN raw_threads USING (pid, tid) ORDER BY pid, tid")


def _batches(rows: Ints) -> list[Ints]:
    return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]


def _ids(s: Slices, rows: Ints) -> pa.Array:
    return nullable(take(s.event_id, rows))


def _words(codes: Ints, words: tuple[str, ...]) -> pa.Array:
    return coded(codes, strings(list(words)))


def _labels(s: Slices, rows: Ints, *columns: str) -> Batch:
    label = take(s.label, rows)
    return {column: s.labels.column(column, label) for column in columns}


def _choose(first: np.typing.NDArray[np.bool_], this: pa.Array, that: pa.Array) -> pa.Array:
    both = pa.concat_arrays([this.dictionary_decode(), that.dictionary_decode()])
    return both.take(to_arrow(np.arange(len(first)) + np.where(first, 0, len(first))))


def _event(s: Slices, rows: Ints) -> Batch:
    track = s.track[rows]
    return {
        **{column: s.tracks.column(column, track) for column in ("rank", "pid", "tid")},
        **_labels(s, rows, "name"),
        "event_id": to_arrow(s.event_id[rows]),
        "start_ns": to_arrow(s.start_ns[rows]),
        "dur_ns": nullable(s.dur_ns[rows]),
    }


def _operator(s: Slices, tree: Tree, rows: Ints) -> Batch:
    op = take(tree.op, rows)
    return {
        "op": _labels(s, op, "name")["name"],
        "op_id": _ids(s, op),
        "top_op": _labels(s, take(tree.top_op, rows), "name")["name"],
    }


def _attribution(s: Slices, owners: Owners, rows: Ints) -> Batch:
    return {
        "step": nullable(take(owners.step, rows)),
        "phase": _words(take(owners.phase, rows), PHASES),
        **_labels(s, take(owners.module, rows), "module"),
        **_labels(s, take(owners.source, rows), "source_file", "source_line", "source_exact"),
        **_labels(s, take(owners.function, rows), "source_function"),
    }
