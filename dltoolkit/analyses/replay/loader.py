"""A loader's workers are in no trace. Where a rank keeps waiting for them, they set its pace."""

import numpy as np

from dltoolkit.analyses.replay.columns import Array
from dltoolkit.analyses.replay.graph import DependencyGraph
from dltoolkit.analyses.replay.records import CAUSES
from dltoolkit.analyses.replay.sample import Sample
from dltoolkit.db.database import literal
from dltoolkit.store.analysis import Tables

WAITING_SHARE = 0.10
LONG_WAIT_NS = 5_000_000  # Receiving a batch that is ready takes less.
RECURRING = 2  # A single wait may be the start of an epoch.


def pace_ns(tables: Tables, sample: Sample, graph: DependencyGraph) -> Array:
    """For each lane, the time that the workers need for a lap's batches; 0 if they keep up."""
    pieces = graph.pieces
    long = (pieces.cause == CAUSES.index("input")) & (pieces.dur >= LONG_WAIT_NS)
    lanes, count = pieces.lane[long].astype(int), len(sample.lanes)
    lap_ns = np.array([lane.to_ns - lane.from_ns for lane in sample.lanes], float)
    bound = np.bincount(lanes, minlength=count) >= RECURRING
    bound &= np.bincount(lanes, pieces.dur[long], count) >= WAITING_SHARE * lap_ns
    has_workers = f"SELECT has_workers FROM main_loaders WHERE run_id = {literal(sample.run_id)}"
    paces: Array = lap_ns * (bound & bool(bound.any() and tables.scalar(has_workers)))
    return paces
