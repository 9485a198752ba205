import contextlib
import itertools

import pytest

import dltoolkit


@pytest.fixture
def read(tmp_path):
    """Opens bytes as a trace."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def open_bytes(data, **options):
            path = tmp_path / f"{next(numbers)}.bin"
            path.write_bytes(data)
            return stack.enter_context(dltoolkit.open(path, **options))

        yield open_bytes
