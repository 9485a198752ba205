"""The programs of many spellings, and the code that is proposed for them.

As a script, this runs all cases of the framework that its argument names.
"""

import importlib
import inspect
import runpy
import sys
from pathlib import Path


def path_of(framework):
    return Path(__file__).parent / "programs" / f"{framework}_forms.py"


def load(framework):
    """The program's names with a set of operands, and a step that runs all its cases."""
    module, path = importlib.import_module(framework), str(path_of(framework))
    program = runpy.run_path(path)
    cases = [
        f for f in program.values() if inspect.isfunction(f) and f.__code__.co_filename == path
    ]
    cases.remove(program["operands"])
    if framework == "jax":
        cases = [module.jit(f, compiler_options=getattr(f, "options", None)) for f in cases]
    given = program["operands"]()

    def run(case):
        wanted = inspect.signature(case).parameters
        return case(**{name: value + 0 for name, value in given.items() if name in wanted})

    def step():
        return [run(case) for case in cases]

    library, times = (program["torch"], 2) if framework == "torch" else (program["jnp"], 4)
    local = {
        "big": library.tile(given["A"], (times, times)),
        "tall": library.tile(given["B"], (times, 1)),
        "band": library.tril(library.triu(given["A"]), 1),
    }
    return program | given | local, step


def runnable(rows):
    """Those whose code is in the program's own names."""
    return [row for row in rows if not row["operands"] and row["rewritten"] != "kept"]


def as_function(code, names):
    """The code as a function of no arguments; for JAX, compiled with its arrays as arguments."""
    arrays = {name: value for name, value in names.items() if type(value) is type(names["A"])}
    *first, last = code.split("; ")
    scope = dict(names)
    exec(f"def run({', '.join(arrays)}): {'; '.join([*first, f'return {last}'])}", scope)
    if "jax" not in names:
        return lambda: scope["run"](**arrays).detach()
    compiled = names["jax"].jit(scope["run"])
    return lambda: compiled(**arrays).block_until_ready()


if __name__ == "__main__":
    _, all_cases = load(sys.argv[1])
    for _ in range(13):
        all_cases()
