"""Perfetto's own JSON test cases, against what its trace_processor finds in them."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

import dltoolkit

CORPUS = os.getenv("DLTOOLKIT_CORPUS")
CASES = json.loads(Path(CORPUS, "perfetto_conformance/expected.json").read_text()) if CORPUS else {}
SELECTS = {
    "slices": "SELECT name, start_ns AS ts, coalesce(dur_ns, -1) AS dur FROM events",
    "counters": "SELECT name, ts_ns AS ts, value FROM counters",
    "flows": """SELECT a.name AS "from", a.start_ns AS from_ts, b.name AS "to", b.start_ns AS to_ts
        FROM flows JOIN events a ON a.event_id = from_id JOIN events b ON b.event_id = to_id""",
}


def multiset(rows):
    return Counter(frozenset(row.items()) for row in rows)


@pytest.mark.parametrize("name", [n for n in CASES if n.startswith("json/")] or ["no corpus"])
def test_slices_counters_and_flows(corpus, name):
    with dltoolkit.open(corpus / "perfetto_conformance" / name) as run:
        for table, select in SELECTS.items():
            assert multiset(run.sql(select).to_dicts()) == multiset(CASES[name][table]), table
