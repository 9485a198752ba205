"""`dltoolkit doctor` passes what works, and names what does not."""

import pytest
from typer.testing import CliRunner

from dltoolkit.api import doctor
from dltoolkit.cli import app
from dltoolkit.recording.examination import JOBS


def examined(monkeypatch, jobs):
    monkeypatch.setattr(doctor, "JOBS", jobs)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return CliRunner().invoke(app, ["doctor"])


@pytest.mark.parametrize("framework", JOBS)
def test_steps_and_lines_arrive_and_missing_kernels_fail(monkeypatch, framework):
    pytest.importorskip(framework)
    pretending = JOBS[framework].replace('"on_gpu": on_gpu', '"on_gpu": True')
    done = examined(monkeypatch, {framework: pretending})
    for line in ("ok     steps: 5 steps", "ok     lines:", "FAILED kernels: 0 kernels", "pace:"):
        assert line in done.stdout
    assert (done.exit_code, "version:" in done.stdout) == (1, True)


def test_a_job_that_dies_shows_its_last_words(monkeypatch):
    done = examined(monkeypatch, {"json": "raise SystemExit('no driver')"})
    assert (done.exit_code, "log: no driver" in done.stdout) == (1, True)


def test_without_a_framework_nothing_can_be_recorded(monkeypatch):
    done = examined(monkeypatch, {})
    assert (done.exit_code, "neither torch nor jax" in done.stdout) == (1, True)
