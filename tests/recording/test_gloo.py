"""A real job of several processes, recorded by the command."""

import subprocess
import sys

import pytest
from support import ROOT, select

SCRIPT = ROOT / "tests/workloads/slow_rank.py"

# `record` becomes a fresh Python, and importing torch in each would take most of the time. So the
# ranks are forked after that import, and go on in the same Python.
LAUNCHER = """
import atexit, multiprocessing, os, sys
import torch, torch._dynamo, torch._inductor.config
from dltoolkit.cli.commands import app
from dltoolkit.recording import launch

def go_on(_, command):
    sys.argv = command[command.index("-c") + 1:]
    launch.main()
    atexit._run_exitfuncs()

def rank(number, ranks, name, arguments):
    rendezvous = f"file://{os.path.abspath(name)}.rendezvous"
    os.environ.update(RANK=str(number), WORLD_SIZE=str(ranks), RENDEZVOUS=rendezvous)
    os.execv = go_on
    atexit._clear()
    app(["record", "--no-report", "-o", name, sys.argv[1], *arguments])

Process = multiprocessing.get_context("fork").Process
job = [Process(target=rank, args=(n, 2, "job", ["--fixed"]), daemon=True) for n in range(2)]
for process in job:
    process.start()
for process in job:
    process.join(200)
    assert process.exitcode == 0
"""


def test_the_ranks_record_one_run_with_their_collectives_and_lines(tmp_path, environment):
    pytest.importorskip("torch")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-c", LAUNCHER, SCRIPT]
    subprocess.run(command, cwd=tmp_path, env=environment | loopback, check=True)
    lines = "SELECT DISTINCT rank, source_file FROM ops WHERE source_exact ORDER BY rank"
    assert select(tmp_path / "job", lines) == [(0, str(SCRIPT)), (1, str(SCRIPT))]
    matched = "SELECT parts, count(DISTINCT collective_id) FROM collectives GROUP BY parts"
    assert select(tmp_path / "job", matched) == [(2, 5)]
