"""Real traces against values computed independently, with integers and decimals alone."""

import gzip
import json
import os
from decimal import Decimal
from pathlib import Path

import pytest

import dltoolkit

CORPUS = os.getenv("DLTOOLKIT_CORPUS")
REFERENCE = json.loads(Path(CORPUS, "reference/kineto.json").read_text()) if CORPUS else {}

# The reference takes only NCCL's kernels for communication. These overlap no other kernel.
OWN_COLLECTIVES = {"nvidia/b200_eager.json.gz": "multimem_all_reduce_kernel"}


def kernel_time_ns(path, word):
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    return sum(1000 * e["dur"] for e in events if e.get("cat") == "kernel" and word in e["name"])


@pytest.mark.parametrize("name", REFERENCE or ["no corpus"])
def test_totals_equal_the_reference(corpus, name):
    expected = REFERENCE[name]
    with dltoolkit.open(corpus / "traces" / name) as run:
        kernels = run.sql("SELECT count(*), coalesce(sum(dur_ns), 0)::BIGINT FROM kernels").row(0)
        links = run.sql("SELECT count(*), count(launch_id), count(op) FROM device_events").row(0)
        devices = run.sql("FROM device_summary").to_dicts()
        categories = run.sql("SELECT category, count(*) FROM events GROUP BY ALL").rows()
        steps = run.sql("SELECT count(*) FROM steps WHERE origin = 'marker'").item()
    assert kernels == (expected["kernel_count"], expected["kernel_sum_ns"])
    assert links == (
        expected["gpu_events"],
        expected["linked"].get("to_launch", 0),
        expected["linked"].get("to_cpu_op_by_containment", 0),
    )
    assert steps == expected["profiler_steps"]
    assert expected["complete_by_category"].items() <= dict(categories).items()
    assert sorted(str(device["device"]) for device in devices) == sorted(expected["devices"])
    for device in devices:
        exact = expected["devices"][str(device["device"])]
        if name in OWN_COLLECTIVES:
            moved_ns = kernel_time_ns(corpus / "traces" / name, OWN_COLLECTIVES[name])
            signs = {"compute_ns": -1, "comm_ns": 1, "exposed_comm_ns": 1}
            exact = exact | {key: exact[key] + sign * moved_ns for key, sign in signs.items()}
        assert device["exposed_memory_ns"] == exact["exposed_memcpy_memset_ns"]
        for key in ("span_ns", "busy_ns", "idle_ns", "compute_ns", "comm_ns", "exposed_comm_ns"):
            assert device[key] == exact[key]
