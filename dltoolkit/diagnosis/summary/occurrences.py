"""Where on the timeline a finding's time was lost."""

from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis import rules
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.store.catalog import Catalog

MAX_OCCURRENCES = 5000
MERGE_NS = 200_000  # Pieces closer than this are one occurrence.

_PIECES = """
WITH pieces AS (
    SELECT trace_id, rank, p.start_ns, p.start_ns + p.dur_ns AS end_ns
    FROM (
        SELECT window_id, start_ns, dur_ns, cause FROM idle_causes
        UNION ALL SELECT window_id, start_ns, dur_ns, cause FROM host_causes
        UNION ALL SELECT window_id, start_ns, dur_ns, state FROM device_states
    ) p JOIN windows USING (window_id) WHERE cause IN {causes}
    UNION ALL
    SELECT trace_id, rank, start_ns, start_ns + dur_ns FROM host_spans
    WHERE activity IN {causes} AND activity IN ('sync', 'copy')
), opened AS (
    SELECT *, coalesce(start_ns > {merge_ns} + max(end_ns) OVER (PARTITION BY trace_id, rank
        ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS opens
    FROM pieces
)
SELECT trace_id, rank, min(start_ns) AS start_ns, max(end_ns) - min(start_ns) AS dur_ns
FROM (SELECT *, sum(opens::INTEGER) OVER (PARTITION BY trace_id, rank ORDER BY start_ns) AS island
      FROM opened)
GROUP BY trace_id, rank, island ORDER BY dur_ns DESC LIMIT {limit}"""

_WINDOWS = "SELECT trace_id, rank, start_ns, dur_ns FROM windows WHERE role = '{}' LIMIT {}"


def occurrences(catalog: Catalog, finding: Finding) -> list[Row]:
    """The longest stretches, or else the whole steps that the finding is about."""
    causes = rules.get(finding.rule).causes
    found = []
    is_once = "once_ns" in finding.evidence
    if causes and not is_once:
        select = _PIECES.format(causes=literal(causes), merge_ns=MERGE_NS, limit=MAX_OCCURRENCES)
        found = catalog.rows(select)
    role = "warm-up" if is_once else "steady"
    found = found or catalog.rows(_WINDOWS.format(role, MAX_OCCURRENCES))
    return [row for row in found if finding.rank in (None, row["rank"])]
