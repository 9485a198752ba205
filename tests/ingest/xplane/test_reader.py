"""Constructed files: what is written is what the tables hold."""

import gzip
import json
import random

import pytest
from ingest.xplane.xspace import (
    Event,
    Line,
    Reference,
    Unsigned,
    event,
    host,
    number,
    plane,
    sized,
    space,
)

import dltoolkit
from dltoolkit.common.errors import TraceError
from dltoolkit.ingest import xplane
from dltoolkit.ingest.xplane import arguments, layout

WORK = Line("python", [event("PjitFunction(f)", 1, 5)])


def test_every_type_of_stat_reaches_the_arguments(read):
    stats = [
        ("signed", -3),
        ("unsigned", Unsigned(2**64 - 1)),
        ("zero", 0),
        ("double", 0.1),
        ("infinite", float("inf")),
        ('odd "key"', "tab\t é \\"),
        ("reference", Reference("kept once")),
        ("blob", b"\x00\xff"),
        ("unset", None),
        ("twice", 1),
        ("twice", 2),
        ("both", "own"),
    ]
    shared = {"flops": 7, "both": "shared"}
    events = [Event("%a = f32[] add()", 0, 1000, stats, shared, "a"), Event(b"bad\xff", 0, 0)]
    first, second = (
        read(space(host(Line("t", events)))).sql("FROM events ORDER BY event_id").rows(named=True)
    )
    assert first["name"] == "a"
    assert json.loads(first["args"], object_pairs_hook=sorted) == sorted(
        {
            "long_name": "%a = f32[] add()",
            "flops": 7,
            "both": "own",
            "signed": -3,
            "unsigned": 2**64 - 1,
            "zero": 0,
            "double": 0.1,
            "infinite": None,
            'odd "key"': "tab\t é \\",
            "reference": "kept once",
            "blob": "AP8=",
            "twice": 2,
        }.items()
    )
    assert (second["name"], second["args"]) == ("bad\ufffd", None)


def test_starts_and_ends_round_to_the_nearest_nanosecond(read):
    events = [Event("a", 1_499, 1_001), Event("b", 2_500, 999), Event("c", -1_501, 1)]
    run = read(space(host(Line("t", events, timestamp_ns=100))))
    found = run.sql("SELECT start_ns, dur_ns FROM events ORDER BY name").rows()
    assert found == [(101, 2), (103, 0), (98, 1)]


def test_lines_on_the_wall_clock_get_no_second_base(read):
    late = Line("t", [event("a", 0, 1)], timestamp_ns=10**18 + 5)
    run = read(space(host(late), start_ns=10**18))
    assert run.sql("SELECT base_ns + start_ns FROM traces").item() == 10**18 + 5


def test_chunks_and_parts_lose_nothing(read, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(arguments, "PART_BYTES", 900)
    rng = random.Random(0)
    decoy = sized(4, number(1, 1) + number(2, 5)) * 9  # Reads as nine events.
    written = [
        (line, f"e{rng.randrange(9)}", start, {f"k{k}": rng.getrandbits(63) for k in range(k)})
        for line, count in enumerate((700, 3, 0, 2, 400), 1)
        for start, k in enumerate(rng.choices(range(12), k=count))
    ]
    for *_, stats in written[::3]:
        stats["decoy"] = decoy.decode()
    lines = [
        Line(
            f"t{n}", [event(name, at, 1, **stats) for line, name, at, stats in written if line == n]
        )
        for n in range(1, 6)
    ]
    run = read(gzip.compress(space(host(*lines))), strict=True)
    found = run.sql("SELECT tid, name, start_ns // 1000, args FROM events ORDER BY event_id")
    assert [(*row[:3], json.loads(row[3] or "{}")) for row in found.rows()] == written


def test_what_describes_the_run(read):
    programs = [
        Event("jit_f(12190760917235803885)", 0, 0, shared={"Hlo Proto": b"\x0a\x00\xfe"}),
        Event("SYMBOL_MAP:1", 0, 0, shared={"symbol_type": "SYMBOL_MAP"}),
    ]
    samples = [
        event("power_mw", 2, 0, power_mw=250.5),
        event("clocks", 3, 0, sm=1400, memory=877, unit="MHz"),
        event("stalls", 4, 0, counter_value=9, performance_counter_id=77),
    ]
    data = space(
        plane("/host:metadata", stats={"jax_version": "0.8.0"}, unused=programs),
        plane("/device:GPU:3", [Line("_counters_", samples)], {"gpu_device_name": "H", "cores": 4}),
        host(WORK, process_id=4242),
        start_ns=123_456_789_000,
    )
    run = read(data + sized(3, "Dropped 5 events."))
    assert run.sql("SELECT program_id, name, proto FROM hlo_modules").rows() == [
        (12190760917235803885, "jit_f", b"\x0a\x00\xfe")
    ]
    assert run.sql("SELECT device, name, properties ->> 'cores' FROM devices").rows() == [
        (3, "H", "4")
    ]
    assert run.sql("SELECT name, ts_ns, value FROM counters ORDER BY ALL").rows() == [
        ("clocks memory", 3000, 877),
        ("clocks sm", 3000, 1400),
        ("power_mw", 2000, 250.5),
        ("stalls", 4000, 9),
    ]
    assert run.sql("SELECT pid, name FROM events").rows() == [(4242, "PjitFunction(f)")]
    trace = run.sql("FROM traces").row(0, named=True)
    metadata = json.loads(trace["metadata"])
    assert (trace["format"], trace["producer"]) == ("xplane", "xla")
    assert trace["base_ns"] == 123_456_789_000
    assert metadata["hostnames"] == ["node"]
    assert metadata["planes"]["/host:metadata"] == {"jax_version": "0.8.0"}
    assert trace["warnings"] == ["The profiler reported: Dropped 5 events."]


def write_hosts(root, files):
    for name, data in files.items():
        path = root / "plugins/profile" / f"{name}.xplane.pb"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def test_the_hosts_of_a_profile_are_one_run_whatever_their_clocks(tmp_path):
    write_hosts(
        tmp_path,
        {
            "noon/a": space(host(WORK, process_id=1), hostname="a", start_ns=10**18),
            "noon/b": space(host(WORK, process_id=2), hostname="b", start_ns=10**18 + 10**9),
        },
    )
    with dltoolkit.open(tmp_path) as run:
        assert run.sql("SELECT count(*), count(DISTINCT run_id) FROM traces").row(0) == (2, 1)


def test_profiles_of_two_processes_at_two_times_are_two_runs(tmp_path):
    write_hosts(
        tmp_path,
        {
            "noon/a": space(host(WORK, process_id=1), start_ns=10**18),
            "night/a": space(host(WORK, process_id=2), start_ns=10**18 + 10**13),
        },
    )
    with pytest.raises(TraceError, match="2 unrelated runs"):
        dltoolkit.open(tmp_path)


def test_a_stated_process_index_is_the_rank(read):
    job = plane("/host:metadata", stats={"process_index": "2", "process_count": "4"})
    run = read(space(job, host(WORK)))
    assert run.sql("SELECT rank, world_size FROM traces").rows() == [(2, 4)]


@pytest.mark.parametrize(
    "head",
    [
        sized(1, number(8, 1000) + sized(11, sized(23, "slice"))),  # A Perfetto track event.
        sized(1, sized(2, sized(1, number(1, 42)))),  # A Perfetto process tree, also field 2.
        b'\n{"traceEvents": []}',
    ],
)
def test_other_formats_are_not_claimed(head):
    assert not xplane.recognizes(head)
