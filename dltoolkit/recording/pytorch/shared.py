"""Notice writes that no operator shows: those through NumPy, to memory that a tensor shares."""

import contextlib
import ctypes
import weakref
import zlib

import torch

from dltoolkit.store.notes import Older

MAX_BYTES = 256 << 20  # Read after each detailed step.


class SharedMemory:
    def __init__(self) -> None:
        self._watched: list[tuple[weakref.ref[torch.Tensor], int | None, Older]] = []
        self._bytes = 0

    def watch(self, tensor: torch.Tensor, older: Older) -> None:
        """PyTorch fixes the size of a storage that it takes from NumPy, or gives to it."""
        is_shared = tensor.is_cpu and not tensor.untyped_storage().resizable()
        if is_shared and self._bytes + older.bytes <= MAX_BYTES:
            self._bytes += older.bytes
            self._watched.append((weakref.ref(tensor), _checksum(tensor), older))
        elif is_shared:  # It cannot be shown to stay the same.
            older.changes = True

    def check(self) -> None:
        for reference, first, older in self._watched:
            if not older.changes and (tensor := reference()) is not None:
                older.changes = _checksum(tensor) != first


def _checksum(tensor: torch.Tensor) -> int | None:
    with contextlib.suppress(RuntimeError):
        if tensor.is_cpu and (storage := tensor.untyped_storage()).data_ptr():
            content = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
            return zlib.crc32(content)
    return None
