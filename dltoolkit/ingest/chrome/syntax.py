"""Where JSON values end, and where events probably start."""

import enum
import re

import msgspec

Text = bytes | memoryview

_SKIP = msgspec.json.Decoder(msgspec.Raw).decode
_TRAILING = "JSON is malformed: trailing characters (byte "


def _any_run(*choices: bytes) -> bytes:
    """A possessive repeat. Before Python 3.11.5 it ends wherever its last choice failed."""
    return b"(?:%s|(?!))*+" % b"|".join(choices)


def _nested(depth: int) -> bytes:
    inner = [_nested(depth - 1)] if depth > 1 else []
    return rb"\{" + _any_run(rb"[^{}]++", *inner) + rb"\}"


# An object with a phase among its own keys, in any place. Braces in strings can mislead it.
_EVENT = rb"\{" + _any_run(rb'[^{}"]++', rb'"(?!ph"\s*:\s*")', _nested(8)) + b'"ph"'
EVENT = re.compile(_EVENT)
CUT = re.compile(rb"\}\s*+,(?=\s*+" + _EVENT + rb")")


class NoValue(enum.Enum):
    UNFINISHED = enum.auto()  # Valid as far as it goes.
    INVALID = enum.auto()


def value_end(text: Text) -> int | NoValue:
    """The length of the value that opens `text`, with the space after it. UTF-8 is not checked."""
    try:
        _SKIP(text)
    except msgspec.DecodeError as error:
        message = str(error)
        if message.startswith(_TRAILING):
            return int(message[len(_TRAILING) : -1]) - 1
        return NoValue.UNFINISHED if "truncated" in message else NoValue.INVALID
    except RecursionError:
        return NoValue.INVALID
    return len(text)


def is_valid(*pieces: Text) -> bool:
    """Whether the pieces, joined, are exactly one value."""
    text = b"".join(pieces)
    return value_end(text) == len(text)
