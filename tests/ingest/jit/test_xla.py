"""From XLA's kernels to scopes and lines, and the reasons for which JAX compiles again."""

import os
import subprocess
import sys

import pytest
from support import select

import dltoolkit
from dltoolkit.models.hlo import scopes

PROGRAM = """
import sys
import jax
import jax.numpy as jnp

def grows(x):
    return jnp.sin(x) + 1

def twice(x, w):
    x = jax.nn.relu(x @ w)
    return jax.nn.relu(x @ w)

grown, square = jax.jit(grows), jnp.ones((64, 64))
inputs = [jnp.ones((size, 3)) for size in (4, 5)]
with jax.profiler.trace(sys.argv[1]):
    results = [grown(x) for x in inputs]
    again = [jax.jit(lambda x: x * 3) for _ in inputs]
    results += [function(square) for function in again]
    results.append(jax.jit(twice)(square, square))
    results.append(jnp.tanh(square))
    results.append(jnp.tanh(square))
    jax.block_until_ready(results)
"""


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    pytest.importorskip("jax")
    folder = tmp_path_factory.mktemp("jax")
    (folder / "program.py").write_text(PROGRAM)
    command = [sys.executable, folder / "program.py", folder / "out"]
    subprocess.run(command, check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    return next(folder.glob("out/**/*.xplane.pb"))


def test_the_reason_for_a_recompile_comes_from_comparing_programs(profile):
    reasons = dict(select(profile, "SELECT function, reason FROM recompiles"))
    assert reasons["grows"] == "x changed from f32[4,3] to f32[5,3]"
    assert "jitted anew" in reasons["<lambda>"]
    assert reasons["twice"] is None


def test_a_constant_shared_by_two_lines_does_not_join_them(profile):
    sql = "SELECT lines[-3:] FROM fusions WHERE list_contains(ops, 'maximum') ORDER BY 1"
    assert select(profile, sql) == [(":10",), (":11",)]


def test_a_function_called_outside_jit_is_not_charged_to_its_first_caller(profile):
    sql = "SELECT source_line FROM fusion_sources WHERE op = 'tanh'"
    assert select(profile, sql) == [(None,)]


def test_damaged_hlo_is_reported_and_the_trace_still_read(profile, tmp_path):
    [(proto,)] = select(profile, "SELECT proto FROM hlo_modules WHERE name = 'jit_twice'")
    damaged = tmp_path / profile.name
    damaged.write_bytes(profile.read_bytes().replace(proto, b"\xff" * len(proto)))
    with dltoolkit.open(damaged) as run:
        assert any("jit_twice is damaged" in warning for warning in run.analyze().warnings)
        regions = set(run.sql("SELECT region FROM fusion_sources")["region"])
    assert "jit_grows" in regions
    assert "jit_twice" not in regions


@pytest.mark.parametrize(
    ("op_name", "phase", "module"),
    [
        ("jit(f)/jit(main)/Net/Dense_0/dot_general", "forward", "Net.Dense_0"),
        ("jit(f)/transpose(jvp(Net/block))/attn/jit(relu)/max", "backward", "Net.block.attn"),
        ("jit(f)/vmap(jvp())/while/body/cell/transpose", "forward", "cell"),
        ("jit(f)/jvp(bsd,de->bse)/dot_general;jit(f)/other/add", "forward", None),
        ("weights['first']", None, None),
    ],
)
def test_an_op_name_gives_direction_and_scopes(op_name, phase, module):
    assert (scopes.phase(op_name), scopes.module(op_name)) == (phase, module)


def test_the_public_convolution_resolves_as_in_xprof(corpus):
    path = corpus / "traces/xplane/jax08_mi300_conv.xplane.pb"
    place = [("/workspace/traces/generate_conv_trace.py", 23)]
    for table, column in (("fusion_sources", "fusion"), ("kernels", "op")):
        sql = f"SELECT DISTINCT source_file, source_line FROM {table} WHERE {column}"
        assert select(path, f"{sql} = 'input_transpose_fusion'") == place
