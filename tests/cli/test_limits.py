"""Input past a limit is refused, or the part is left out, under a cap on memory and time."""

import json
import os
import zlib

import pytest
import zstandard
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from support import cli, event

pytest.importorskip("resource")

MB = 1 << 20
SOUND = json.dumps(event("cpu_op", "aten::mm", 1, 5)).encode()
OPENING = b'{"traceEvents": [' + SOUND + b","
CAP = f"resource.setrlimit(resource.RLIMIT_DATA, ({2500 * MB},) * 2)"
CAP += "; resource.setrlimit(resource.RLIMIT_CPU, (30, 30))"


def capped(path, *options):
    done = cli("sql", path, "SELECT count(*) FROM ops", "--threads", 2, *options, prelude=CAP)
    assert "Traceback" not in done.stderr
    return done


def packed(path, pieces):
    with zstandard.ZstdCompressor(level=1).stream_writer(path.open("wb")) as file:
        for piece in pieces:
            file.write(piece)
    return path


def test_a_file_that_unpacks_without_end(tmp_path):
    path = packed(tmp_path / "t.json.zst", [OPENING, *[(SOUND + b",") * 10_000] * 1000])
    done = capped(path)
    assert done.returncode == 2 and "over 500 times its size" in done.stderr


def test_packets_that_unpack_without_end(tmp_path):
    inner = Trace()
    inner.packet.add(timestamp=1).track_event.name = "x" * 1000
    outer = Trace()
    outer.packet.add().compressed_packets = zlib.compress(inner.SerializeToString() * 10_000)
    twice = Trace()
    twice.packet.add().compressed_packets = zlib.compress(outer.SerializeToString() * 2000)
    (path := tmp_path / "t.pftrace").write_bytes(twice.SerializeToString())
    done = capped(path)
    assert done.returncode == 2 and "over 500 times its size" in done.stderr


def test_an_event_without_end(tmp_path):
    text = (os.urandom(5000).hex().encode().ljust(MB, b"x") for _ in range(300))
    path = packed(tmp_path / "t.json.zst", [OPENING, b'{"ph": "X", "name": "', *text])
    done = capped(path)
    assert done.returncode == 2 and "over 128 MB" in done.stderr


@pytest.mark.parametrize("where", ["args", "header"])
def test_values_nested_a_million_deep(tmp_path, where):
    deep = b"[" * MB + b"]" * MB
    nested = b'{"ph": "X", "cat": "cpu_op", "ts": 9, "dur": 1, "args": {"Input Dims": %s}}' % deep
    text = {
        "args": OPENING + nested + b"," + SOUND + b"]}",
        "header": OPENING + SOUND + b'], "distributedInfo": %s}' % deep,
    }
    (path := tmp_path / "t.json").write_bytes(text[where])
    done = capped(path, "--format", "csv")
    assert done.stdout.split()[1:] == ["2"] and "warning" in done.stderr
