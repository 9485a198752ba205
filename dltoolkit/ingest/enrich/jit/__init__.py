"""Enrichment by jit."""

from dltoolkit.ingest.enrich.base import Linked


def apply(run: Linked) -> None:
    pass
