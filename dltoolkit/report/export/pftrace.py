"""Write a run's events, flows and counters as one `.pftrace` file."""

import json
from collections.abc import Collection, Sequence
from typing import Any, BinaryIO

import msgspec
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import (
    BUILTIN_CLOCK_BOOTTIME,
    BUILTIN_CLOCK_REALTIME,
)

from dltoolkit.common.files import EXPORT_MARK
from dltoolkit.db.database import Row
from dltoolkit.report.export.mark import Mark
from dltoolkit.report.export.packets import Packets
from dltoolkit.report.export.selection import Selection
from dltoolkit.report.export.tracks import Tracks
from dltoolkit.report.masking import Masker, masked
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.schema.findings import FINDING_CATEGORY

MAX_DEVICES = 1024

_DEVICES = f"""SELECT device, min(name) AS name FROM devices
    WHERE device BETWEEN 0 AND {MAX_DEVICES} AND name IS NOT NULL GROUP BY device"""


def write_pftrace(
    catalog: Catalog,
    file: BinaryIO,
    steps: Collection[int] | None,
    marks: Sequence[Mark],
    shared: Masker = masked,
) -> None:
    """Write all ranks on wall time. With `steps`, write only those and the device work that they
    launched; a step that the run lacks is a `QueryError`, raised before anything is written."""
    selection = Selection(catalog, steps)
    traces = catalog.rows("SELECT trace_id, rank, world_size, base_ns FROM traces")
    threads = shared(catalog.rows("FROM threads"))
    ranks = {row["rank"] for row in threads or traces}
    base_ns = {trace["trace_id"]: trace["base_ns"] or 0 for trace in traces}
    shown = [
        (mark.start_ns + base_ns[mark.trace_id], max(mark.dur_ns, 0), mark)
        for mark in marks
        if selection.shows(mark.trace_id, mark.start_ns, mark.dur_ns)
    ]
    shift_ns = -min(0, selection.earliest_ns(), *(start_ns for start_ns, _, _ in shown))
    packets = Packets(file, shift_ns)
    _describe(packets, traces, ranks, shared(catalog.rows(_DEVICES)), shift_ns)

    tracks = Tracks(packets, threads)
    _write_slices(selection, tracks, shared, several_ranks=len(ranks) > 1)
    for trace_id, rank, pid, name, time_ns, value in selection.samples():
        packets.sample(tracks.counter(trace_id, rank, pid, shared(name)), time_ns, value)
    for start_ns, dur_ns, mark in sorted(shown, key=lambda one: (one[0], -one[1])):
        track = tracks.findings(mark.rank if len(ranks) > 1 else None).place(start_ns, dur_ns)
        packets.begin(track, start_ns, mark.name, FINDING_CATEGORY, mark.args, None, dur_ns == 0)
    tracks.finish()
    packets.flush()


def _describe(
    packets: Packets, traces: list[Row], ranks: set[int | None], devices: list[Row], shift_ns: int
) -> None:
    packets.add().trace_attributes.attribute.add(key=EXPORT_MARK, long_value=1)
    if all(trace["base_ns"] is not None for trace in traces):
        clocks = packets.add().clock_snapshot.clocks
        clocks.add(clock_id=BUILTIN_CLOCK_BOOTTIME, timestamp=shift_ns)
        clocks.add(clock_id=BUILTIN_CLOCK_REALTIME, timestamp=0)
    for name, values in (("rank", ranks), ("world_size", {t["world_size"] for t in traces})):
        if len(values) == 1 and None not in values:
            attributes = packets.add().trace_attributes.attribute
            attributes.add(key=f"dltoolkit.{name}", long_value=next(iter(values)))
    if names := {row["device"]: row["name"] for row in devices}:
        gpus = packets.add().gpu_info.gpus
        for device in range(max(names) + 1):
            gpus.add(name=names.get(device))


def _write_slices(
    selection: Selection, tracks: Tracks, shared: Masker, several_ranks: bool
) -> None:
    for row in selection.slices():
        trace_id, rank, pid, tid, start_ns, dur_ns, name, category = row[:8]
        text, suspect, flows, device, stream = row[8:]
        name, category = name and shared.text(name), category and shared.text(category)
        args = shared.arguments(_object(text), suspect)
        # Pids and tids may change, so the arguments say what those would have.
        if device is not None:
            args.setdefault("device", device)
        if stream is not None:
            args.setdefault("stream", stream)
        if several_ranks:
            args["rank"] = rank
        track = tracks.thread(trace_id, rank, pid, tid).place(start_ns, dur_ns)
        tracks.packets.begin(track, start_ns, name, category, args, flows, dur_ns == 0)


def _object(text: str | None) -> dict[str, Any]:
    if text is None:
        return {}
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:  # DuckDB's JSON has NaN and infinity too.
        try:
            value = json.loads(text)
        except ValueError:
            value = text
    return value if isinstance(value, dict) else {} if value is None else {"args": value}
