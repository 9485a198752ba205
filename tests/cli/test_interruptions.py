"""A command that is stopped, starved or not alone ends cleanly, and the next one works."""

import errno
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support import SAMPLES, cli, command_line, event, write_trace

import dltoolkit
from dltoolkit.cli import rows
from dltoolkit.ingest.writer import Writer
from dltoolkit.store import cache
from dltoolkit.store.runs import StoredRun

pytest.importorskip("resource")

SAMPLE = SAMPLES / "synthetic_gpu.json.gz"


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    for variable in ("DLTOOLKIT_CACHE_DIR", "TMPDIR"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))


def start(*arguments):
    # A job in the background inherits an ignored Ctrl-C.
    prelude = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    prelude += "; signal.alarm(60)"  # Ends a command that hangs.
    command = command_line(*arguments, prelude=prelude)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def left_behind(tmp_path):
    return [*tmp_path.glob("TMPDIR/*"), *tmp_path.glob("DLTOOLKIT_CACHE_DIR/*/.staging*")]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_reading(tmp_path, stop):
    line = json.dumps(event("cpu_op", "aten::mm", 1, 5)) + ",\n"
    (path := tmp_path / "t.json").write_text("[" + line * 500_000)
    process = start("analyze", path)
    while not list(tmp_path.glob("TMPDIR/*/*/*.json")) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(stop)
    out, err = process.communicate()
    assert (process.returncode, out) == (128 + stop, b"") and b"Traceback" not in err
    assert left_behind(tmp_path) == []


def test_ctrl_c_does_not_wait_for_the_files_of_other_ranks(tmp_path, monkeypatch):
    began, read_to_the_end = threading.Event(), []

    def endless(file, *arguments):
        began.set()
        for _ in range(10_000):
            arguments[-1](1)
            time.sleep(0.001)
        read_to_the_end.append(file)

    def interrupted(_):
        began.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr("dltoolkit.ingest.run.ingest_trace", endless)
    monkeypatch.setattr("concurrent.futures.Future.result", interrupted)
    for rank in (0, 1):
        write_trace(tmp_path / f"run/{rank}.json", [event("cpu_op", "a", 1, 5)])
    with pytest.raises(KeyboardInterrupt):
        dltoolkit.open(tmp_path / "run")
    assert read_to_the_end == []


def test_ctrl_c_in_a_query(tmp_path):
    sign = tmp_path / "started.csv"
    sql = f"COPY (SELECT 1) TO '{sign}'; SELECT sum(hash(range)) FROM range(100000000000)"
    process = start("sql", SAMPLE, sql)
    while not sign.exists() and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate()[1] and process.returncode == 130


def test_a_full_disk(tmp_path):
    small_disk = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    done = cli("analyze", SAMPLE, prelude=small_disk)
    assert done.returncode == 2 and "TMPDIR" in done.stderr and "Traceback" not in done.stderr
    assert left_behind(tmp_path) == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_for_a_parquet_result():
    with dltoolkit.open(SAMPLE) as run, pytest.raises(dltoolkit.StoreError, match="no space"):
        rows.write(run, "SELECT hash(range) FROM range(10000)", "parquet", Path("/dev/full"))


def test_a_full_cache_is_done_without(tmp_path, monkeypatch):
    def write(self, *arguments, real=Writer.write):
        if "DLTOOLKIT_CACHE_DIR" in str(vars(self)):
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        real(self, *arguments)

    monkeypatch.setattr(Writer, "write", write)
    with dltoolkit.open(write_trace(tmp_path / "t.json", [event("cpu_op", "a", 1, 5)])) as run:
        assert run.sql("SELECT dur_ns FROM ops").rows() == [(5000,)]
        assert "quota exceeded" in run.warnings[0]


def test_no_standard_output():
    done = cli("explain", "input-stall", prelude="import sys; sys.stdout = None")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("arguments", [("sql", SAMPLE, "FROM events"), ("query", "--list")])
def test_a_closed_pipe(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = cli(*arguments, capture_output=False, stdout=writing, stderr=-1)
    os.close(writing)
    assert done.stderr == "" and done.returncode in (0, 128 + signal.SIGPIPE)


def test_a_refusal_keeps_its_exit_code_when_nobody_reads_it(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = cli("analyze", tmp_path / "absent.json", capture_output=False, stderr=writing)
    os.close(writing)
    assert done.returncode == 2


def test_two_commands_at_once_and_then_a_damaged_cache(tmp_path):
    first, second = (p.communicate() for p in [start("analyze", SAMPLE) for _ in range(2)])
    assert first == second and b"input-stall" in first[0]
    assert left_behind(tmp_path) == []
    for path in tmp_path.glob("DLTOOLKIT_CACHE_DIR/**/*.*"):
        if path.name != "run.json":  # The ends stay, so that each file looks whole.
            data = path.read_bytes()
            path.write_bytes(data[:4] + b"\xff" * (len(data) - 8) + data[-4:])
    assert start("analyze", SAMPLE).communicate() == first


def test_no_changed_byte_of_a_cached_report_is_believed():
    (folder := cache.folder() / "runs/entry").mkdir(parents=True)
    run = StoredRun(folder, "run")
    cache.remember(run, int, lambda: 42)
    (path,) = folder.iterdir()
    for at, octet in enumerate(sound := path.read_bytes()):
        path.write_bytes(sound[:at] + bytes([octet ^ 1]) + sound[at + 1 :])
        assert cache.remember(run, int, lambda: 42) == 42


def test_a_cached_report_is_the_report(monkeypatch):
    with dltoolkit.open(SAMPLE) as run:
        first = run.analyze()
    monkeypatch.setattr("dltoolkit.diagnosis.summary.build.summarize", None)
    with dltoolkit.open(SAMPLE) as run:
        assert run.analyze() == first
