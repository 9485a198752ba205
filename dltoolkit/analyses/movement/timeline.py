"""What a plain trace proves: kernels that only change a layout, and copies there and back."""

from collections.abc import Iterator

from dltoolkit.analyses.movement.case import Call, Case
from dltoolkit.common.places import source_of
from dltoolkit.common.wording import short_name, size
from dltoolkit.db.database import Row
from dltoolkit.store.analysis import Tables
from dltoolkit.store.schema.core import FRAMEWORK

MIN_COPY_BYTES = 1 << 14  # Small copies have the same size by chance.

# cuDNN's and MIOpen's own kernels, around a convolution that wants its channels last.
_REORDERS = """(contains(name, 'nchwToNhwc') OR contains(name, 'nhwcToNchw')
    OR name ^@ 'batched_transpose_')"""
_DOWN = f"direction = 'DtoH' AND op = 'aten::copy_' AND bytes >= {MIN_COPY_BYTES}"

ANY = f"""SELECT bool_or({_REORDERS}) AS reorders, bool_or({_DOWN}) AS downloads
    FROM device_events SEMI JOIN (FROM traces WHERE {FRAMEWORK} = 'pytorch') USING (trace_id)"""

_PLACE = "trace_id, rank, source_file, source_line, source_function, source_exact"

_KERNELS = f"""
SELECT {_PLACE}, mode(name) AS name, list(DISTINCT op) FILTER (op IS NOT NULL) AS ops,
    list((event_id, step, dur_ns)) AS calls
FROM device_events SEMI JOIN (FROM traces WHERE {FRAMEWORK} = 'pytorch') USING (trace_id)
WHERE {_REORDERS} AND dur_ns > 0 GROUP BY ALL"""

# As much goes up as just came down, while the device got no other work. It has some before and
# after in the same step, and no batch was loaded: or else these are a result and the next input.
_ROUND_TRIPS = f"""
WITH ordered AS (
    SELECT *, count(*) FILTER (kind = 'kernel') OVER (mine ORDER BY launch_ns, event_id) AS done,
        count(*) FILTER (kind = 'kernel') OVER mine AS kernels
    FROM device_events WHERE launch_ns IS NOT NULL AND step IS NOT NULL
    WINDOW mine AS (PARTITION BY trace_id, rank, device, step)
), copies AS (
    SELECT *, row_number() OVER (PARTITION BY trace_id, rank, device, step, done, direction, bytes
        ORDER BY launch_ns) AS nth
    FROM ordered WHERE op = 'aten::copy_' AND bytes >= {MIN_COPY_BYTES} AND done > 0
        AND done < kernels AND phase <> 'input'
), pairs AS (
    SELECT d.*, u.op_id AS up_id, u.dur_ns AS up_ns, u.launch_ns AS up_launch_ns
    FROM (FROM copies WHERE {_DOWN}) d JOIN (FROM copies WHERE direction = 'HtoD') u
    USING (trace_id, device, step, done, bytes, nth)
    WHERE u.launch_ns > d.launch_ns AND u.rank IS NOT DISTINCT FROM d.rank
), breaks AS (
    SELECT trace_id, start_ns AS at_ns FROM host_spans WHERE activity IN ('input', 'communication')
    UNION ALL SELECT trace_id, start_ns FROM ops WHERE name ^@ 'c10d::')
SELECT p.* FROM pairs p ASOF LEFT JOIN breaks b
    ON b.trace_id = p.trace_id AND b.at_ns <= up_launch_ns
WHERE NOT coalesce(at_ns >= launch_ns, false) AND dur_ns >= 0 AND up_ns >= 0"""


def reorders(tables: Tables) -> Iterator[Case]:
    for row in tables.rows(_KERNELS):
        calls = [Call(event_id, step, dur_ns, 0.0, None) for event_id, step, dur_ns in row["calls"]]
        name = short_name(row["name"], 40).rpartition("::")[2]
        yield _case(row, "layout kernels", name, sorted(row["ops"] or []), calls)


def round_trips(tables: Tables, known: set[str]) -> Iterator[Case]:
    """Those of the traces `known` have been found in their dataflow graph."""
    for row in tables.rows(_ROUND_TRIPS):
        if row["trace_id"] not in known:
            calls = [
                Call(row[event], row["step"], row[time], 0.0, 2 * row["bytes"])
                for event, time in (("op_id", "dur_ns"), ("up_id", "up_ns"))
            ]
            yield _case(row, "transfer undone", size(row["bytes"]), [row["top_op"]], calls)


def _case(row: Row, kind: str, subject: str, operators: list[str], calls: list[Call]) -> Case:
    return Case(row["trace_id"], row["rank"], kind, source_of(row), subject, operators, calls)
