"""Tell from a sampled stack what the user's line was doing."""

import functools
import os
import re

from dltoolkit.recording.account import spelling
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import HOME, Stack
from dltoolkit.store.account import Activity, Chore

Seen = tuple[Stack, Activity, str, str, Chore]

SAVING = (
    *("save", "savez", "savez_compressed", "save_file", "save_model", "save_pretrained"),
    *("save_checkpoint", "_save_checkpoint", "save_state", "tree_serialise_leaves"),
    *("to_netcdf", "to_zarr", "to_csv", "savetxt", "msgpack_serialize"),
)
LOADER_FILE = os.path.join("torch", "utils", "data", "dataloader.py")
VALIDATION_FILE = "evaluation_loop.py"  # Lightning's.

# A progress bar also wraps the loop's iterator, and is then above whatever that does.
_PROGRESS = r"/(tqdm/\S+|rich/progress\.py):(update|refresh|display|set_\w+)$|/callbacks/progress/"
_INSTALLED = re.compile(r".*(?:site|dist)-packages/([^/.]+)|.*/lib/python[\d.]+t?/([^/.]+)")
_XLA_COMPILER = os.path.join("jax", "_src", "compiler.py")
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
        r"|/(threading|queue|selectors|connection)\.py:(wait|get|select|poll|join)$"
    ),
    "io": re.compile(
        r"/(logging|pathlib|shutil|gzip|zipfile|tarfile|csv|json|pickle|socket|subprocess|h5py"
        r"|netCDF4|zarr|PIL|tensorboardX?|wandb|mlflow|matplotlib)(/|\.py)"
        rf"|torch/serialization\.py|numpy/lib/_?npyio|pandas/io/|{_PROGRESS}"
    ),
    "eager": re.compile(r"/jax/_src/(?!tree|config)"),
    "numpy": re.compile(r"/(numpy|scipy|pandas|sklearn|xarray)/"),
}
_CHORES: dict[Chore, re.Pattern[str]] = {
    "plot": re.compile(r"/(matplotlib|seaborn|plotly|cartopy)/"),
    "logging": re.compile(r"/(loggers|logging|tensorboardX?|wandb|mlflow)/|/_tensor_str\.py"),
    "metric": re.compile(r"/torchmetrics/|/sklearn/metrics/"),
    "checkpoint": re.compile(
        rf"/model_checkpoint\.py|/orbax/\S+:wait_until_finished$|:(async_save|{'|'.join(SAVING)})$"
    ),
    "load": re.compile(
        r"(?<!/modules/module\.py)"  # Its `load` is a part of `load_state_dict`, and reads no file.
        r":(from_pretrained|load(_file|txt|_from_checkpoint|_dataset)?|genfromtxt"
        r"|read_(csv|parquet|hdf|pickle|json|table)|open_(mf)?dataset)$"
    ),
    "progress": re.compile(_PROGRESS),
    "building": re.compile(r":__init__$"),
}
# A function in C has no frame, so there the line's text must tell.
_C_SIGNS: dict[Activity, re.Pattern[str]] = {
    "sleep": re.compile(r"time\.sleep$"),
    "waiting": re.compile(r".*\.block_until_ready$"),
    "eager": re.compile(r"jax\.(numpy|lax|nn|random|scipy)\."),
    "io": re.compile(r"(open|print|os\.(fsync|system)|pickle\.\w+|.*\.(read|write|flush|tofile))$"),
    "numpy": re.compile(r"(numpy|scipy)\."),
}


def describe(stack: Stack, user_files: UserFiles) -> Seen:
    """The user's lines, the activity, the callee's outermost and innermost function, the chore."""
    own = [n for n, line in enumerate(stack) if user_files[line[0]]]
    if not own:
        return (), "python", "", "", ""
    below = stack[own[-1] + 1 :]
    library = [(_package(file), name) for file, _, name in below if not file.startswith(HOME)]
    same = [".".join(each) for each in library if each[0] == library[0][0]] or [""]
    signs = {sign for file, _, function in below for sign in _signs(file, function)}
    chore: Chore = next((name for name in _CHORES if name in signs), "")
    if any(file.endswith(LOADER_FILE) for file, _, _ in stack):
        chore = "input"
    validates = any(
        file.endswith(VALIDATION_FILE) or f == "evaluation_loop" for file, _, f in stack
    )
    if validates and chore != "plot":
        chore = "validation"  # Lightning's, or that of Transformers.
    return tuple(stack[n] for n in own), _activity(stack, signs), same[0], same[-1], chore


def compiles(stack: Stack) -> bool:
    """Either framework does, or JAX traces a jitted function for that."""
    return any(
        "compile" in _signs(file, function) or function == "trace_to_jaxpr"
        for file, _, function in stack
    )


def is_in_xla_compiler(stack: Stack) -> bool:
    """Unlike the tracing before it, this is work that JAX's cache can keep."""
    return bool(stack) and stack[-1][0].endswith(_XLA_COMPILER) and "compile" in stack[-1][2]


def _activity(stack: Stack, signs: set[str]) -> Activity:
    found: Activity = next((name for name in _SIGNS if name in signs), "python")
    is_jitted = any(line[2] == "__call__" and line[0] == _JITTED_CALL for line in stack)
    return "jitted" if is_jitted and found in ("python", "eager", "numpy") else found


@functools.lru_cache(maxsize=1 << 14)
def _signs(file: str, function: str) -> tuple[str, ...]:
    known = (*_SIGNS.items(), *_CHORES.items())
    return tuple(name for name, sign in known if sign.search(f"{file}:{function}"))


@functools.lru_cache(maxsize=4096)
def in_c(file: str, line: int) -> Activity:
    """For a line that had called no Python. This reads its file, which holds up the program."""
    names = spelling.packages_called(file, line)
    return next((name for name, sign in _C_SIGNS.items() if any(map(sign.match, names))), "python")


@functools.lru_cache(maxsize=4096)
def _package(file: str) -> str:
    match = _INSTALLED.match(file)
    return match[1] or match[2] if match else os.path.basename(file).removesuffix(".py")
