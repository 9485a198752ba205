"""Connect whichever frameworks the script imports to whatever finds its steps."""

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

from dltoolkit.recording.folder import Folder
from dltoolkit.recording.patching import after_import
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.settings import Settings
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.steps.finder import Callee, Kind, StepFinder
from dltoolkit.recording.steps.named import NamedStep
from dltoolkit.recording.steps.plain import PlainLoops
from dltoolkit.store.clock import Line

if TYPE_CHECKING:
    from dltoolkit.recording.pytorch.calls import ModelCalls, Updates


class Hooks:
    def __init__(
        self,
        recorder: Recorder,
        folder: Folder,
        settings: Settings,
        user_files: UserFiles,
        step: str | None,
    ) -> None:
        self.named = NamedStep(step, recorder, user_files) if step else None
        self._recorder = recorder
        self._folder = folder
        self._settings = settings
        self._user_files = user_files
        self._finder = StepFinder(recorder, user_files)
        self._plain = PlainLoops(
            recorder, self._finder, user_files, self._is_early, self._is_in_model
        )
        self._on_call = (self.named or self._finder).on_call
        self._updates: Updates | None = None
        self._models: ModelCalls | None = None
        self._has_trained = False

    @property
    def name(self) -> str | None:
        """Of what marks the steps."""
        followed = self._finder.followed
        return self.named.name if self.named else followed.callee.name if followed else None

    @property
    def are_updates_steps(self) -> bool:
        """Whether an optimizer's calls make the steps, and no loop that the source shows."""
        if not (followed := self._finder.followed) or followed.callee.kind is not Kind.UPDATE:
            return False
        return followed.callee.is_step or not followed.loop.block

    def later_training(self) -> Line | None:
        """Where the script may train, if the followed loop does not: that may only make data."""
        if not (followed := self._finder.followed) or followed.callee.kind is not Kind.CALL:
            return None
        return followed.loop.later_training(self._user_files)

    def install(self) -> None:
        self._recorder.scout = self.named or self
        self._recorder.saver.untrained_ns = self._finder.untrained_ns
        after_import("torch", lambda: self._safely(self._attach_torch))
        after_import("jax", lambda: self._safely(self._attach_jax))

    def on_line(self, frame: FrameType) -> None:
        self._plain.on_line(frame)

    def on_entry(self, frame: FrameType) -> None:
        models = self._models
        if models and frame.f_code is models.entry and not (models.is_inside or self._is_early()):
            self._finder.calls += models.watch(frame)

    def look(self, frame: FrameType) -> None:
        if self._models and self._finder.has_left_training(frame):
            self._has_trained = True
            self._models.resume()
        if not self._is_early() and self._finder.running_kind() is not Kind.UPDATE:
            if self._models and self._models.watch(frame):
                self._finder.calls += 1
            else:
                self._plain.look(frame)

    def _on_lesser_call(self, callee: Callee, frame: FrameType) -> None:
        if self._finder.followed or not self._is_early():
            self._finder.on_call(callee, frame)

    def _safely(self, attach: Callable[[], None]) -> None:
        """This runs inside the script's import, of a version that we may never have seen."""
        try:
            attach()
        except Exception as error:
            self._recorder.fail(error)

    def _is_early(self) -> bool:
        """A script that has made an optimizer will soon step it, which marks its steps best."""
        return bool(not self._has_trained and self._updates and self._updates.are_expected())

    def _is_in_model(self) -> bool:
        return bool(self._models and self._models.is_inside)

    def _attach_torch(self) -> None:
        import torch

        from dltoolkit.recording.pytorch import private
        from dltoolkit.recording.pytorch.backend import TorchBackend
        from dltoolkit.recording.pytorch.calls import ModelCalls, Updates

        backend = TorchBackend(self._folder, self._settings, self._user_files)
        private.hide_from_compiler(PlainLoops.on_call, PlainLoops.on_event)
        if self.named:
            self.named.is_compiling = torch.compiler.is_compiling
            private.hide_from_compiler(NamedStep.enter, NamedStep.leave)
            private.hide_from_compiler(self.named.reporting(print), callees=False)
        else:
            self._models = ModelCalls(backend, self._on_lesser_call)
        self._updates = Updates(backend, self._on_call, self._settings.max_seconds)
        self._updates.in_other_thread = self._recorder.saver.note_other_thread
        self._updates.after_capture = self._finder.forget
        self._updates.after_first = self._models.stop if self._models else lambda: None
        self._recorder.attach(backend)

    def _attach_jax(self) -> None:
        from dltoolkit.recording.xla.backend import JaxBackend
        from dltoolkit.recording.xla.calls import JittedCalls
        from dltoolkit.recording.xla.scans import Scans

        backend = JaxBackend()
        scans = Scans(
            self._recorder, backend, None if self.named else self._finder, self._user_files
        )
        calls = JittedCalls(backend, self._on_call, scans)
        calls.on_jit = lambda frame, name: self._recorder.clock.account.note_jit(frame, name)
        if self.named:
            self.named.jitted = calls
        self._recorder.attach(backend)
