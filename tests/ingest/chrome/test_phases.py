"""Every phase of the format, from a few records to the stored tables."""

import json
import random
from decimal import Decimal

import pytest
from ingest.chrome.chrome_cases import document, event, line, read

import dltoolkit

FLOWS = """SELECT a.name, b.name AS effect FROM flows
    JOIN events a ON a.event_id = from_id JOIN events b ON b.event_id = to_id ORDER BY ALL"""


def mark(ph, ts, name=None, **fields):
    return {"ph": ph, "ts": ts, "pid": 1, "tid": 1} | ({"name": name} if name else {}) | fields


@pytest.fixture
def opened(tmp_path):
    def open_events(*events):
        (path := tmp_path / "trace.json").write_bytes(document(events))
        return dltoolkit.open(path)

    return open_events


def test_pairs_merge_arguments_and_report_what_is_unmatched():
    found = read(
        document(
            [
                mark("E", 0),
                mark("B", 1, "outer", args={"a": 1, "b": 1}),
                mark("B", 2, "inner", args={"c": 1}),
                mark("E", 9, args={"b": 2}),
                mark("E", 3, "inner"),
                mark("B", 4, "open", tid=2),
            ]
        )
    )
    assert found.slices == [("outer", 1000, 8000), ("inner", 2000, 1000), ("open", 4000, None)]
    assert found.args == [{"a": 1, "b": 2}, {"c": 1}, None]
    assert found.warnings == ["End events (E) that match no begin: 1. They are left out."]


@pytest.mark.parametrize("named", [False, True])
def test_random_pairs_equal_those_of_a_stack(named):
    draw = random.Random(7)
    records, slices, stacks, stray = [], [], {}, 0
    for number in range(3000):
        ts, tid, name = number // 3, draw.randrange(4), draw.choice("abc")
        stack = stacks.setdefault((tid, named and name), [])
        if draw.random() < 0.5:
            records.append(mark("B", ts, name, tid=tid))
            slices.append([name, ts * 1000, None])
            stack.append(slices[-1])
            continue
        records.append(mark("E", ts, named and name, tid=tid))
        if stack:
            begun = stack.pop()
            begun[2] = ts * 1000 - begun[1]
        else:
            stray += 1
    found = read(document(records))
    assert found.slices == list(map(tuple, slices))
    assert f"no begin: {stray}." in found.warnings[0]


def test_each_async_id_has_a_named_track(opened):
    with opened(
        mark("b", 0, "load", id=1, cat="io"),
        mark("b", 1, "load", id=2, cat="io"),
        mark("b", 1, "scoped", id=1, cat="io", scope="s"),
        mark("n", 2, "half", id=1, cat="io"),
        mark("e", 3, "load", id=1, cat="io", pid=2, tid=9),
        mark("e", 7, "load", id=2, cat="io"),
        mark("b", 10, "local", id2={"local": "0x1"}),
        mark("b", 11, "local", id2={"local": "0x1"}, pid=2),
        mark("e", 12, "local", id2={"local": "0x1"}),
        mark("e", 19, "local", id2={"local": "0x1"}, pid=2),
        mark("S", 20, "old", id=1),
        mark("T", 21, "old", id=1),
        mark("F", 25, "old", id=1),
    ) as run:
        assert run.sql(
            """SELECT name, start_ns // 1000, dur_ns // 1000, pid, thread_name
            FROM events JOIN threads USING (pid, tid) WHERE tid < 0 ORDER BY event_id"""
        ).rows() == [
            ("load", 0, 3, 1, "load"),
            ("load", 1, 6, 1, "load"),
            ("scoped", 1, None, 1, "scoped"),
            ("half", 2, 0, 1, "load"),
            ("local", 10, 2, 1, "local"),
            ("local", 11, 8, 2, "local"),
            ("old", 20, 5, 1, "old"),
            ("old", 21, 0, 1, "old"),
        ]
        assert run.sql("SELECT count(*) FROM threads").item() == 6


def test_a_reused_flow_id_links_each_end_to_its_own_start(opened):
    points = [
        mark(ph, ts + 1, id=id_, bp="e")
        for ph, ts, id_ in [
            *[("s", 0, 1), ("f", 10, 1), ("s", 20, 1), ("t", 30, 1), ("f", 40, 1), ("f", 50, 1)],
            *[("f", 60, 2), ("s", 70, 2), ("f", 80, 3)],
        ]
    ]
    with opened(*map(event, range(9)), *points) as run:
        assert run.sql(FLOWS).rows() == [
            (f"op{a}", f"op{b}") for a, b in [(0, 1), (2, 3), (3, 4), (3, 5), (7, 6)]
        ]


def test_a_flow_ends_at_the_next_slice_unless_it_is_bound_to_the_enclosing_one(opened):
    points = [mark("s", 1, id=1), mark("f", 11, id=1), mark("f", 31, id=1, bp="e")]
    with opened(*map(event, range(5)), *points, mark("f", 41, id=1, bp="e", cat="other")) as run:
        assert run.sql(FLOWS).rows() == [("op0", "op2"), ("op0", "op3")]


def test_counters_and_what_is_left_out(opened):
    with opened(
        mark("C", 1, "memory", args={"used": 1.5, "a.b": "2", "state": "full"}),
        mark("C", 2, "queue", id=4, args={"depth": 3}),
        mark("C", 3, "empty"),
        mark("O", 4, "snapshot"),
        {"name": "nothing"},
        {"ph": "B", "name": "timeless"},
        {},
    ) as run:
        assert run.sql("SELECT name, ts_ns, value FROM counters ORDER BY name").rows() == [
            ("memory a.b", 1000, 2.0),
            ("memory used", 1000, 1.5),
            ("queue id: 4 depth", 2000, 3.0),
        ]
        assert [warning.partition(".")[0] for warning in run.warnings] == [
            "Counter samples without a number: 2",
            "Records without a usable time: 1 (1 of phase 'B')",
            "Records of phases that are not read: 2 (1 with no phase, 1 of phase 'O')",
        ]


@pytest.mark.parametrize("quote", ["", '"'])
def test_times_are_exact_however_they_are_spelled(quote):
    times = {
        "1.712000000000100001e15": 1712000000000100001,
        "1712000000000100.049": 1712000000000100049,
        "4458679164367.181": 4458679164367181,
        "-25E-1": -2500,
    }
    template = json.dumps(event(0, ts="?", dur="!")).replace('"!"', f"{quote}1.001e0{quote}")
    events = [template.replace('"?"', quote + ts + quote).encode() for ts in times]
    assert read(document(events)).slices == [("op0", ns, 1001) for ns in times.values()]


def test_small_times_are_exact_and_a_late_change_of_style_loses_nothing():
    starts = [sign * (10**17 + 7 * n) for n in range(2000) for sign in (1, -1)] + [17 * 10**17 + 1]
    events = [
        line(event(0, ts="?", tid="late" if n % 1000 == 999 else 1)).replace(
            b'"?"', str(Decimal(ns).scaleb(-3)).encode()
        )
        for n, ns in enumerate(starts)
    ]
    found = read(document(events), part_bytes=100_000, strict=True)
    assert ([start for _, start, _ in found.slices], found.warnings) == (starts, [])
