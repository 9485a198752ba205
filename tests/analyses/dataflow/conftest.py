import pytest

import dltoolkit


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    threads = module.get_num_threads()
    module.set_num_threads(1)
    module.manual_seed(0)
    yield module
    module.set_num_threads(threads)


@pytest.fixture
def record(tmp_path_factory):
    """Record a step function in this process, and give the folder."""

    def record_(step):
        folder = tmp_path_factory.mktemp("run")
        with dltoolkit.record(
            folder, warmup=2, steps=3, max_seconds=300, framework="torch"
        ) as recording:
            while not recording.done:
                recording.step(step())
        return folder

    return record_
