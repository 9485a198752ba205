"""Ask the running program which switches for debugging are on, and find where it sets things."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from typing import Any, NamedTuple

from dltoolkit.recording import sources
from dltoolkit.recording.account import intervals, spelling
from dltoolkit.store.account import Place, Switch

_Use = tuple[Place, str]  # Of a word.


class _Known(NamedTuple):
    module: str  # It is asked only if the program has imported it.
    is_on: Callable[[Any], object]
    words: tuple[str, ...]  # By which a program sets it. One in capitals is of the environment.


def _jax(name: str, *words: str) -> _Known:
    option = f"jax_{name}"
    return _Known("jax", lambda jax: getattr(jax.config, option), (option, option.upper(), *words))


def _variable(name: str, *values: str) -> _Known:
    return _Known("os", lambda _: os.getenv(name, "").lower() in values, (name,))


_KNOWN = {
    "anomaly": _Known(
        "torch",
        lambda torch: torch.is_anomaly_enabled(),
        ("detect_anomaly", "set_detect_anomaly", "set_anomaly_enabled"),
    ),
    "deterministic": _Known(
        "torch",
        lambda torch: (
            torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic
        ),
        ("use_deterministic_algorithms", "deterministic", "full_determinism"),
    ),
    "no-cudnn": _Known("torch", lambda torch: not torch.backends.cudnn.enabled, ()),
    "launch-blocking": _variable("CUDA_LAUNCH_BLOCKING", "1"),
    "no-memory-cache": _variable("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
    "platform-allocator": _variable("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
    "distributed-debug": _variable("TORCH_DISTRIBUTED_DEBUG", "detail"),
    "no-dynamo": _variable("TORCHDYNAMO_DISABLE", "1"),
    "no-compile": _variable("TORCH_COMPILE_DISABLE", "1"),
    "disable-jit": _jax("disable_jit", "disable_jit"),
    "debug-nans": _jax("debug_nans", "debug_nans"),
    "debug-infs": _jax("debug_infs", "debug_infs"),
    "tracer-leaks": _jax("check_tracer_leaks", "checking_leaks", "check_tracer_leaks"),
    "jax-checks": _jax("enable_checks", "enable_checks"),
    "tracemalloc": _Known(
        "_tracemalloc", lambda module: module.is_tracing(), ("tracemalloc", "PYTHONTRACEMALLOC")
    ),
    "python-profiler": _Known("cProfile", lambda _: sys.getprofile(), ("cProfile",)),
}

# The words by which a program decides on each subject, the most telling first.
_SUBJECTS = {
    "checkpoint": "every_n_epochs every_n_train_steps train_time_interval save_steps "
    "save_strategy ModelCheckpoint enable_checkpointing",
    "validation": "val_check_interval check_val_every_n_epoch eval_steps eval_strategy "
    "limit_val_batches",
    "logging": "log_every_n_steps logging_steps CSVLogger TensorBoardLogger WandbLogger report_to",
    "progress": "refresh_rate TQDMProgressBar RichProgressBar enable_progress_bar disable_tqdm",
    "trainer": "TrainingArguments Trainer",
    "float64": "jax_enable_x64 set_default_dtype double float64 DoubleTensor from_numpy to_numpy",
    "recomputing": "gradient_checkpointing gradient_checkpointing_enable set_grad_checkpointing",
    "jacobian": "jacrev jacobian",
    "remat": "remat filter_checkpoint checkpoint",
    "jacfwd": "jacfwd",
    "augmenting": "Compose",
    "chunks": "chunks chunksizes",
    "16-bit": "autocast float16 bfloat16 fp16 bf16 mixed_precision precision half",
    "circular padding": "circular",
    "tolerance": "rtol",
    "fixed steps": "ConstantStepSize dt0",
    "threads": "set_num_threads OMP_NUM_THREADS MKL_NUM_THREADS",
    "platform": "JAX_PLATFORMS JAX_PLATFORM_NAME jax_platforms jax_platform_name "
    "CUDA_VISIBLE_DEVICES",
    "noise": "VirtualBrownianTree",
    "step limit": "max_steps",
    "sampler": "NUTS nuts",
    "observed": "obs",
    "nnx": "nnx",
    "autodiff": "set_default_autodiff",
    "deepxde's network": "FNN PFNN",
    "not in deepxde's jax": "NeumannBC RobinBC OperatorBC PointSetOperatorBC Interface2DBC "
    "derivative_order auxiliary_var_function L-BFGS L-BFGS-B NNCG FPDE TimeFPDE IDE PDEOperator",
    "solver": "Tsit5 Dopri5 Dopri8 Bosh3 Heun Midpoint Ralston Euler",
    **{name: name for name in ("Adam", "AdamW", "SGD", "Adagrad", "RMSprop", "NAdam", "RAdam")},
}
# Likewise, for what is slow when it is off.
_SAVERS = {
    "cache": "use_cache",
    "tf32": "set_float32_matmul_precision allow_tf32 fp32_precision jax_default_matmul_precision "
    "default_matmul_precision",
}


def on_now() -> Iterator[str]:
    """Some hold only inside a `with` block, and only for the thread that asks."""
    for name, known in _KNOWN.items():
        with contextlib.suppress(KeyError, AttributeError):
            if known.is_on(sys.modules[known.module]):
                yield name


def locate(name: str, files: list[str], ran: Container[sources.Place]) -> Switch:
    """A line that `ran` in a step comes before one that may never have run."""
    words = _KNOWN[name].words
    found = _ran_first(_mentions(files, words), ran)
    variable = next((word for word in words if word.isupper() and os.getenv(word)), "")
    return Switch(name, *found[0]) if found else Switch(name, None, variable)


def settings(files: list[str], ran: Collection[sources.Place]) -> list[Switch]:
    """One for each subject, each jitted function, transform, kind of compiling and interval."""
    found: dict[str, Switch] = {}
    for subjects, even_off in ((_SUBJECTS, False), (_SAVERS, True)):
        words = {subject: text.split() for subject, text in subjects.items()}
        used = list(_mentions(files, set().union(*words.values()), even_off))
        for subject, own in words.items():
            if uses := _ran_first((use for word in own for use in used if use[1] == word), ran):
                found[subject] = Switch(subject, *uses[0])
    for how, find in (("jit", spelling.jitted), ("transform", spelling.transforms)):
        for place, name in _ran_first(_in_files(files, find), ran):
            found.setdefault(f"{how} {name}", Switch(f"{how} {name}", place, how))
    for place, name in _in_files(files, spelling.compiled):
        if place[:2] in ran:
            found.setdefault(f"compile {name}", Switch(f"compile {name}", place, "torch.compile"))
    return [*found.values(), *intervals.of_files(files, ran)]


def _ran_first(uses: Iterable[_Use], ran: Container[sources.Place]) -> list[_Use]:
    return sorted(uses, key=lambda use: use[0][:2] not in ran)


def _mentions(files: list[str], words: Collection[str], even_off: bool = False) -> Iterator[_Use]:
    return _in_files(files, lambda file: spelling.mentions(file, words, even_off))


def _in_files(
    files: list[str], find: Callable[[str], Iterable[tuple[int, str, str]]]
) -> Iterator[_Use]:
    for file in files:
        for line, function, word in sorted(find(file)):
            yield (file, line, function), word
