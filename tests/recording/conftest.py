import functools
import importlib.util
import os
import subprocess
import sys
import textwrap

import forked
import pytest
from forked import ONE_THREAD
from support import ROOT, cli

PATIENT = ("--max-seconds", "300")  # A stalled machine must not end a recording.


@pytest.fixture(scope="session")
def environment():
    return os.environ | ONE_THREAD


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, environment):
    """Record a workload, once for all tests. Gives the folder and the finished process."""

    @functools.cache
    def record(name, *options):
        folder = tmp_path_factory.mktemp(name)
        script = ROOT / "tests/workloads" / f"{name}.py"
        done = cli("record", "-o", folder, *PATIENT, *options, script, env=environment)
        assert done.returncode == 0, done.stderr
        return folder, done

    return record


@pytest.fixture
def run(tmp_path, environment):
    """Write `train.py` and record it into `out`; with `plain`, only run it."""

    def run_(source, *options, arguments=(), plain=False, target="train.py", env=None):
        (tmp_path / "train.py").write_text(textwrap.dedent(source))
        recorder = [] if plain else ["-m", "dltoolkit", "record", "-o", "out", "--no-report"]
        return subprocess.run(
            [sys.executable, *recorder, *PATIENT * (not plain), *options, target, *arguments],
            cwd=tmp_path,
            env=environment | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    return run_


@pytest.fixture
def quick(tmp_path):
    """Like `run`, in a fraction of the time. Its detail is light unless it is told otherwise."""
    pytest.importorskip("torch")
    return functools.partial(forked.record, tmp_path)


@pytest.fixture
def jax():
    if not importlib.util.find_spec("jax"):
        pytest.skip("jax is not installed")
