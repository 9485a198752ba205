import inspect
import runpy
import sys

import pytest
from support import ROOT

import dltoolkit


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    threads = module.get_num_threads()
    module.set_num_threads(1)
    module.manual_seed(0)
    yield module
    module.set_num_threads(threads)


@pytest.fixture
def record(tmp_path_factory):
    """Record a step function in this process, and give the folder."""

    def record_(step, framework="torch"):
        folder = tmp_path_factory.mktemp("run")
        numbered = bool(inspect.signature(step).parameters)
        with dltoolkit.record(folder, warmup=2, steps=3, framework=framework) as recording:
            while not recording.done:
                recording.step(step(0) if numbered else step())
        return folder

    return record_


@pytest.fixture
def workload(monkeypatch):
    """A workload's step function, and the number of its planted line."""

    def load(name, *flags):
        path = ROOT / "tests/workloads" / f"{name}.py"
        monkeypatch.setattr(sys, "argv", [str(path), *flags])
        lines = enumerate(path.read_text().splitlines(), 1)
        (planted,) = [number for number, text in lines if "# planted" in text]
        return runpy.run_path(str(path))["step"], planted

    return load
