"""Tell apart the ranks that a tool has merged into one file."""

import re

from dltoolkit.db.database import rows, scalar
from dltoolkit.ingest.stage import Stage

# Such as `rank 3`, `[TP01] 4100`, `[TP00-DP01] 7` or `Worker_TP1`.
_PLACE = re.compile(r"(?i)(?<![a-z])(rank|[tdpec]p)[ _:=-]?(\d{1,6})(?!\d)")
_INNERMOST_LAST = ("pp", "dp", "cp", "tp", "ep")


def rank_in_file(stage: Stage) -> str:
    """SQL for the rank of a row of `raw_slices`; NULL if the file is one rank's.

    Some tools put the rank among each event's arguments, and others in each process's name.
    """
    select = """SELECT bool_and(json_exists(coalesce(args, '{}'), 'rank'))
        FROM (SELECT args FROM raw_slices WHERE dur_ns > 0 LIMIT 100)"""
    if scalar(stage.db, select):
        return "try_cast(args ->> 'rank' AS INTEGER)"
    if ranks := _by_name(stage):
        return f"CASE pid {' '.join(f'WHEN {pid} THEN {n}' for pid, n in ranks.items())} END"
    return "NULL"


def _by_name(stage: Stage) -> dict[int, int]:
    places = {}
    for row in rows(stage.db, "SELECT DISTINCT pid, process_name FROM raw_threads"):
        found = {axis.lower(): int(n) for axis, n in _PLACE.findall(row["process_name"] or "")}
        if found and row["pid"] is not None:
            axes = ["rank"] if "rank" in found else _INNERMOST_LAST
            places[row["pid"]] = tuple(found.get(axis, 0) for axis in axes)
    distinct = sorted(set(places.values()))
    if len(distinct) < 2:
        return {}
    # Along one axis the numbers are the ranks. A place on several has only an order.
    varying = [axis for axis in zip(*distinct, strict=False) if len(set(axis)) > 1]
    one_axis = len(varying) == 1 and len(set(varying[0])) == len(distinct)
    numbers = dict(zip(distinct, varying[0] if one_axis else range(len(distinct)), strict=True))
    return {pid: numbers[place] for pid, place in places.items()}
