import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

RECORDING = ("course", "command", "context", "recorded", "planted", "verdicts", "gloo", "workloads")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for the whole run, so that parallel workers read each real trace once."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if os.getenv("PYTEST_XDIST_WORKER") else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DLTOOLKIT_CACHE_DIR", str(base / "shared-cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_children():
    tests = Path(__file__).parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{tests / 'startup'}{os.pathsep}{tests.parent}")
        yield


@pytest.fixture(scope="session")
def corpus():
    """The folder of public traces and reference values, which is not part of the project."""
    if not (folder := os.getenv("DLTOOLKIT_CORPUS")):
        pytest.skip("DLTOOLKIT_CORPUS does not name the folder of public traces")
    return Path(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The files that record take longest. They go first, so that the workers finish together."""
    for item in items:
        if any(word in item.path.name for word in RECORDING):
            item.add_marker("timed")
    items.sort(key=lambda item: not item.get_closest_marker("timed"))
