"""Damage stays in the event that it is in, and the warning says what and where."""

import json
from unittest import mock

import pytest
from ingest.chrome.chrome_cases import document, event, line, read, slice_of

from dltoolkit.common.errors import ForeignFileError, TraceError
from dltoolkit.ingest.chrome import scan

EVENTS = [event(number) for number in range(40)]
SLICES = [slice_of(record) for record in EVENTS]
RANK = b'"distributedInfo": {"rank": 3}, '
BASE = b', "baseTimeNanoseconds": 1700000000000000000'


def named(name):
    return line(event(99, name="?")).replace(b"?", name)


def with_args(args):
    return line(event(99, args="?")).replace(b'"?"', args)


def among(text):
    return document([*EVENTS[:20], text, *EVENTS[20:]])


@pytest.mark.parametrize(
    ("written", "meant", "kind"),
    [
        (b'f("a", "b")', 'f("a", "b")', "unescaped quotes"),
        (b'{"name": "x"}', '{"name": "x"}', "unescaped quotes"),
        (b'5" disk', '5" disk', "unescaped quotes"),
        (b'a", b', 'a", b', "unescaped quotes"),
        (b'[{"a": "x"}, {"b": 1}]', '[{"a": "x"}, {"b": 1}]', "unescaped quotes"),
        (rb"C:\temp\new\Model.py", r"C:\temp\new\Model.py", "unescaped backslashes"),
        (rb"\\host\users\a", r"\\host\users\a", "unescaped backslashes"),
        (b"C:\\temp\\", "C:\\temp\\", "unescaped backslashes"),
        (b'a\x00\n\\"b\\"', 'a\0\n"b"', "control characters"),
        (b"caf\xc3\xa9 \xff", "café \ufffd", "not UTF-8"),
        (rb"\udc80 \ud83d\ude00", "\ufffd 😀", "not UTF-8"),
    ],
)
def test_a_bad_name_is_repaired(written, meant, kind):
    data = among(named(written))
    found = read(data, part_bytes=1000)
    assert found.slices == [*SLICES[:20], (meant, 990_000, 5000), *SLICES[20:]]
    [warning] = found.warnings
    assert kind in warning
    offset = data.index(named(written)) + named(b"?").index(b'"?')
    if b"\xff" in written:
        offset = data.index(b"\xff")
    assert f": 1 (the first at byte {offset:,})" in warning


@pytest.mark.parametrize(
    ("written", "meant", "told"),
    [
        (b'{"a": inf, "b": [-nan, NaN]}', {"a": None, "b": [None, None]}, "null: 3 "),
        (b'{"a": N/A, "b": , "c": "N/A"}', {"a": None, "b": None, "c": "N/A"}, "null: 2 "),
        (rb'{"a": "C:\x", "b": "D:\y"}', {"a": r"C:\x", "b": r"D:\y"}, "literally: 2 "),
        (b'{"a": "say "hi"", "b": -nan(ind)}', {"a": 'say "hi"', "b": None}, "quotes: 1 "),
    ],
)
def test_bad_arguments_are_repaired(written, meant, told):
    found = read(among(with_args(written)), part_bytes=1000)
    assert found.args[19:22] == [{"n": 19}, meant, {"n": 20}]
    assert told in found.warnings[0]


def test_text_that_only_looks_like_a_fault_is_left_alone():
    args = {"a": "[inf, nan]", "b": 'C:\\new "x"\n', "c": [{"ph": "X"}, {"ph": "X"}] * 50}
    found = read(among(event(99, args=args)), part_bytes=300, strict=True)
    assert found.args[20] == args
    assert len(found.slices) == 41


def test_windows_paths_that_parse_by_accident_are_read_literally_too():
    stack = with_args(rb'{"Call stack": "torch\nn\functional.py(2): relu"}')
    found = read(document([named(rb"torch\nn\functional.py(2): relu"), stack, named(rb"a\M.py")]))
    assert found.slices[0][0] == found.args[1]["Call stack"] == r"torch\nn\functional.py(2): relu"


@pytest.mark.parametrize(
    "text",
    [
        b'{"ph": "X", "name": "a", pid": 1, "ts": 1, "dur": 1}',
        b'{"ph": "X", "name": "a, "pid": 1, "cat": "b", "ts": 1, "dur": 1}',
        b'{"ph": "X", "name": "a", "ts": 1, "args": {"dims": [[1',
        b'{"ph": "X", "name": "a", "ts": 1, "args": {"a": ' + b"[" * 5000,
        b"\0" * 3000,
    ],
    ids=["key", "string", "torn", "deep", "zeros"],
)
def test_an_event_with_no_reading_costs_only_itself(text):
    data = among(text)
    found = read(data, part_bytes=1000)
    assert found.slices == SLICES
    [warning] = found.warnings
    assert f"out: 1 ({len(text) + 2:,} bytes, the first at byte {data.index(text):,})" in warning


def test_an_event_torn_inside_a_list_does_not_swallow_the_rest():
    torn = b'{"ph": "X", "args": {"dims": [' + line(EVENTS[1])
    assert read(document([EVENTS[0], torn, *EVENTS[2:]])).slices == SLICES


def test_losing_the_last_event_keeps_the_keys_after_it():
    found = read(document([*EVENTS, b'{"ph": "X", ts: 1}'], foot=BASE))
    assert (found.slices, found.header.base_ns) == (SLICES, 17 * 10**17)
    assert ["left out: 1 " in warning for warning in found.warnings] == [True]


@pytest.mark.parametrize("separator", [b"\n", b",,\n"])
def test_missing_and_doubled_commas(separator):
    found = read(b"[%s]" % separator.join(map(line, EVENTS)))
    assert found.slices == SLICES
    assert "commas: 39 " in found.warnings[0]


def test_a_fault_in_every_part_is_counted_exactly_and_few_events_are_looked_at():
    events = [named(b'a"b') if n % 1000 == 500 else event(n) for n in range(20_000)]
    with mock.patch.object(scan, "value_end", wraps=scan.value_end) as look:
        found = read(document(events), part_bytes=200_000)
    assert [name for name, *_ in found.slices] == [
        'a"b' if n % 1000 == 500 else f"op{n}" for n in range(20_000)
    ]
    assert "quotes: 20 " in found.warnings[0]
    assert look.call_count < 500


def test_backslashes_in_every_event_are_repaired_in_bulk():
    with mock.patch.object(scan, "mend", wraps=scan.mend) as mend:
        found = read(document([named(rb"a\net\M.py")] * 5000))
    assert {name for name, *_ in found.slices} == {r"a\net\M.py"}
    assert "literally: 5,000 " in found.warnings[0]
    assert mend.call_count < 50


def test_bare_words_in_every_event_are_repaired_in_bulk():
    written = b'{"GB/s (mean)": N/A, "text": ": inf, a\\": inf,", "per SM": inf}'
    with mock.patch.object(scan, "mend", wraps=scan.mend) as mend:
        found = read(document([with_args(written)] * 5000))
    assert found.args == [{"GB/s (mean)": None, "text": ': inf, a": inf,', "per SM": None}] * 5000
    assert "null: 10,000 " in found.warnings[0]
    assert mend.call_count < 50


def test_faults_in_the_other_keys_are_repaired():
    head = b'"deviceProperties": [{"id": 0, "name": "A\xff", "clock": inf}], ' + RANK
    found = read(document(EVENTS, head, rb', "traceName": "C:\runs\a "b".json"' + BASE + b","))
    assert (found.slices, found.header.rank, found.header.base_ns) == (SLICES, 3, 17 * 10**17)
    assert found.header.metadata["traceName"] == r'C:\runs\a "b".json'
    assert found.header.metadata["deviceProperties"] == [
        {"id": 0, "name": "A\ufffd", "clock": None}
    ]
    assert len(found.warnings) == 1


def test_an_unreadable_key_costs_only_itself():
    found = read(document(EVENTS, b'"host": a b c, ' + RANK, b', "log": [x y]' + BASE))
    assert (found.slices, found.header.rank, found.header.base_ns) == (SLICES, 3, 17 * 10**17)
    assert found.warnings == [
        "Top-level keys that could not be read: 2 (`host`, `log`; the first at byte 1)."
    ]


def test_a_number_that_is_cut_short_is_not_believed():
    found = read(document(EVENTS, RANK, BASE)[:-5])
    assert (found.slices, found.header.rank, found.header.base_ns) == (SLICES, 3, None)
    assert "No event is lost" in found.warnings[0]


def test_a_file_cut_in_its_header_is_damaged_rather_than_foreign():
    with pytest.raises(TraceError, match="cut off at byte 25, before its first event") as refusal:
        read(document(EVENTS, RANK)[:25])
    assert not isinstance(refusal.value, ForeignFileError)


OTHER = document([event(n, pid=2, name="other") for n in range(60)], RANK, BASE)
OWN = document(EVENTS, RANK, BASE)


@pytest.mark.parametrize(
    "data",
    [
        OWN + OTHER,
        OWN + OTHER[len(OWN) :],
        OWN[:1000] + OTHER[:1000] + OWN[1000:] + OTHER[1000:],
        OTHER[:1003] + OWN[1003:2050] + OTHER[2050:],
        json.dumps(EVENTS).encode() * 2,
    ],
    ids=["appended", "overwritten", "alternating", "patched", "bare"],
)
def test_two_writers_are_never_one_clean_rank(data):
    assert "several processes" in " ".join(read(data, part_bytes=1000).warnings).lower()
    with pytest.raises(TraceError, match="--strict"):
        read(data, strict=True)


def test_fields_of_the_wrong_type_spoil_only_their_event():
    odd = [event(50, ts="soon"), event(51, ts={}), event(52, dur=[]), event(53, name=7, args=3)]
    twice = line(event(54))[:-1] + b', "ts": 1}'
    found = read(document([*EVENTS, *odd, b"17", b'"text"', twice, *EVENTS]), part_bytes=2000)
    kept = [("op52", 520_000, None), ("7", 530_000, 5000), ("op54", 540_000, 5000)]
    assert found.slices == SLICES + kept + SLICES
    assert [warning.partition(".")[0] for warning in found.warnings] == [
        "Items among the events that are not objects: 2",
        "Events that repeat a key: 1",
        "Records without a usable time: 2 (2 of phase 'X')",
    ]


@pytest.mark.parametrize(
    "value",
    [
        {"lr": 0.1, "nested": {"traceEvents": [event(1)]}},
        [{"name": "cat", "id": 3}],
        [{"name": "cat", "id": number} for number in range(100_000)],
    ],
    ids=["settings", "labels", "many labels"],
)
def test_other_json_is_foreign(value):
    with pytest.raises(ForeignFileError, match="not a trace"):
        read(json.dumps(value).encode())
