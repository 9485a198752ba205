import pytest
from batch_support import Inline, contents, small_archive

import dltoolkit
from dltoolkit.batch import engines, summary
from dltoolkit.store.schema.fleet import SUMMARIES


@pytest.fixture
def inline(monkeypatch):
    engine = Inline()
    monkeypatch.setattr(engines, "choose", lambda *_: engine)
    return engine


@pytest.fixture
def quick(inline, monkeypatch):
    """Also leaves the rules out, for tests of which files form which run."""

    def make(run):
        row = {key: getattr(run.manifest, key) for key in ("run_id", "name", "source", "job_id")}
        return {name: [] for name in SUMMARIES} | {"runs": [row]}

    monkeypatch.setattr(summary, "make", make)
    return inline


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """A small archive, and what a batch makes of it when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("undisturbed")
    archive = small_archive(folder / "archive")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engines, "choose", lambda *_: Inline())
        dltoolkit.batch_into(archive, folder / "store")
    return archive, contents(folder / "store")
