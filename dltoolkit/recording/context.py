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
from dltoolkit.recording.stacks import stack_of
from dltoolkit.recording.syntax import Loop

Framework = Literal["torch", "jax"]


class Recording:
    """A recording in progress. Made by `dltoolkit.record`."""

    def __init__(self, recorder: Recorder, backend: Backend) -> None:
        self._recorder = recorder
        self._backend = backend
        self._is_followed = False

    def step(self, result: object = None) -> None:
        """Say that a step has ended. With JAX, pass what it computed, so that it is waited for."""
        if self._is_followed:
            self._recorder.step(self._backend, result)
        else:
            loop = Loop.above(stack_of(sys._getframe(1)))
            self._is_followed = self._recorder.follow(self._backend, loop, 1)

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
    user_files = UserFiles()
    backend = make_backend(framework or imported[0], place, settings, user_files)
    place.claim()
    recorder = Recorder(place, settings, user_files)
    try:
        recorder.attach(backend)
        yield Recording(recorder, backend)
    finally:
        recorder.finish()


def make_backend(
    framework: str, folder: Folder, settings: Settings, user_files: UserFiles
) -> Backend:
    if framework == "jax":
        from dltoolkit.recording.xla.backend import JaxBackend

        return JaxBackend()
    from dltoolkit.recording.pytorch.backend import TorchBackend

    return TorchBackend(folder, settings, user_files)
