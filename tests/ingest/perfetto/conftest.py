import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

import dltoolkit

sys.path.append(str(Path(__file__).parent))  # For `perfetto_support`.


@pytest.fixture
def opened(tmp_path):
    """Opens the bytes of a trace as a run."""
    numbers, runs = itertools.count(), []

    def open_bytes(data, **options):
        path = tmp_path / f"{next(numbers)}.pftrace"
        path.write_bytes(data)
        runs.append(dltoolkit.open(path, **options))
        return runs[-1]

    yield open_bytes
    for run in runs:
        run.close()


@pytest.fixture(scope="session")
def trace_processor(corpus):
    """A program that serves Perfetto's real engine, built as WebAssembly."""
    if not os.getenv("TP_WASM_DIR") or not shutil.which("node"):
        pytest.skip("needs Node, and TP_WASM_DIR to name a WebAssembly build of trace_processor")
    return corpus / "tools" / "tp_wasm_shell.js"
