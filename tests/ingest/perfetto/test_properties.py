"""However a trace is laid out, cut or spoiled, its totals are right or the loss is reported."""

import gzip
import itertools
import zlib
from collections import Counter

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from perfetto_support import contents, field, varint

from dltoolkit.common.errors import TraceError
from dltoolkit.db import arrays
from dltoolkit.ingest.perfetto import assemble, framing
from dltoolkit.ingest.perfetto.wire import Buffer

BEGIN, END = TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END


def _edges(random):
    """In time order: (time, track, the name of a BEGIN or None, the slice that it belongs to)."""
    edges, time = [], 1000
    for track in (1, 2):
        stack = []
        for number in range(random.randint(3, 12)):
            time += random.randint(1, 500)
            stack.append(len(edges))
            edges.append([time, track, f"n{number % 4}", len(edges)])
            while stack and random.random() < 0.5:
                time += random.randint(1, 500)
                edges.append([time, track, None, stack.pop()])
    return edges


def _slices(edges):
    ends = {owner: time for time, _, name, owner in edges if name is None}
    return Counter(
        (name, time, ends[owner] - time if owner in ends else -1)
        for time, _, name, owner in edges
        if name
    )


def _packets(edges, random):
    """One framed piece for each edge, on two sequences that intern, reset and count in deltas."""
    states, pieces = {}, []
    for time, track, name, _ in edges:
        trace, sequence = Trace(), random.randint(1, 2)
        if sequence not in states or random.random() < 0.15:
            states[sequence] = {"names": {}, "time": time - 7, "track": track}
            reset = trace.packet.add(trusted_packet_sequence_id=sequence, sequence_flags=1)
            reset.trace_packet_defaults.timestamp_clock_id = 64
            reset.trace_packet_defaults.track_event_defaults.track_uuid = track
            reset.clock_snapshot.clocks.add(clock_id=6, timestamp=time - 7)
            reset.clock_snapshot.clocks.add(clock_id=64, timestamp=3, is_incremental=True)
        state = states[sequence]
        packet = trace.packet.add(trusted_packet_sequence_id=sequence, sequence_flags=2)
        if time >= state["time"] and random.random() < 0.7:
            packet.timestamp, state["time"] = time - state["time"], time
        else:
            packet.timestamp, packet.timestamp_clock_id = time, 6
        event = packet.track_event
        event.type = BEGIN if name else END
        if track != state["track"]:
            event.track_uuid = track
        if name and random.random() < 0.3:
            event.name = name
        elif name:
            if name not in state["names"]:
                state["names"][name] = len(state["names"]) + 1
                packet.interned_data.event_names.add(iid=state["names"][name], name=name)
            event.name_iid = state["names"][name]
        pieces.append(trace.SerializeToString())
    return pieces


WRAPPERS = [
    lambda data: data,
    lambda data: field(1, field(50, zlib.compress(data))),
    lambda data: field(1, field(133, zstandard.compress(data))),
]


@settings(max_examples=15)
@given(random=st.randoms(use_true_random=True))
def test_any_layout_gives_the_same_slices(opened, random):
    edges = _edges(random)
    expected = _slices(edges)
    if random.random() < 0.5:
        random.shuffle(edges)
    pieces = _packets(edges, random)
    runs = [b"".join(pieces[first : first + 5]) for first in range(0, len(pieces), 5)]
    data = b"".join(random.choice(WRAPPERS)(run) for run in runs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "BATCH_BYTES", random.choice([30, 200, 1 << 20]))
        patch.setattr(arrays, "BATCH_ROWS", random.choice([3, 1000]))
        patch.setattr(assemble, "PART_PACKETS", random.choice([20, 1000]))
        run = opened(random.choice([bytes, gzip.compress])(data), strict=True)
    assert contents(run)["slices"] == expected


@settings(max_examples=20)
@given(random=st.randoms(use_true_random=True))
def test_a_cut_keeps_every_whole_packet_and_is_reported(opened, random):
    edges = _edges(random)
    pieces = _packets(edges, random)
    data = b"".join(pieces)
    cut = random.randrange(1, len(data))
    whole = sum(end <= cut for end in itertools.accumulate(map(len, pieces)))
    if not whole:
        with pytest.raises(TraceError):
            opened(data[:cut])
        return
    run = opened(data[:cut])
    assert contents(run)["slices"] == _slices(edges[:whole])
    sizes = [len(field(1, packet.SerializeToString())) for packet in Trace.FromString(data).packet]
    assert ("cut off" in " ".join(run.warnings)) == (cut not in itertools.accumulate(sizes))


@settings(max_examples=25)
@given(random=st.randoms(use_true_random=True))
def test_spoiled_bytes_never_give_a_traceback(corpus, opened, random):
    path = random.choice(sorted(corpus.glob("perfetto_conformance/proto/*")))
    data = bytearray(path.read_bytes())
    for _ in range(random.randint(1, 4)):
        data[random.randrange(len(data))] = random.randrange(256)
    try:
        run = opened(bytes(data))
    except TraceError as error:
        assert ".pftrace: " in str(error)
    else:
        assert run.sql("SELECT count(*) FROM events WHERE dur_ns < 0").item() == 0


@given(st.lists(st.integers(0, 64).flatmap(lambda bits: st.integers(0, 2**bits - 1)), min_size=1))
def test_varints(numbers):
    encoded = list(map(varint, numbers))
    edges = np.cumsum([0, *map(len, encoded)])
    values, after = Buffer(b"".join(encoded)).varints(edges[:-1])
    assert values.view(np.uint64).tolist() == numbers
    assert after.tolist() == edges[1:].tolist()
