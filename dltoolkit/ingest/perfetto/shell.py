"""Find Perfetto's trace_processor program, and run it as a server on the loopback interface.

The `perfetto` package can start it too, but downloads it by default, and probes the server through
whatever proxy the environment names.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from dltoolkit.common.errors import reason
from dltoolkit.ingest.stage import Stage

PROGRAMS = ("trace_processor_shell", "trace_processor")
LOOPBACK = "127.0.0.1"
START_SECONDS = 60
SCRIPT_BYTES = 1 << 20


def named(binary: str, stage: Stage) -> str:
    """The program that the user asked for."""
    path = os.path.expanduser(binary)
    found = shutil.which(os.path.abspath(path)) or shutil.which(path)
    if found is None:
        raise stage.refusal(f"--trace-processor {binary} is not a program that can be run.")
    if _downloads(found):
        raise stage.refusal(
            f"--trace-processor {binary} is the script that downloads trace_processor. Give the "
            "program itself, which that script keeps in ~/.local/share/perfetto/prebuilts."
        )
    return found


def on_path() -> str | None:
    found = (shutil.which(name, path=folder) for name in PROGRAMS for folder in os.get_exec_path())
    return next((path for path in found if path and not _downloads(path)), None)


def _downloads(path: str) -> bool:
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        head = file.read(SCRIPT_BYTES)
        return head.startswith(b"#!") and b"perfetto" in head and b"prebuilt" in head
    return False


@contextlib.contextmanager
def serving(binary: str, stage: Stage) -> Iterator[str]:
    """The address of a server that lasts as long as the block."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    log = stage.scratch_file(".log")
    command = [binary, "-D", "--http-port", str(port), "--no-ftrace-raw"]
    try:
        with log.open("wb") as output:
            server = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )
    except OSError as error:
        raise stage.refusal(f"{binary} cannot be run: {reason(error)}.") from error
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise stage.refusal(f"{binary} did not start as trace_processor. {said}".strip())
            time.sleep(0.05)
        yield f"{LOOPBACK}:{port}"
    finally:
        server.kill()
        server.wait()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0
