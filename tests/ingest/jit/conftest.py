import functools
import os

import pytest
from support import cli

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), "1"
)


@pytest.fixture(scope="session")
def record_script(tmp_path_factory):
    """Record a script with `dltoolkit record`, once for all tests. Gives the folder."""
    environment = os.environ | ONE_THREAD | {"JAX_PLATFORMS": "cpu"}
    # Otherwise each cold compile first builds a probe for every vector instruction set.
    environment["TORCHINDUCTOR_VEC_ISA_OK"] = "0"

    @functools.cache
    def record(script, *arguments, step=None):
        pytest.importorskip("jax" if script.name.startswith("jax") else "torch")
        folder = tmp_path_factory.mktemp(script.stem)
        options = ["--no-report", *(["--step", step] if step else [])]
        done = cli("record", "-o", folder, *options, script, *arguments, env=environment)
        assert done.returncode == 0, done.stderr
        return folder

    return record
