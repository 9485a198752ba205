"""Keep what PyTorch's profiler logs as the recording's warnings, out of the script's output."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator

MAX_MESSAGES = 10

# As in `WARNING:2026-01-01 12:00:00 71:71 init.cpp:171] text`, and PyTorch's `[W101 ...] text`.
_LINE = re.compile(
    rb"(?:([A-Z]+):[\d: -]+ \S+:\d+|\[([IWE])\d+ [\d:.]+ \S+:\d+)\] *(.*)", re.DOTALL
)
_SERIOUS = (b"WARNING", b"ERROR")
_WARNING_LEVEL = "2"  # No level hides only the chatter, whose own is higher than the errors'.


@contextlib.contextmanager
def listening(messages: list[str]) -> Iterator[None]:
    """Whatever else is written to standard error meanwhile is passed on afterwards."""
    is_ours = "KINETO_LOG_LEVEL" not in os.environ  # It is read once, when Kineto starts.
    os.environ.setdefault("KINETO_LOG_LEVEL", _WARNING_LEVEL)
    saved = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            if is_ours:
                del os.environ["KINETO_LOG_LEVEL"]
            log.seek(0)
            for line in log:
                _sort(line, messages, is_wanted=not is_ours)


def _sort(line: bytes, messages: list[str], is_wanted: bool) -> None:
    match = _LINE.match(line)
    if is_wanted or not match:
        with contextlib.suppress(OSError):
            os.write(2, line)
    text = match[3].decode(errors="replace").strip() if match else line.decode(errors="replace")
    is_serious = match[1] in _SERIOUS if match else "CUPTI" in text
    if is_serious and text.strip() not in messages and len(messages) < MAX_MESSAGES:
        messages.append(text.strip())
