"""The committed recordings are of today's programs, and a release's recordings open whole."""

import json
import re
from pathlib import Path

import pytest
from recorded_runs import FOLDER, PROGRAMS, PROJECT, recorded_run
from support import ROOT

import dltoolkit

MAX_BYTES = 8_000_000
WITH_NOTES = [name for name, program in PROGRAMS.items() if not program.plain_profiler]


def notes_of(name):
    return [json.loads(path.read_text()) for path in recorded_run(name).glob("*.dltoolkit.json")]


def test_each_program_has_its_archive_and_they_are_small():
    sizes = {path.name: path.stat().st_size for path in FOLDER.glob("*.tar.xz")}
    assert sizes.keys() == {f"{name}.tar.xz" for name in PROGRAMS}
    assert sum(sizes.values()) < MAX_BYTES


def test_the_lines_that_ran_are_still_those_of_the_programs():
    stale = set()
    for name in WITH_NOTES:
        quoted = [item for notes in notes_of(name) for item in notes["lines"].items()]
        assert quoted, name
        for file, lines in quoted:
            source = PROGRAMS[name].text or (ROOT / Path(file).relative_to(PROJECT)).read_text()
            today = dict(enumerate(source.splitlines(), 1))
            if any(today.get(int(number)) != text for number, text in lines.items()):
                stale.add(name)
    assert not stale, "Record these again, as tests/recorded_runs/README.md says."


def test_no_recording_names_a_machine():
    for name in PROGRAMS:
        for path in filter(Path.is_file, recorded_run(name).rglob("*")):
            assert not re.search(
                rb'/(home|root|Users)/|"host_name": "(?!localhost")', path.read_bytes()
            ), path


@pytest.mark.parametrize("name", ["cnn", "compiled-cnn", "compiled-jax_mlp", "slow_rank-2"])
def test_a_recording_of_the_release_opens_whole(name):
    """One of each kind. What the notes and the raw files hold is the measure."""
    notes, folder = notes_of(name), recorded_run(name)
    with dltoolkit.open(folder) as run:
        assert run.warnings == []
        steps = run.sql("SELECT list(step ORDER BY step) FROM steps GROUP BY trace_id").rows()
        assert steps == [(each["trace"]["steps"],) for each in notes]
        tables = ["dataflow_nodes"]
        tables += ["tensors", "allocations"] if notes[0]["memory"] else []
        tables += ["compiled_events", "fusion_sources"] if name.startswith("compiled") else []
        for table in tables:
            assert run.sql(f"SELECT count(DISTINCT trace_id) FROM {table}").item() == len(notes)
        assert run.sql("SELECT DISTINCT origin FROM device_specs").item() == "calibration"
        if traces := list(folder.glob("timed*.pt.trace.json")):
            events = [e for path in traces for e in json.loads(path.read_text())["traceEvents"]]
            operators = [e for e in events if e["name"].startswith("aten::")]
            assert run.sql("SELECT count(*) FROM ops WHERE name ^@ 'aten::'").item() == len(
                operators
            )
