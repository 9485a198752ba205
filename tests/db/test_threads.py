"""Threads that share a database."""

import re
import threading
import time

import pytest
from support import SAMPLES

import dltoolkit
from dltoolkit.db import database
from dltoolkit.db.threads import SharedDatabase

ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000000)"


@pytest.fixture
def team():
    with database.temporary() as db:
        yield SharedDatabase(db, turns=2)


def test_what_several_ask_for_is_made_once(team):
    made = []

    def make():
        time.sleep(0.02)
        made.append(threading.current_thread())
        return 10

    assert team.each(lambda n: n + team.once("key", make), range(6)) == list(range(10, 16))
    assert len(made) == 1


def test_no_more_run_at_once_than_there_are_turns(team):
    running, both = [], threading.Barrier(2)

    def count(number):
        with team.turn():
            running.append(number)
            both.wait(30)
            time.sleep(0.01)
            seen = len(running)
            both.wait(30)
            running.remove(number)
        return seen

    assert set(team.each(count, range(6))) == {2}


def test_an_error_stops_a_query_that_would_never_end(team):
    started = threading.Event()

    def work(fails):
        if fails:
            started.wait(30)
            raise LookupError
        with team.turn() as db:
            started.set()
            time.sleep(0.05)  # The first interruption comes too early.
            db.execute(ENDLESS).fetchall()

    with pytest.raises(LookupError):
        team.each(work, [True, False])
    with team.turn() as db:
        assert database.scalar(db, "SELECT 1") == 1


def test_an_analysis_that_was_interrupted_can_be_asked_for_again(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with dltoolkit.open(SAMPLES / "synthetic_gpu.json.gz") as run:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(database, "conform", interrupt)  # Its rows are loaded by then.
            run.sql("FROM critical_path")
        assert set(run.sql("FROM critical_path")["place"]) == {"host", "device"}


def test_analyses_import_the_costs_as_a_package():
    """A thread that imports one of its modules can deadlock with one that imports the package."""
    modules = (SAMPLES.parent / "dltoolkit/analyses").rglob("*.py")
    assert not [path for path in modules if re.search(r"dltoolkit\.costs\.", path.read_text())]


def test_one_thread_gives_the_same_report(tmp_path, monkeypatch):
    dltoolkit.ingest_into(SAMPLES / "synthetic_gpu.json.gz", tmp_path)
    reports = []
    for threads in ("1", "2"):
        monkeypatch.setenv("DLTOOLKIT_THREADS", threads)
        with dltoolkit.open(tmp_path) as run:
            reports.append(run.analyze().to_json())
    assert reports[0] == reports[1]
