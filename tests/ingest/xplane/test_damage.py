"""A damaged file gives whole events and a warning, or a clear error."""

import random

import pytest
from ingest.xplane.xspace import Line, Reference, event, host, number, plane, sized, space

import dltoolkit
from dltoolkit.common.errors import TraceError
from dltoolkit.common.resources import Resources
from dltoolkit.db.database import connect
from dltoolkit.ingest import xplane
from dltoolkit.ingest.source import open_source
from dltoolkit.ingest.stage import Options, Stage

STREAM = [event(f"k{n}", 10 * n, n + 1, correlation_id=n, hlo_op=Reference("dot")) for n in (1, 2)]
GPU = plane("/device:GPU:0", [Line("Stream #1", STREAM)], {"core_count": 80})
HOST = host(Line("python", [event("launch", 5, 2, correlation_id=1)]))
FILE = space(GPU, HOST)
EVENTS = [("k1", 10_000, 2000), ("k2", 20_000, 3000), ("launch", 5000, 2000)]
SELECT = "SELECT name, start_ns, dur_ns FROM {} ORDER BY name"


def warnings(run):
    return " ".join(run.sql("SELECT warnings FROM traces").item())


def test_a_cut_at_every_byte(tmp_path):
    path, resources, kept = tmp_path / "cut", Resources(1), []
    with connect(resources, tmp_path / "spill") as db:
        for size in range(1, len(FILE)):
            path.write_bytes(FILE[:size])
            stage = Stage("cut", db, tmp_path, resources, Options())
            try:
                with open_source(path) as source:
                    xplane.read(source, stage)
            except TraceError as error:
                assert "cut off" in str(error)
                kept.append(0)
                continue
            stage.publish()
            found = db.sql(SELECT.format("raw_slices")).fetchall()
            assert found in (EVENTS[:2], EVENTS)
            assert stage.warnings or size == len(FILE) - len(sized(4, "node"))
            kept.append(len(found))
    assert kept == sorted(kept)
    assert (kept[len(GPU) - 1], kept[len(GPU + HOST) - 1]) == (2, 3)


def test_a_cut_names_the_plane_that_is_lost(read):
    data = FILE[: len(GPU) + 30]
    run = read(data)
    assert run.sql("SELECT sum(dur_ns) FROM kernels").item() == 5000
    assert "plane /host:CPU are left out" in warnings(run)
    with pytest.raises(TraceError, match=r"cut off.*--strict"):
        read(data, strict=True)


def test_a_bad_event_costs_only_itself(read):
    overrun = number(1, 1) + b"\x22\x7f\x08"
    unnamed = number(1, 99) + number(2, 0)
    bad_stat = number(1, 1) + number(2, 30_000_000) + sized(4, b"\x08\x01\x2a\x7f")
    total = number(1, 1) + number(3, 9000) + number(5, 3)
    line = Line("Stream #1", [STREAM[0], overrun, unnamed, total, STREAM[1], bad_stat])
    run = read(space(plane("/device:GPU:0", [line])))
    found = run.sql("SELECT name, start_ns, op FROM kernels ORDER BY start_ns").rows()
    assert found == [("k1", 10_000, "dot"), ("k2", 20_000, "dot"), ("k1", 30_000, None)]
    for part in ("cannot be read: 2.", "Some arguments", "have no time: 1."):
        assert part in warnings(run)


def test_broken_framing_costs_the_rest_of_its_line(read):
    data = bytearray(FILE)
    data[FILE.index(number(1, 2) + number(2, 20_000_000)) - 2] = 0x27  # No such wire type.
    run = read(bytes(data))
    assert run.sql(SELECT.format("events")).rows() == [EVENTS[0], EVENTS[2]]
    assert "'Stream #1' in plane /device:GPU:0" in warnings(run)


def test_a_file_saved_as_text_is_refused_with_the_cause(read):
    with pytest.raises(TraceError, match="saved as text"):
        read(FILE.decode(errors="replace").encode())


@pytest.mark.parametrize("seed", range(8))
def test_changed_bytes_give_no_traceback(tmp_path, seed):
    rng, data = random.Random(seed), bytearray(FILE)
    for _ in range(3):
        data[rng.randrange(len(data))] = rng.randrange(256)
    path = tmp_path / "changed.xplane.pb"
    path.write_bytes(data)
    try:
        with dltoolkit.open(path) as run:
            assert run.sql("SELECT count(*) FROM events").item() <= len(EVENTS)
    except TraceError as error:
        assert str(path) in str(error)
