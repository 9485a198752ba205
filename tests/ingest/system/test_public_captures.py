"""Real files of Nsight Systems and rocprofv3, against values that were computed without us."""

import json

import pytest

import dltoolkit

NSIGHT = """2gpu_h100_1s_window 2gpu_training_window_after 2gpu_training_window_before
    2x_rtx3090_ddp a100_mnist_1_worker a100_mnist_2_workers a100_mnist_2_workers_pinned_amp
    a100_step_with_shapes a100_transformer_train rtx3070ti_transformer_nsys2025 rtx4070_jax_steps
    rtx5000ada_windows"""
WITH_KERNELS = [f"nsight/{name}.sqlite.gz" for name in NSIGHT.split()]
WITH_KERNELS += [f"rocprof/{name}_kernel_trace.csv" for name in ("prefill", "decode", "docs_old")]
WITH_KERNELS += ["rocprof/mi350x_results.json.gz"]

TOTALS = """
SELECT count(*) FILTER (kind = 'kernel') AS kernels,
    sum(dur_ns) FILTER (kind = 'kernel')::BIGINT AS kernel_ns,
    count(*) FILTER (kind = 'copy') AS memcpys, count(*) FILTER (kind = 'memset') AS memsets,
    count(launch_id) FILTER (kind = 'kernel') AS kernels_with_launch,
    count(DISTINCT device) AS devices,
    sum(greatest(0, start_ns + dur_ns - greatest(start_ns, busy_until)))::BIGINT AS busy_ns
FROM (SELECT *, max(start_ns + dur_ns) OVER (PARTITION BY device ORDER BY start_ns, event_id
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS busy_until FROM device_events)"""
COSTLIEST = """SELECT name, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns FROM device_events
    WHERE kind = 'kernel' GROUP BY name ORDER BY total_ns DESC LIMIT 1"""


@pytest.fixture(scope="module")
def folder(corpus):
    return corpus / "other_profilers"


@pytest.fixture(scope="module")
def reference(folder):
    return json.loads((folder / "reference.json").read_text())


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_totals(folder, reference, name):
    expected = reference[name]
    with dltoolkit.open(folder / name) as run:
        (found,) = run.sql(TOTALS).to_dicts()
        shared = found.keys() & expected.keys()
        assert len(shared) >= 4
        assert {key: found[key] for key in shared} == {key: expected[key] for key in shared}
        assert run.sql(COSTLIEST).to_dicts() == [expected["costliest_kernel"]]
        if name.startswith("nsight/2"):
            ranks = run.sql("SELECT DISTINCT rank, device FROM device_events ORDER BY 1").rows()
            assert ranks == [(0, 0), (1, 1)]
            assert run.sql("FROM steps").is_empty()  # One step, or some layers of one.
        if "step_pattern" in expected and expected["step_pattern"] != "forward":
            steps = run.sql("SELECT dur_ns / 1e6 AS ms FROM steps ORDER BY start_ns")["ms"]
            assert len(steps) == expected["steps"]
            assert steps[:-1].median() == pytest.approx(expected["median_step_ms"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("prefill_hip_api", "runtime"),
        ("decode_hip_api", "runtime"),
        ("docs_old_marker_api", "annotation', 'other"),
        ("docs_old_memory_copy", "copy"),
        ("docs_new_memory_copy", "copy"),
    ],
)
def test_rows_of_the_other_csv_files(folder, reference, name, kind):
    expected = reference[name := f"rocprof/{name}_trace.csv"]
    with dltoolkit.open(folder / name) as run:
        found = run.sql(
            f"SELECT count(*), sum(dur_ns)::BIGINT FROM events WHERE kind IN ('{kind}')"
        )
        assert found.row(0) == (expected["rows"], expected["total_ns"])


def test_a_capture_without_cuda(folder):
    with pytest.raises(dltoolkit.TraceError, match="no CUDA activity"):
        dltoolkit.open(folder / "nsight/no_cuda_activity.sqlite.gz")


def test_one_worker_is_input_bound(folder):
    with dltoolkit.open(folder / "nsight/a100_mnist_1_worker.sqlite.gz") as run:
        report = run.analyze()
    assert "153 ms a step" in str(report)
    assert report.findings[0].rule == "input-stall"


@pytest.mark.parametrize("name", ["rtx3070ti_transformer_nsys2025", "a100_step_with_shapes"])
def test_float32_training_is_told_about_precision(folder, name):
    with dltoolkit.open(folder / f"nsight/{name}.sqlite.gz") as run:
        (finding,) = [f for f in run.analyze().findings if f.rule == "slow-precision"]
    assert finding.saving_ns or "saves about" in finding.detail
