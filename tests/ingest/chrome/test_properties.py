"""A valid trace in any layout reads the same, and one cut at any byte keeps its whole events."""

import codecs
import gzip
import json
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from ingest.chrome.chrome_cases import event, read, slice_of

from dltoolkit.common.errors import TraceError

TEXT = st.lists(
    st.sampled_from(['},{"ph":"X"', '"', "\\", "]}", "{", "é😀", "\n", ":nan,", "a"]), max_size=4
).map("".join)
VALUES = st.recursive(
    st.integers(-9, 9) | TEXT | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=5,
)
LOOKALIKES = [{"ph": "X", "ts": 1}, {"ph": "X", "ts": 2}]
KEYS = {"distributedInfo": {"rank": 3}, "baseTimeNanoseconds": 17 * 10**17, "other": LOOKALIKES}
PART_BYTES = st.sampled_from([None, 250, 900])


@st.composite
def traces(draw, bare=False):
    """The text, its events, and the offset at which each event ends."""
    events = []
    for number in range(draw(st.integers(1, 10))):
        record = event(number, name=draw(TEXT), args={"a": draw(VALUES)}, unknown=draw(VALUES))
        events.append(dict(draw(st.permutations(list(record.items())))))
    space = draw(st.sampled_from(["", " ", "\n", "\r\n\t"]))
    layout = {
        "indent": draw(st.sampled_from([None, 0, 2])),
        "separators": (f"{space},", f"{space}:{space}"),
        "ensure_ascii": draw(st.booleans()),
    }
    keys = dict(draw(st.permutations([*KEYS.items(), ("traceEvents", ["?"])])))
    head, foot = json.dumps(["?"] if bare else keys, **layout).encode().split(b'"?"')
    data, ends = space.encode() + head, []
    for record in events:
        data += (f"{space},{space}".encode() if ends else b"") + json.dumps(
            record, **layout
        ).encode()
        ends.append(len(data))
    return data + foot, events, ends


def in_two(compress):
    return lambda data: compress(data[: len(data) // 2]) + compress(data[len(data) // 2 :])


ENCODINGS = [
    bytes,
    lambda data: codecs.BOM_UTF8 + data,
    lambda data: codecs.BOM_UTF16_LE + data.decode().encode("utf-16-le"),
    lambda data: codecs.BOM_UTF16_BE + data.decode().encode("utf-16-be"),
]
CONTAINERS = [bytes, gzip.compress, in_two(gzip.compress), in_two(zstandard.compress)]


@settings(max_examples=30)
@given(
    st.booleans().flatmap(traces),
    st.sampled_from(ENCODINGS),
    st.sampled_from(CONTAINERS),
    PART_BYTES,
)
def test_any_layout_reads_the_same(trace, encode, pack, part_bytes):
    data, events, _ = trace
    found = read(pack(encode(data)), part_bytes)
    assert found.slices == [slice_of(record) for record in events]
    assert found.args == [record["args"] for record in events]
    assert found.header.metadata == ({} if data.lstrip().startswith(b"[") else KEYS)
    assert found.warnings == []


def check_cut(cut, held, trace, part_bytes):
    """`cut` is a file that holds the first `held` bytes of the trace."""
    data, events, ends = trace
    whole = [slice_of(record) for record, end in zip(events, ends, strict=True) if end <= held]
    if not whole:
        try:
            assert read(cut, part_bytes).slices == []
        except TraceError:
            return None
    found = read(cut, part_bytes)
    assert found.slices == whole
    assert all(KEYS[key] == value for key, value in found.header.metadata.items())
    if b'"distributedInfo"' in data[: ends[0]] and whole:
        assert found.header.rank == 3
    return " ".join(found.warnings)


@settings(max_examples=45)
@given(traces(), st.randoms(use_true_random=True), PART_BYTES)
def test_a_cut_at_any_byte_keeps_whole_events_and_is_reported(trace, random, part_bytes):
    held = random.randrange(len(trace[0]))
    told = check_cut(trace[0][:held], held, trace, part_bytes)
    assert told is None or f"cut off at byte {held:,}," in told


@settings(max_examples=25)
@given(traces(bare=True), st.randoms(use_true_random=True), PART_BYTES)
def test_a_bare_array_may_end_between_events_but_not_inside_one(trace, random, part_bytes):
    data, _, ends = trace
    last = random.choice(ends)
    held = min(last + random.choice([0, 1, 4, 30]), len(data))
    told = check_cut(data[:held], held, trace, part_bytes)
    assert ("cut off" in told) == (b"{" in data[last:held])


@pytest.mark.parametrize(
    ("compress", "decoder"),
    [
        (gzip.compress, lambda: zlib.decompressobj(31)),
        (zstandard.compress, lambda: zstandard.ZstdDecompressor().decompressobj()),
    ],
    ids=["gzip", "zstd"],
)
@settings(max_examples=12)
@given(trace=traces(), random=st.randoms(use_true_random=True))
def test_a_cut_in_a_compressed_file_keeps_what_it_holds(compress, decoder, trace, random):
    first, second = compress(trace[0][: trace[2][0]]), compress(trace[0][trace[2][0] :])
    second = second[: random.randrange(1, len(second))]
    held = trace[2][0] + len(decoder().decompress(second))
    assert "stream is cut off" in check_cut(first + second, held, trace, None)
