"""Perfetto's own test cases, and files made for the parts of the format that those leave out."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from perfetto_support import contents

import dltoolkit

_EXPECTED = Path(os.getenv("DLTOOLKIT_CORPUS", ""), "perfetto_conformance", "expected.json")
CASES = json.loads(_EXPECTED.read_text()) if _EXPECTED.exists() else {}
NAMES = [name for name in CASES if not name.startswith("json/")] or ["no corpus"]

# Where a file's note shows a better answer than trace_processor's, that answer is expected.
BETTER = {
    # Kernels have their own interned names, where trace_processor v52 gives the stage's.
    "proto/gpu_compute_kernel.pftrace": {
        "slices": [
            ("vectorAdd(float*, float*, float*, int)", 100, 50),
            ("matMul(float*, float*, float*, int, int)", 200, 100),
            ("vectorAdd(float*, float*, float*, int)", 400, 50),
        ]
    },
    # Samples are as written. trace_processor moves each back by one and invents a last 0.
    "proto/gpu_counter_interned_descriptor.pftrace": {
        "counters": [
            ("CounterA", 10, 100),
            ("CounterA", 20, 150),
            ("CounterB", 10, 200),
            ("CounterB", 20, 250),
        ]
    },
}
DAMAGED = {"made/truncated_tail.pftrace": "cut off", "made/packet_loss.pftrace": "dropped"}


@pytest.mark.parametrize("name", NAMES)
def test_slices_counters_and_flows(corpus, name):
    with dltoolkit.open(corpus / "perfetto_conformance" / name) as run:
        found = contents(run)
        warnings = " ".join(run.warnings)
    for table, rows in found.items():
        expected = [tuple(row.values()) for row in CASES[name].get(table, [])]
        assert rows == Counter(BETTER.get(name, {}).get(table, expected)), table
    assert "Skipped" not in warnings
    assert DAMAGED.get(name, "") in warnings


@pytest.mark.parametrize("name", DAMAGED)
def test_strict_refuses_damage(corpus, name):
    with pytest.raises(dltoolkit.TraceError, match=DAMAGED[name]):
        dltoolkit.open(corpus / "perfetto_conformance" / name, strict=True)
