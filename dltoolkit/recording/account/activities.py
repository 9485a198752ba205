"""Tell from a sampled stack what the user's line was doing."""

import functools
import os
import re

from dltoolkit.recording.account import spelling
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import HOME, Stack
from dltoolkit.store.account import Activity

_INSTALLED = re.compile(r".*(?:site|dist)-packages/([^/.]+)|.*/lib/python[\d.]+t?/([^/.]+)")
_JITTED_CALL = os.path.join(HOME, "xla", "calls.py")

# Each is looked for in the "file:function" of the frames below the user's, in this order.
_SIGNS: dict[Activity, re.Pattern[str]] = {
    "compile": re.compile(
        r"jax/_src/(compiler\.py|interpreters/mlir\.py)|torch/_dynamo/convert_frame\.py"
    ),
    "traceback": re.compile(r"/traceback\.py:(format_stack|extract_stack)"),
    "check": re.compile(r"jax/_src/\S+:(_?check_special|_nan_check_posthook|maybe_find_leaked)"),
    "waiting": re.compile(
        r"jax/_src/\S+:(block_until_ready|_value|device_get)$|torch/\S+:synchronize$"
        r"|/(threading|queue|selectors|connection)\.py:(wait|get|select|poll)$"
    ),
    "io": re.compile(
        r"/(logging|pathlib|shutil|gzip|zipfile|tarfile|csv|json|pickle|socket|subprocess|h5py"
        r"|netCDF4|zarr|PIL|tensorboardX?|wandb|mlflow|matplotlib|tqdm)(/|\.py)"
        r"|torch/serialization\.py|numpy/lib/_?npyio|pandas/io/"
    ),
    "eager": re.compile(r"/jax/_src/(?!tree|config)"),
    "numpy": re.compile(r"/(numpy|scipy|pandas|sklearn|xarray)/"),
}
# A function in C has no frame, so there the line's text must tell.
_C_SIGNS: dict[Activity, re.Pattern[str]] = {
    "sleep": re.compile(r"time\.sleep$"),
    "waiting": re.compile(r".*\.block_until_ready$"),
    "eager": re.compile(r"jax\.(numpy|lax|nn|random|scipy)\."),
    "io": re.compile(r"(open|print|os\.fsync|pickle\.\w+|.*\.(read|write|flush|tofile))$"),
    "numpy": re.compile(r"(numpy|scipy)\."),
}


def describe(stack: Stack, user_files: UserFiles) -> tuple[Stack, Activity, str, str]:
    """The user's lines, the activity, and the outermost and innermost function of the callee."""
    own = [n for n, line in enumerate(stack) if user_files[line[0]]]
    if not own:
        return (), "python", "", ""
    below = stack[own[-1] + 1 :]
    library = [(_package(file), name) for file, _, name in below if not file.startswith(HOME)]
    same = [".".join(each) for each in library if each[0] == library[0][0]] or [""]
    return tuple(stack[n] for n in own), _activity(stack, own[-1]), same[0], same[-1]


def _activity(stack: Stack, last: int) -> Activity:
    signs = {sign for file, _, function in stack[last + 1 :] for sign in _signs(file, function)}
    found: Activity = next((name for name in _SIGNS if name in signs), "python")
    is_jitted = any(line[2] == "__call__" and line[0] == _JITTED_CALL for line in stack)
    return "jitted" if is_jitted and found in ("python", "eager", "numpy") else found


@functools.lru_cache(maxsize=1 << 14)
def _signs(file: str, function: str) -> tuple[Activity, ...]:
    return tuple(name for name, sign in _SIGNS.items() if sign.search(f"{file}:{function}"))


@functools.lru_cache(maxsize=4096)
def in_c(file: str, line: int) -> Activity:
    """For a line that had called no Python. This reads its file, which holds up the program."""
    names = spelling.packages_called(file, line)
    return next((name for name, sign in _C_SIGNS.items() if any(map(sign.match, names))), "python")


@functools.lru_cache(maxsize=4096)
def _package(file: str) -> str:
    match = _INSTALLED.match(file)
    return match[1] or match[2] if match else os.path.basename(file).removesuffix(".py")
