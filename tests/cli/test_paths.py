"""Folders and files whose names are not UTF-8, as older systems leave them."""

import json
import os
import shutil
import sys
import tempfile

import pytest
from support import SAMPLES

import dltoolkit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others allow no such names")
NAME = os.fsdecode("café".encode("latin-1"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache and the scratch files lie there too, as they do if it is the home folder."""
    (folder := tmp_path / NAME).mkdir()
    monkeypatch.setenv("DLTOOLKIT_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize(
    "sample", ["synthetic_gpu.json.gz", "cpu_particle_loop.pftrace", "jax_heat_equation.xplane.pb"]
)
def test_a_trace_is_read_as_under_any_other_name(folder, sample):
    with dltoolkit.open(shutil.copy(SAMPLES / sample, folder / f"{NAME}-{sample}")) as run:
        assert run.sql("SELECT count(*) FROM events").item() > 100
        assert run.warnings == []


def test_a_store_and_its_report(folder):
    trace = shutil.copy(SAMPLES / "synthetic_gpu.json.gz", folder / f"{NAME}.json.gz")
    (jobs := folder / f"{NAME}.csv").write_text("job_id,gpus,elapsed\n1,1,60\n")
    assert dltoolkit.batch_into(trace, folder / NAME, jobs=jobs, workers=1).added == 1
    with dltoolkit.open(folder / NAME) as run:
        report = run.analyze()
        assert run.sql("SELECT count(*) FROM jobs").item() == 1
    assert (report.steps, json.loads(report.to_json())["name"]) == (8, "caf?/caf?.json.gz")
    assert str(report).encode().startswith(b"caf?/caf?.json.gz")
