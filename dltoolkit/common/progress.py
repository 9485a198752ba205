"""A progress bar on standard error, when that is a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

QUIET_BELOW_BYTES = 1 << 20  # Smaller inputs are read before a bar could be seen.


@contextlib.contextmanager
def reading(total_bytes: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of bytes read."""
    if not (wanted and total_bytes >= QUIET_BELOW_BYTES and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=total_bytes)

        def advance(count: int) -> None:
            bar.advance(task, count)
            if bar.tasks[0].completed >= total_bytes:
                bar.update(task, description="Linking", total=total_bytes + 1)

        yield advance
