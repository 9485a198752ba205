"""The `ingest` command."""

from pathlib import Path
from typing import Any

import click

import dltoolkit
from dltoolkit.cli import options, output
from dltoolkit.cli.limits import limited


@click.command()
@options.path
@options.output_to("store", "STORE", "Created if need be.", required=True)
@options.side_files
@options.strict
@options.trace_processor
@limited
def ingest(path: str, store: Path, **reading: Any) -> None:
    """Add a run to a store of Parquet files, and print its id."""
    run_id = dltoolkit.ingest_into(path, store, show_progress=True, **reading)
    print(run_id)
    with dltoolkit.open(store, run=run_id) as opened:
        output.warn(opened.warnings)
