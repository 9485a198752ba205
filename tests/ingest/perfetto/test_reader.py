"""Parts of the format that the conformance set does not check, on traces built here."""

import json
import struct
import zlib

import pytest
from perfetto_support import contents, encode, field, varint

from dltoolkit.ingest.perfetto import framing, recognizes

THREAD = 'track_descriptor { uuid: 1 thread { pid: 5 tid: 6 thread_name: "main" } }'


def event(ts, text, type_="INSTANT", extra="", track=1):
    body = f"type: TYPE_{type_} track_uuid: {track} {text}"
    return f"timestamp: {ts} trusted_packet_sequence_id: 1 {extra} track_event {{ {body} }}"


def args_of(run):
    return [json.loads(a or "null") for a in run.sql("SELECT args FROM events ORDER BY 1")["args"]]


def test_every_kind_of_annotation(opened):
    values = {
        "int_value: -3": -3,
        "uint_value: 18446744073709551615": 2**64 - 1,
        "double_value: 0.1": 0.1,
        "double_value: nan": None,
        "bool_value: true": True,
        "pointer_value: 255": "0xff",
        r'string_value: "a\"b\n\303\251"': 'a"b\né',
        "string_value_iid: 4": "interned",
        "": None,
        'legacy_json_value: "[1, {}]"': [1, {}],
        'legacy_json_value: "[1,"': "[1,",
        "array_values { array_values { int_value: 1 } } array_values { bool_value: false }": [
            [1],
            False,
        ],
        "dict_entries { name_iid: 2 array_values { double_value: 2 } }": {"key": [2.0]},
        'nested_value { nested_type: DICT dict_keys: "k" dict_values { int_value: 7 } }': {"k": 7},
    }
    interned = """interned_data { debug_annotation_names { iid: 2 name: "key" }
        debug_annotation_string_values { iid: 4 str: "interned" } }"""
    text = " ".join(f'debug_annotations {{ name: "{n}" {v} }}' for n, v in enumerate(values))
    run = opened(encode(event(1, text, extra=interned)))
    assert args_of(run) == [{str(n): value for n, value in enumerate(values.values())}]


def test_an_end_adds_arguments_and_categories_are_joined(opened):
    note = 'debug_annotations {{ name: "{}" int_value: {} }}'.format
    begin = f'categories: "x" categories: "y" {note("a", 1)} {note("b", 1)}'
    run = opened(encode(event(1, begin, "SLICE_BEGIN"), event(3, note("b", 2), "SLICE_END")))
    assert args_of(run) == [{"a": 1, "b": 2}]
    assert run.sql("SELECT category FROM events").item() == "x,y"


def test_typed_arguments_have_their_interned_values(opened):
    interned = """interned_data { source_locations { iid: 3 file_name: "a.cc" line_number: 9 }
        log_message_body { iid: 1 body: "hello" } function_names { iid: 1 str: "main" }
        frames { iid: 2 function_name_id: 1 } callstacks { iid: 5 frame_ids: 2 } }"""
    text = "log_message { source_location_iid: 3 body_iid: 1 } callstack_iid: 5 correlation_id: 8"
    assert args_of(opened(encode(event(1, text, extra=interned)))) == [
        {
            "log_message": {
                "body": "hello",
                "source_location": {"file_name": "a.cc", "line_number": 9},
            },
            "callstack": {"frames": [{"function_name": "main"}]},
            "correlation_id": 8,
        }
    ]


def test_text_that_is_not_utf8_is_replaced(opened):
    interned = 'interned_data { event_names { iid: 1 name: "in@" } }'
    data = encode(event(1, 'name: "out@"'), event(2, "name_iid: 1", extra=interned))
    run = opened(data.replace(b"out@", b"out\xff").replace(b"in@", b"in\xff"))
    assert contents(run)["slices"] == {("out\ufffd", 1, 0): 1, ("in\ufffd", 2, 0): 1}


def test_packed_fields_and_padded_lengths(opened):
    def packet(ts):
        body = b"\x48\x03" + field(23, b"%d" % ts) + field(47, struct.pack("<2Q", 7, 2**63))
        padded = bytes([len(body) | 0x80, 0x80, 0x80, 0])  # As Perfetto's SDK writes lengths.
        return field(1, b"\x40" + varint(ts) + b"\x5a" + padded + body)

    assert contents(opened(packet(1) + packet(2)))["flows"] == {("1", 1, "2", 2): 2}


def test_tracks_inherit_and_siblings_merge(opened):
    run = opened(
        encode(
            *(event(n, f'name: "e{n}"', track=n) for n in (1, 3, 4, 5, 6)),
            THREAD,
            'track_descriptor { uuid: 2 process { pid: 5 process_name: "python" } }',
            'track_descriptor { uuid: 3 parent_uuid: 2 name: "stream 7" }',
            'track_descriptor { uuid: 4 parent_uuid: 2 name: "stream 7" }',
            'track_descriptor { uuid: 5 parent_uuid: 1 name: "thread 6" }',
            "track_descriptor { uuid: 6 parent_uuid: 6 }",
        )
    )
    assert run.sql(
        """SELECT pid, greatest(tid, -1), process_name, thread_name
        FROM events JOIN threads USING (pid, tid) ORDER BY name"""
    ).rows() == [
        (5, 6, "python", "main"),
        (5, 7, "python", "stream 7"),
        (5, 7, "python", "stream 7"),
        (5, -1, "python", "thread 6"),
        (0, -1, None, None),
    ]


def test_clocks_connect_through_others_and_late_snapshots(opened, monkeypatch):
    monkeypatch.setattr(framing, "BATCH_BYTES", 16)
    pair = "clock_snapshot {{ clocks {{ clock_id: {} timestamp: {} }} "
    pair += "clocks {{ clock_id: {} timestamp: {} }} }}"
    run = opened(
        encode(
            event(15, 'name: "a"', extra="timestamp_clock_id: 200"),
            pair.format(200, 10, 3, 100),
            pair.format(3, 50, 6, 1050),
            pair.format(1, 9000, 6, 2000),
        )
    )
    assert run.sql("SELECT e.start_ns, base_ns FROM events e, traces").row(0) == (1105, 7000)


def test_unrelated_clocks_are_reported(opened):
    run = opened(encode(event(1, ""), event(2, "", extra="timestamp_clock_id: 200")))
    assert "clock 200" in run.warnings[0]


def test_legacy_times_are_deltas_from_the_thread_descriptor(opened):
    def legacy(phase):
        return f"""trusted_packet_sequence_id: 1 track_event {{ name: "a" timestamp_delta_us: 2
            thread_time_delta_us: 1 legacy_event {{ phase: {ord(phase)} }} }}"""

    thread = """trusted_packet_sequence_id: 1 thread_descriptor { pid: 1 tid: 2
        reference_timestamp_us: 100 reference_thread_time_us: 10 }"""
    found = contents(opened(encode(thread, legacy("B"), legacy("E"))))
    assert found["slices"] == {("a", 102_000, 2000): 1}
    assert set(found["counters"]) == {
        ("thread_time", 102_000, 11_000),
        ("thread_time", 104_000, 12_000),
    }


def test_a_stray_end_closes_nothing(opened):
    edges = [(1, "SLICE_END"), (2, "SLICE_BEGIN"), (5, "SLICE_END"), (6, "SLICE_END")]
    run = opened(encode(*(event(ts, 'name: "a"', type_) for ts, type_ in edges)))
    assert contents(run)["slices"] == {("a", 2, 3): 1}
    assert run.warnings == ["Ends of slices whose beginning is not in the file: 2."]


def test_inline_gpu_descriptions(opened):
    run = opened(
        encode(
            """gpu_render_stage_event { specifications {
                hw_queue { name: "q" } stage { name: "a" } stage { name: "b" } }}""",
            """timestamp: 5 gpu_render_stage_event {
                event_id: 1 duration: 4 gpu_id: 2 hw_queue_id: 0 stage_id: 1 }""",
            """timestamp: 7 gpu_counter_event { counters { counter_id: 3 int_value: 9 }
                counter_descriptor { specs { counter_id: 3 name: "Power" } } }""",
        )
    )
    rows = run.sql("SELECT name, kind, pid, thread_name FROM events JOIN threads USING (pid, tid)")
    assert rows.rows() == [("b", "other", 2, "q")]
    assert contents(run)["counters"] == {("Power", 7, 9): 1}


def test_what_is_skipped_is_named(opened, monkeypatch):
    monkeypatch.setenv("PATH", "")
    data = encode(event(1, ""), "ftrace_events { cpu: 0 }", "ftrace_events { cpu: 1 }")
    (warning,) = opened(data + field(1, field(9999, b"")), strict=True).warnings
    assert "ftrace_events (2), packet field 9999 (1)" in warning
    assert "--trace-processor" in warning


@pytest.mark.parametrize(
    ("junk", "said"),
    [
        (b"\0" * 40, "not packets"),
        (b"\x0a\xff\xff\xff\x07", "not packets"),
        (field(1, b"\x5a\x7f"), "Malformed"),
        # Two events in one packet: instants, and an instant beside a GPU's stage.
        (field(1, b"\x40\x01" + field(11, b"\x48\x03") * 2), "Malformed"),
        (field(1, b"\x40\x01" + field(11, b"\x48\x03") + field(53, b"\x08\x01")), "Malformed"),
        (field(1, field(50, b"not zlib")), "cannot be opened"),
        (field(1, field(133, b"not zstd")), "cannot be opened"),
        (field(1, field(50, zlib.compress(bytes(2000)))), "cannot be opened"),
    ],
)
def test_damage_in_the_middle_costs_only_itself(opened, monkeypatch, junk, said):
    monkeypatch.setattr(framing, "MAX_PACKET_BYTES", 1000 if b"\x78" in junk else 1 << 28)
    packets = [encode(event(n, 'name: "e"')) for n in range(40)]
    run = opened(b"".join(packets[:20]) + junk + b"".join(packets[20:]))
    assert contents(run)["slices"] == {("e", n, 0): 1 for n in range(40)}
    assert said in run.warnings[0]


@pytest.mark.parametrize(
    "head",
    [
        b'\n{"traceEvents": []}',
        b"\n\n\n[\n" + b" " * 300,
        field(1, b"\x08\x02" + field(2, b"/device:GPU:0") + field(3, b"\x08\x01")) * 2,
        field(1, field(2, b"/host:CPU") + field(3, bytes(1 << 17)))[: 1 << 16],
    ],
)
def test_other_formats_are_not_claimed(head):
    assert not recognizes(head)


def test_real_xplanes_are_not_claimed(corpus):
    heads = [path.read_bytes()[: 1 << 16] for path in corpus.glob("traces/xplane/*.pb")]
    assert heads
    assert not any(map(recognizes, heads))


def test_a_first_packet_longer_than_the_head_is_recognized():
    name = "k" * (1 << 17)
    assert recognizes(encode(f'interned_data {{ event_names {{ name: "{name}" }} }}')[: 1 << 16])
