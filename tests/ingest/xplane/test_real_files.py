"""Public XPlane files against values computed independently, in integer picoseconds."""

import json

import pytest

import dltoolkit
from dltoolkit.common.errors import TraceError
from dltoolkit.ingest import xplane

EXACT = ("jax08_mi300_conv", "jax_legacy_mi300_conv", "jax_te_attention", "xla_nvidia_tiny")


def open_xplane(corpus, name):
    return dltoolkit.open(corpus / f"traces/xplane/{name}.xplane.pb", strict=True)


@pytest.mark.parametrize("name", EXACT)
def test_totals_equal_the_reference(corpus, name):
    """These files hold whole nanoseconds, so nothing is lost to rounding."""
    exact = json.loads((corpus / "reference/xplane.json").read_text())[f"xplane/{name}.xplane.pb"]
    exact = exact["exact"]
    by = "SELECT {}, count(*), 1000 * sum(dur_ns)::BIGINT FROM device_events GROUP BY ALL".format
    with open_xplane(corpus, name) as run:
        lines = run.sql(
            """SELECT process_name, thread_name, count(*)
            FROM events JOIN threads USING (pid, tid) GROUP BY ALL"""
        ).rows()
        devices = {row["device"]: row for row in run.sql("FROM device_summary").to_dicts()}
        sums = {device: total for device, _, total in run.sql(by("device")).rows()}
        ops, names = (set(run.sql(by(column)).rows()) for column in ("op", "name[:200]"))
        assert run.sql("SELECT bool_and(launch_id IS NOT NULL) FROM device_events").item()
    for plane, expected in exact["planes"].items():
        assert sum(count for process, _, count in lines if process == plane) == expected["events"]
        if "lines" in expected:
            device = int(plane.rpartition(":")[2])
            assert {t: count for p, t, count in lines if p == plane} == expected["lines"]
            assert 1000 * devices[device]["busy_ns"] == expected["busy_ps"]
            assert 1000 * devices[device]["span_ns"] == expected["span_ps"]
            assert sums[device] == expected["sum_ps"]
    assert {tuple(op.values()) for op in exact["hlo_ops"]} == {op for op in ops if op[0]}
    assert {(e["name"][:200], e["count"], e["sum_ps"]) for e in exact["device_events"]} == names


def test_tensorflows_derived_lines_are_not_kernels(corpus):
    with open_xplane(corpus, "tf_8gpu_worker") as run:
        assert run.sql("SELECT count(*), count(op) FROM kernels").row(0) == (1330, 1330)
        assert run.sql("SELECT count(*) FROM events").item() == 23128


def test_each_tpu_has_its_ops(corpus):
    with open_xplane(corpus, "tpu_inference") as run:
        ops = run.sql("SELECT device, count(op) FROM device_events GROUP BY ALL ORDER BY ALL")
        assert ops.rows() == [(0, 1504), (1, 1503), (2, 1503), (3, 1503)]
        assert run.sql("SELECT DISTINCT name FROM devices").item() == "TPU v6 Lite"
        assert run.sql("SELECT len(warnings) FROM traces").item() == 0


def test_the_damaged_file_is_refused_with_the_cause(corpus):
    with pytest.raises(TraceError, match="UTF-8 replacement marks"):
        dltoolkit.open(corpus / "traces/xplane/tpu_inference_damaged.xplane.pb")


def test_an_export_has_the_kernels_of_its_xplane(corpus):
    select = (
        "SELECT name, op, device, stream, start_ns, dur_ns, launch_ns FROM kernels ORDER BY ALL"
    )
    with (
        open_xplane(corpus, "xla_nvidia_tiny") as run,
        dltoolkit.open(corpus / "traces/xplane/xla_nvidia_tiny.trace.json.gz") as export,
    ):
        assert len(kernels := export.sql(select).rows()) == 2
        assert run.sql(select).rows() == kernels


def test_no_perfetto_file_is_claimed(corpus):
    files = list(corpus.rglob("*.pftrace"))
    assert files
    assert [path.name for path in files if xplane.recognizes(path.read_bytes())] == []
