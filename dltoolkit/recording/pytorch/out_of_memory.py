"""Save a memory snapshot when the job dies for lack of GPU memory.

Nothing runs until an allocation fails. The allocator's history stays off, since it would slow every
allocation; a script that switches it on has it saved too.
"""

import contextlib
import pickle
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dltoolkit.common.errors import reason
from dltoolkit.recording.pytorch.census import TorchCensus
from dltoolkit.recording.settings import say
from dltoolkit.recording.sources import UserFiles


class OutOfMemoryWatch:
    def __init__(self) -> None:
        self._snapshot: dict[str, Any] | None = None
        self._failure: dict[str, Any] = {}
        self._device = 0
        # Attaching would start the driver, so it waits until the script has done that.
        with contextlib.suppress(Exception):
            torch.cuda._lazy_call(self._attach)

    def _attach(self) -> None:
        with contextlib.suppress(Exception):  # It would fail the script's first use of the GPU.
            torch._C._cuda_attach_out_of_memory_observer(self._on_failure)

    def _on_failure(self, device: int, size: int, device_total: int, device_free: int) -> None:
        """Before the error is raised, since tensors are freed as it unwinds. It may be caught."""
        self._snapshot, self._device = None, device
        self._failure = {"action": "oom", "size": size, "time_us": time.time_ns() // 1000}
        self._failure |= {"device_total": device_total, "device_free": device_free}
        with contextlib.suppress(Exception):  # It would take the place of the script's error.
            self._snapshot = torch.cuda.memory._snapshot()

    def save(self, error: BaseException | None, path: Path, user_files: UserFiles) -> None:
        """If the job ends with this error, and that is the failure or follows from it."""
        cause = next((e for e in _chain(error) if isinstance(e, torch.cuda.OutOfMemoryError)), None)
        is_success = isinstance(error, SystemExit) and not error.code
        if not cause or is_success or not (snapshot := self._snapshot):
            return
        try:
            with contextlib.suppress(Exception):  # It looks at every object of the program.
                _add_roles(snapshot, user_files)
            path.write_bytes(pickle.dumps(self._with_failure(snapshot, cause), protocol=4))
            say(f"The GPU ran out of memory. A snapshot of it is in {path}.")
        except Exception as fault:
            say(f"The GPU ran out of memory, and no snapshot could be saved: {reason(fault)}.")

    def _with_failure(self, snapshot: dict[str, Any], error: BaseException) -> dict[str, Any]:
        """Without the allocator's settings, which come from the environment."""
        histories = snapshot.get("device_traces") or []
        histories += [[] for _ in range(self._device + 1 - len(histories))]
        events = histories[self._device]
        actions = [event["action"] for event in events]
        if "oom" in actions:
            del events[len(events) - 1 - actions[::-1].index("oom")]
        # The traceback has the script's line even if autograd's own thread asked.
        frames = [
            {"filename": frame.f_code.co_filename, "line": line, "name": frame.f_code.co_name}
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        events.append(self._failure | {"addr": 0, "stream": 0, "frames": frames[::-1]})
        return {"segments": snapshot["segments"], "device_traces": histories}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _add_roles(snapshot: dict[str, Any], user_files: UserFiles) -> None:
    roles = {tensor.address: tensor.role for tensor in TorchCensus().finish(user_files).older}
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            if role := roles.get(address):
                block["role"] = role
            address += block["size"]
