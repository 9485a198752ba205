"""Which jobs share a GPU."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SAMPLES, invoke

import dltoolkit
from dltoolkit import Collocation
from dltoolkit.analyses import all_analyses
from dltoolkit.batch.sharing.demands import Demand
from dltoolkit.batch.sharing.planning import collocate, plan
from dltoolkit.db.database import from_rows
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.schema.fleet import FLEET_TABLES

GB = 10**9
A100 = {"model": "A100 PCIe 40GB", "device": "NVIDIA A100-PCIE-40GB", "memory_bytes": 42 * GB}
V100 = {"model": "V100 SXM2", "device": "Tesla V100-SXM2-32GB", "memory_bytes": 34 * GB}
MI210 = {"model": "MI210", "device": "AMD Instinct MI210", "memory_bytes": 68 * GB}
SMALL = A100 | {"user": "ann", "gpus": 1, "busy_share": 0.3, "sm_share": 0.1, "peak_bytes": GB}


def demands(*changes):
    unknown = dict.fromkeys(Demand.__annotations__)
    return [Demand(**unknown | SMALL | {"job": str(n)} | c) for n, c in enumerate(changes)]


@pytest.mark.parametrize(
    ("jobs", "method"),
    [
        ([{}, {}], "MPS"),
        ([{"busy_share": 1}, {"busy_share": 1}], "MPS"),  # Always busy, with tiny kernels.
        ([{}, {"user": "bob"}], "MIG"),
        ([V100, V100 | {"user": "bob"}], "time slicing"),
        ([MI210, MI210], "time slicing"),
        ([{"peak_bytes": 25 * GB}, {"user": "bob"}], "time slicing"),  # No slice is left.
        ([V100 | {"busy_share": 0.7}, V100 | {"user": "bob"}], None),
        ([{}, V100], None),
        ([{"peak_bytes": 19 * GB}, {"peak_bytes": 19 * GB}], None),
        ([{"reserved_bytes": 39 * GB}, {}], None),
        ([{"peak_bytes": None}, {}], None),
        ([{"memory_bytes": None}, {}], None),
        ([{"gpus": 2}, {}], None),
        ([{"busy_share": 0.9, "sm_share": None}, {}], None),
        ([{"bandwidth_share": 0.8}, {}], None),
    ],
)
def test_how_two_jobs_share(jobs, method):
    found = plan(demands(*jobs))
    assert [g["method"] for g in found.groups if g["gpus_freed"]] == ([method] if method else [])
    assert (found.gpus_freed, found.max_throughput_gain) == ((1, 2) if method else (0, None))


def test_slices_follow_memory_and_load():
    changes = [{}, {"peak_bytes": 5 * GB}, {"sm_share": 0.2}, {"bandwidth_share": 0.3}]
    found = plan(demands(*({"user": str(n), "gpu_hours": n} | c for n, c in enumerate(changes))))
    assert [job["mig_profile"] for job in found.jobs] == ["1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb"]
    group = found.groups[0]  # The four would need nine eighths of the memory.
    assert (group["jobs"], group["max_gpu_hours_freed"]) == (["0", "1", "2"], 1)
    assert "nvidia-smi mig -i 0 -cgi 2g.10gb,1g.10gb,1g.5gb -C" in str(found)


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "user": st.sampled_from(["ann", "bob"]),
                "peak_bytes": st.none() | st.integers(0, 42 * GB),
                "sm_share": st.none() | st.floats(0, 0.3),
            }
        ),
        max_size=12,
    )
)
def test_what_is_packed_fits(changes):
    groups = plan(demands(*changes)).groups
    packed = [name for group in groups for name in group["jobs"]]
    assert len(packed) == len(set(packed))
    for group in groups:
        peaks = [changes[int(name)]["peak_bytes"] for name in group["jobs"]]
        assert sum(peak + GB for peak in peaks) <= 42 * GB
        if group["method"] == "MPS":
            caps = [
                int(re.search(r"(\d+)MB", line)[1]) << 20 for line in group["job_settings"].values()
            ]
            assert all(cap > peak for cap, peak in zip(caps, peaks, strict=True))
            assert sum(caps) <= 42 * GB


def test_a_job_is_its_worst_run_without_the_profiler():
    runs = [{"job_id": "1"}, {"job_id": "1", "peak_bytes": None}, {"basis": "host"}]
    runs.append({"job_id": "2", "sm_share": 0.25, "mean_step_ns": 30, "unprofiled_step_ns": 10})
    runs.append({"job_id": "3", "recoverable_share": None})
    usual = SMALL | {"basis": "device", "recoverable_share": 0}
    rows = [usual | {"run_id": str(n)} | run for n, run in enumerate(runs)]
    types = FLEET_TABLES["runs"].types
    with contextlib.closing(
        Catalog([], all_analyses(), lambda *_: from_rows(rows, types))
    ) as catalog:
        reasons = [job["reason"] for job in collocate(catalog).jobs]
    assert reasons == ["memory use is unknown", "uses 75% of its GPU", "traced while warming up"]


def test_a_crowded_table_keeps_its_reasons_whole():
    long = {"job": "x" * 50, "model": "y" * 40, "bound": "memory", "peak_bytes": None}
    assert "no: memory use is unknown" in str(Collocation(**vars(plan(demands(long)))))


def test_the_command_says_why_not():
    done = invoke("collocate", SAMPLES / "synthetic_gpu.json.gz", "--format", "json")
    assert [job["reason"] for job in json.loads(done.stdout)["jobs"]] == ["memory use is unknown"]


def test_real_jobs(corpus, tmp_path):
    for name in ("science/particle_transformer_batch2", "pairs/qwen_h100"):
        dltoolkit.ingest_into(corpus / f"traces/{name}.json.gz", tmp_path)
    with dltoolkit.open(tmp_path) as store:
        small, busy = (found := store.collocate()).jobs
    assert (small["candidate"], small["mig_profile"]) == (True, "1g.5gb")
    assert (busy["candidate"], busy["busy_share"]) == (False, pytest.approx(0.92, abs=0.03))
    assert busy["peak_bytes"] is not None
    assert [group["jobs"] for group in found.groups] == [[small["job"]]]
