"""Record from inside a program, such as a notebook."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from dltoolkit.recording.backend import Backend
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.settings import Detail, Settings
from dltoolkit.recording.sources import UserFiles

Framework = Literal["torch", "jax"]


class Recording:
    """A recording in progress. Made by `dltoolkit.record`."""

    def __init__(self, recorder: Recorder, backend: Backend) -> None:
        self._recorder = recorder
        self._backend = backend

    def step(self, result: object = None) -> None:
        """Say that a step has ended. With JAX, pass what it computed, so that it is waited for."""
        if result is None and self._backend.name == "jax" and self._recorder.is_active:
            self._backend.synchronize()
        self._recorder.step(self._backend, result)

    @property
    def done(self) -> bool:
        """Whether the loop may stop, since nothing more will be recorded."""
        return not self._recorder.is_active


@contextlib.contextmanager
def record(
    folder: str | os.PathLike[str],
    *,
    warmup: int = Settings.warmup,
    steps: int = Settings.steps,
    detail: Detail = Settings.detail,
    max_seconds: float = Settings.max_seconds,
    framework: Framework | None = None,
) -> Iterator[Recording]:
    """Record the block into `folder`. Call `step()` on the result at the end of each step.

    After `warmup` steps, `steps` are timed. Unless `detail` is "light", two more give exact lines.
    A block without steps is recorded for at most `max_seconds`. `framework` is needed only if
    both torch and jax have been imported.
    """
    settings = Settings(warmup, steps, detail, max_seconds)
    imported = [name for name in ("torch", "jax") if name in sys.modules]
    if framework not in ("torch", "jax") and (framework or len(imported) != 1):
        raise ValueError("Say which to record, with framework='torch' or framework='jax'.")
    place = Folder.of_this_process(Path(folder).expanduser())
    backend = make_backend(framework or imported[0], place, settings)
    place.claim()
    recorder = Recorder(place, settings, UserFiles())
    try:
        recorder.attach(backend)
        yield Recording(recorder, backend)
    finally:
        recorder.finish()


def make_backend(framework: str, folder: Folder, settings: Settings) -> Backend:
    if framework == "jax":
        from dltoolkit.recording.jax_backend import JaxBackend

        return JaxBackend()
    from dltoolkit.recording.torch_backend import TorchBackend

    return TorchBackend(folder, settings)
