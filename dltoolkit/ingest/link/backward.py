"""Charge backward work to its forward operator, and spell out the attribution columns."""

from dltoolkit.database import Connection, scalar

MAX_DERIVATIVE_ORDER = 8

# A flow from the forward operator is certain. Without one, the node's sequence number is used:
# several forward operators may share it, and the last to start made the node.
_ORIGINS = """
CREATE TABLE origins AS
WITH ops AS MATERIALIZED (
    SELECT event_id, pid, start_ns, sequence, backward, node_id, source_label, function_label,
        module_label, source_in_node
    FROM nested WHERE kind = 'op' AND sequence IS NOT NULL
), by_flow AS (
    SELECT b.node_id, min(f.event_id) AS forward_id
    FROM flows JOIN ops b ON b.event_id = to_id JOIN ops f ON f.event_id = from_id
    WHERE b.node_id IS NOT NULL AND b.sequence = f.sequence GROUP BY ALL
), by_sequence AS (
    SELECT b.node_id, f.event_id AS forward_id
    FROM (FROM ops ANTI JOIN by_flow USING (node_id) WHERE event_id = node_id) b
    ASOF JOIN (FROM ops WHERE NOT backward) f
        ON b.pid = f.pid AND b.sequence = f.sequence AND b.start_ns > f.start_ns
)
SELECT n.node_id, n.forward_id, f.source_label, f.function_label, f.module_label,
    if(f.source_in_node, NULL, f.node_id) AS earlier_node_id
FROM (FROM by_flow UNION ALL FROM by_sequence) n JOIN ops f ON f.event_id = n.forward_id"""

# In a higher derivative the forward operator itself ran inside a backward node.
_FOLLOW = """
UPDATE origins SET source_label = e.source_label, function_label = e.function_label,
    module_label = e.module_label, earlier_node_id = e.earlier_node_id
FROM origins e WHERE e.node_id = origins.earlier_node_id"""

# User code that runs inside a node (a custom backward, a checkpoint's recomputation) keeps its
# own source. Elsewhere the frame around a node only says who called `backward()`.
_ATTRIBUTED = """
CREATE TABLE owners AS
SELECT l.* EXCLUDE (source_in_node) REPLACE (
        if(source_in_node OR o.source_label IS NULL, l.source_label, o.source_label)
            AS source_label,
        if(source_in_node OR o.source_label IS NULL, l.function_label, o.function_label)
            AS function_label,
        if(source_in_node, coalesce(l.module_label, o.module_label),
            coalesce(o.module_label, l.module_label)) AS module_label),
    o.forward_id
FROM linked l LEFT JOIN origins o USING (node_id);

CREATE VIEW attributed AS
SELECT s.* EXCLUDE (phase, module, source_file, source_line, source_function, source_exact, op),
    l.parent_id, l.op_id, l.forward_id, l.step, l.top_level, region.activity AS region,
    coalesce(s.op, op.name) AS op, op.copies AS op_copies, coalesce(top.name, op.name) AS top_op,
    s.source_file IS NOT NULL AS is_source, s.phase IS NOT NULL AS has_phase,
    coalesce(region.phase, if(l.node_id IS NULL, phase.phase, 'backward'), 'forward') AS phase,
    module.module, source.source_file, source.source_line, function.source_function,
    source.source_exact
FROM slices s JOIN owners l USING (event_id)
LEFT JOIN labels op ON op.label_id = l.op_label
LEFT JOIN labels top ON top.label_id = l.top_label
LEFT JOIN labels region ON region.label_id = l.region_label
LEFT JOIN labels phase ON phase.label_id = l.phase_label
LEFT JOIN labels module ON module.label_id = l.module_label
LEFT JOIN labels source ON source.label_id = l.source_label
LEFT JOIN labels function ON function.label_id = l.function_label"""


def attribute(db: Connection) -> None:
    """Create `attributed`: every slice with its operator and its attribution columns."""
    db.execute(_ORIGINS)
    for _ in range(MAX_DERIVATIVE_ORDER):
        if not scalar(db, "SELECT count(earlier_node_id) FROM origins") or not scalar(db, _FOLLOW):
            break
    db.execute(_ATTRIBUTED)
