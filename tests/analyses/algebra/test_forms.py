"""Each spelling is found at its line, near misses are not, and the proposed code is equivalent."""

import re

import numpy as np
import pytest
from analyses.algebra import forms
from recorded_runs import recorded_run

import dltoolkit


@pytest.fixture(scope="module", params=["torch", "jax"])
def searched(request):
    with dltoolkit.open(recorded_run(f"{request.param}_forms")) as run:
        return request.param, run.sql("FROM matrix_rewrites ORDER BY source_line").rows(named=True)


def test_exactly_the_marked_lines_are_found(searched):
    framework, rows = searched
    marked = [
        (number, *mark.groups())
        for number, line in enumerate(forms.path_of(framework).read_text().splitlines(), 1)
        if (mark := re.search(r"  # (\w+-\w+) (\w+)$", line))
    ]
    assert [(row["source_line"], row["rule"], row["form"]) for row in rows] == marked
    assert all(row["source_exact"] and 0 < row["saving_ns"] <= row["time_ns"] for row in rows)


def test_rewritten_code_gives_the_same(searched):
    framework, rows = searched
    pytest.importorskip(framework)
    names, _ = forms.load(framework)
    assert len(forms.runnable(rows)) > 0.7 * len(rows)
    for row in forms.runnable(rows):
        before, after = (
            np.asarray(forms.as_function(row[code], names)()) for code in ("written", "rewritten")
        )
        assert before.shape == after.shape, row
        np.testing.assert_allclose(after, before, atol=1e-4 * abs(before).max(), err_msg=str(row))


def test_backward_work_is_counted(searched):
    framework, rows = searched
    trained = [row["source_function"] for row in rows if row["backward_ns"]]
    assert trained == ["order_trained" if framework == "torch" else "loss"]
