"""Find the END of each BEGIN."""

from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dltoolkit.db.arrays import Ints, from_arrow, stream, to_arrow
from dltoolkit.db.database import read_parquet
from dltoolkit.ingest.perfetto.spool import Phase
from dltoolkit.ingest.stage import Stage


class Pairing(Enum):
    """Which BEGIN of its lane an END closes."""

    BY_TIME = auto()  # The format's rule: the last one still open at its time.
    BY_POSITION = auto()  # rocprofv3 writes each slice's pair together, in no order of time.
    IN_TURN = auto()  # PyTorch writes a group's BEGINs, then their ENDs in the same order.


_EDGES = f"""SELECT lane, position, ts, (phase = {Phase.END})::BIGINT AS is_end FROM records
    WHERE phase IN ({Phase.BEGIN}, {Phase.END})"""
_IN_TURN = f"""
WITH turns AS NOT MATERIALIZED (
    SELECT *, row_number() OVER (PARTITION BY lane, is_end ORDER BY position) AS turn
    FROM ({_EDGES}))
SELECT b.position, e.position AS end_position, e.ts AS end_ts
FROM (FROM turns WHERE is_end = 0) b JOIN (FROM turns WHERE is_end = 1) e USING (lane, turn)"""
_SCHEMA = pa.schema(dict.fromkeys(("position", "end_position", "end_ts"), pa.int64()))


def select_pairs(stage: Stage, pairing: Pairing) -> str:
    """A SELECT with the `position` of each BEGIN that ends, its `end_position` and `end_ts`."""
    if pairing is Pairing.IN_TURN:
        return _IN_TURN
    order = "ts, position" if pairing is Pairing.BY_TIME else "position"
    path = stage.scratch_file(".parquet")
    carried = np.empty((4, 0), np.int64)
    with path.open("wb") as file, pq.ParquetWriter(file, _SCHEMA, use_dictionary=False) as writer:
        for batch in stream(stage.db, f"{_EDGES} ORDER BY lane, {order}"):
            edges = np.hstack([carried, [from_arrow(column) for column in batch.columns]])
            lane, position, ts, is_end = edges
            begins, ends = _match(lane, is_end)
            columns = [to_arrow(column) for column in (position[begins], position[ends], ts[ends])]
            writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=_SCHEMA))
            still_open = (lane == lane[-1]) & (is_end == 0)
            still_open[begins] = False
            carried = edges[:, still_open]
    return f"FROM {read_parquet([path])}"


def _match(lane: Ints, is_end: Ints) -> tuple[Ints, Ints]:
    """The rows of the pairs that a stack for each lane would give. Rows are sorted by lane.

    Number each edge by the height of the stack with its slice on top. Among the edges of a lane at
    one height, a BEGIN is followed by its END, and an END with nothing open follows no BEGIN.
    """
    height = np.cumsum(1 - 2 * is_end) + is_end
    order = np.argsort(height, kind="stable")
    first, second = order[:-1], order[1:]
    paired = (is_end[first] < is_end[second]) & (lane[first] == lane[second])
    paired &= height[first] == height[second]
    return first[paired], second[paired]
