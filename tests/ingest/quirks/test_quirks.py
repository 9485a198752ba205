"""Tiny odd or damaged traces against the values that they were built to have."""

import json
import re
from pathlib import Path

import pytest

import dltoolkit
from dltoolkit.common.errors import TraceError

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"]
REFUSED = {"empty_file.json": "is empty", "execution_trace.json": "execution trace"}
FRAMES = {
    "unescaped_quotes.json": '{"mode": "fast", "level": "two"}(4): build',
    "windows_backslashes.json": r"demo\utils\net\train\Model.py(8): run",
    "control_characters.json": "first line\n\tsecond\x01(1): <module>",
    "invalid_utf8.json": "settings.py(0): \ufffd(\ufffd\ufffd",
}
INVALID = [
    *FRAMES,
    *("bare_nonfinite.json", "trailing_comma.json", "truncated.json", "truncated_gzip.json.gz"),
]


def totals(run, where="true"):
    kernels = run.sql(f"SELECT name, op, dur_ns FROM kernels WHERE {where}")
    busy = f"SELECT coalesce(sum(busy_ns), 0)::BIGINT FROM device_summary WHERE {where}"
    return {
        "kernels": len(kernels),
        "kernel_ns": kernels["dur_ns"].sum(),
        "gpu_busy_ns": run.sql(busy).item(),
        "op_of_kernel": dict(kernels.select("name", "op").rows()),
        "rank": run.sql(f"SELECT min(rank) FROM traces WHERE {where}").item(),
    }


FURTHER = {
    "first_kernel_start_ns": lambda run: run.sql("SELECT min(start_ns) FROM kernels").item(),
    "trace_span_ns": lambda run: run.sql("SELECT span_ns FROM traces").item(),
    "recorded_ns": lambda run: run.sql("SELECT sum(span_ns)::BIGINT FROM traces").item(),
    "host_ops": lambda run: run.sql("SELECT count(*) FROM ops").item(),
    "steps": lambda run: run.sql("SELECT step FROM steps ORDER BY step")["step"].to_list(),
    "step_of_kernel": lambda run: dict(
        run.sql("SELECT name, step FROM kernels WHERE name = 'grad_kernel'").rows()
    ),
    "clock_offset_ns": lambda run: dict(
        run.sql("SELECT rank::VARCHAR, offset_ns FROM clock_offsets").rows()
    ),
    "late_rank": lambda run: run.sql(
        "SELECT arg_max(rank, last_arrivals) FROM rank_arrivals"
    ).item(),
    "late_by_ns": lambda run: run.sql("SELECT max(late_by_ns) FROM rank_arrivals").item(),
    "missing_ranks": lambda run: [
        int(rank) for rank in re.findall(r"missing: (\d+)\)", " ".join(run.analyze().warnings))
    ],
    "gpu_busy_ns_by_device": lambda run: dict(
        run.sql("SELECT device::VARCHAR, busy_ns FROM device_summary").rows()
    ),
}


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_outcome_and_values(name):
    expected = CASES[name]
    with dltoolkit.open(FOLDER / name) as run:
        found = totals(run) | {key: get(run) for key, get in FURTHER.items() if key in expected}
        for file, values in expected.get("files", {}).items():
            trace = f"trace_id = (SELECT trace_id FROM traces WHERE path LIKE '%{file}')"
            assert totals(run, trace) == values
        warnings = run.analyze().warnings
    for key in found.keys() & expected.keys():
        assert found[key] == expected[key], key
    assert ("ok_with_warning" if warnings else "ok") == expected["outcome"], warnings


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_is_one_line(name):
    assert CASES[name]["outcome"] == "error"
    with pytest.raises(TraceError, match=REFUSED[name]) as refusal:
        dltoolkit.open(FOLDER / name)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", FRAMES)
def test_repaired_name_is_what_the_producer_meant(name):
    with dltoolkit.open(FOLDER / name) as run:
        assert run.sql("SELECT name FROM events WHERE kind = 'python'").item() == FRAMES[name]


@pytest.mark.parametrize("name", INVALID)
def test_strict_refuses_invalid_json(name):
    with pytest.raises(TraceError, match="--strict"):
        dltoolkit.open(FOLDER / name, strict=True)
