"""Read a pickle that holds only lists, dictionaries, text and numbers.

Python's own unpickler is not used. Even if it may import nothing, a few bytes can make it allocate
gigabytes, or hash a nested tuple for ever. Here no instruction imports or calls anything, and time
and memory are in proportion to the file.
"""

import pickle as op
import struct
from typing import Any

MAX_STACK = 100_000  # Python writes items in batches of 1,000.
BYTES_PER_CONTAINER = 12  # A snapshot has 30 or more.

_NAMING = (op.GLOBAL, op.STACK_GLOBAL, op.INST, op.EXT1, op.EXT2, op.EXT4)
_CALLING = (op.REDUCE, op.BUILD, op.OBJ, op.NEWOBJ, op.NEWOBJ_EX, op.PERSID, op.BINPERSID)
_CONSTANTS = {op.NONE[0]: None, op.NEWTRUE[0]: True, op.NEWFALSE[0]: False}
_SKIPPED = {op.PROTO[0]: 1, op.FRAME[0]: 8}
_LENGTH = struct.Struct("<I")
_NUMBERS = {
    op.BININT1[0]: struct.Struct("B"),
    op.BININT2[0]: struct.Struct("<H"),
    op.BININT[0]: struct.Struct("<i"),
    op.BINFLOAT[0]: struct.Struct(">d"),
}
_TUPLES = {op.EMPTY_TUPLE[0]: 0, op.TUPLE1[0]: 1, op.TUPLE2[0]: 2, op.TUPLE3[0]: 3}
_GET, _LONG_GET, _PUT, _LONG_PUT = op.BINGET + op.LONG_BINGET + op.BINPUT + op.LONG_BINPUT
_MEMOIZE, _MARK, _STOP, _LONG = op.MEMOIZE + op.MARK + op.STOP + op.LONG1
_SHORT_TEXT, _TEXT = op.SHORT_BINUNICODE + op.BINUNICODE
_DICT, _LIST, _TUPLE = op.EMPTY_DICT + op.EMPTY_LIST + op.TUPLE
_APPEND, _APPENDS, _SET, _SETS = op.APPEND + op.APPENDS + op.SETITEM + op.SETITEMS


class RefusedError(Exception):
    """Its message goes after the file's name."""


def loads(data: bytes) -> Any:
    """Tuples become lists. Items whose key is no text are left out."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: list[Any] = []
    at = containers = 0
    try:
        while True:
            code = data[at]
            at += 1
            if code == _GET:
                stack.append(memo[data[at]])
                at += 1
            elif code == _LONG_GET:
                stack.append(memo[_LENGTH.unpack_from(data, at)[0]])
                at += 4
            elif code == _MEMOIZE:
                memo.append(stack[-1])
            elif number := _NUMBERS.get(code):
                stack.append(number.unpack_from(data, at)[0])
                at += number.size
            elif code == _MARK:
                marks.append(len(stack))
            elif code in (_APPEND, _APPENDS):
                items = _take(stack, marks.pop() if code == _APPENDS else len(stack) - 1)
                list.extend(stack[-1], items)
            elif code in (_SET, _SETS):
                items = _take(stack, marks.pop() if code == _SETS else len(stack) - 2)
                pairs = zip(items[::2], items[1::2], strict=True)
                dict.update(stack[-1], [pair for pair in pairs if type(pair[0]) is str])
            elif code in (_DICT, _LIST, _TUPLE) or code in _TUPLES:
                containers += 1
                if containers > 1000 + at // BYTES_PER_CONTAINER:
                    raise ValueError
                first = marks.pop() if code == _TUPLE else len(stack) - _TUPLES.get(code, 0)
                stack.append({} if code == _DICT else _take(stack, first))
            elif code == _LONG:
                start, at = at + 1, at + 1 + data[at]
                stack.append(int.from_bytes(data[start:at], "little", signed=True))
            elif code in (_SHORT_TEXT, _TEXT):
                start = at + (4 if code == _TEXT else 1)
                at = start + int.from_bytes(data[at:start], "little")
                stack.append(data[start:at].decode(errors="replace"))
            elif code in (_PUT, _LONG_PUT):
                start, at = at, at + (4 if code == _LONG_PUT else 1)
                if int.from_bytes(data[start:at], "little") != len(memo):
                    raise ValueError
                memo.append(stack[-1])
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif code in _SKIPPED:
                at += _SKIPPED[code]
            elif code == _STOP and len(stack) == 1:
                return stack[0]
            elif bytes([code]) in (*_NAMING, *_CALLING):
                raise RefusedError(
                    f"names a Python class or function at byte {at - 1:,}, which a memory snapshot "
                    "never does. It is refused, and nothing in it was imported or run."
                )
            else:
                raise ValueError
            if len(stack) + len(marks) > MAX_STACK:
                raise ValueError
    except (IndexError, TypeError, ValueError, struct.error):
        if at + 8 > len(data):
            raise RefusedError(
                f"is a memory snapshot that is cut off after {len(data):,} bytes. Was the job "
                "killed while it was being written, or the copy interrupted?"
            ) from None
        raise RefusedError(f"is a memory snapshot that is corrupt near byte {at:,}.") from None


def _take(stack: list[Any], first: int) -> list[Any]:
    items = stack[first:]
    del stack[first:]
    return items
