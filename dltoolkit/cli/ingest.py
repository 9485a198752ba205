"""The `ingest` command."""

from pathlib import Path
from typing import Annotated, Any

import dltoolkit
from dltoolkit.cli import options, output
from dltoolkit.cli.limits import limited


@limited
@options.reading
def ingest(
    path: options.Input,
    store: Annotated[Path, options.output_to("STORE", "Created if need be.")],
    **reading: Any,
) -> None:
    """Add a run to a store of Parquet files, and print its id."""
    run_id = dltoolkit.ingest_into(path, store, show_progress=True, **reading)
    print(run_id)
    with dltoolkit.open(store, run=run_id) as opened:
        output.warn(opened.warnings)
