"""Add to a run's linked tables what only its side files, or its other traces, can tell."""

from dltoolkit.ingest.enrich import jit, recording
from dltoolkit.ingest.enrich.base import Linked


def enrich(run: Linked) -> None:
    recording.apply(run)
    jit.apply(run)
