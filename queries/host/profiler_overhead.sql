-- title = "The time that PyTorch's profiler added to a steady step"
-- grain = "one row per rank"
-- reads = ["events", "ops", "traces", "windows", "rank_pace", "unprofiled_steps"]
-- cached = true
-- params.op_ns = { default = 750, doc = "Cost of recording an operator." }
-- params.shapes_ns = { default = 350, doc = "Of its shapes too." }
-- params.frame_ns = { default = 800, doc = "Of a Python frame." }
-- params.memory_ns = { default = 100, doc = "Of an allocation or a free." }
-- params.runtime_ns = { default = 500, doc = "Of a runtime call (assumed)." }
-- params.stack_frames = { default = 5, doc = "Frames in each stack of an old profiler (assumed)." }
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- op_events = "Operators and annotations recorded in a step."
-- frame_events = "Python frames, as events or in the stacks of operators."
-- memory_events = "Allocations and frees."
-- runtime_events = "Runtime calls."
-- unprofiled_ns = "The step with the profiler off, if `dltoolkit record` timed it and the steps are even."
-- overhead_ns = "The median step less that. Without it, each count times its cost: an estimate, within a factor of about two."

WITH steady AS (
    SELECT rank_id, trace_id, rank, min(start_ns) AS from_ns, max(start_ns + dur_ns) AS to_ns
    FROM windows SEMI JOIN (FROM traces WHERE producer = 'pytorch') USING (trace_id)
    WHERE role = 'steady' GROUP BY ALL
), stacks AS (
    -- Before frames were events, the profiler walked the stack for each forward operator.
    SELECT rank_id, count(*) * $stack_frames AS frames
    FROM ops o JOIN steady s ON s.trace_id = o.trace_id AND s.rank IS NOT DISTINCT FROM o.rank
    WHERE source_exact AND phase <> 'backward' AND start_ns BETWEEN from_ns AND to_ns
        AND o.trace_id IN (SELECT trace_id FROM traces WHERE base_ns IS NULL)
    GROUP BY ALL
), counts AS (
    SELECT rank_id, count(*) FILTER (kind IN ('op', 'annotation')) AS op_events,
        coalesce(nullif(count(*) FILTER (kind = 'python'), 0),
            (SELECT frames FROM stacks WHERE stacks.rank_id = s.rank_id), 0) AS frame_events,
        count(*) FILTER (kind = 'memory') AS memory_events,
        count(*) FILTER (kind = 'runtime') AS runtime_events,
        bool_or(e.trace_id IN (SELECT trace_id FROM ops WHERE input_dims IS NOT NULL)) AS has_shapes
    FROM events e JOIN steady s ON s.trace_id = e.trace_id AND s.rank IS NOT DISTINCT FROM e.rank
    WHERE e.start_ns BETWEEN from_ns AND to_ns GROUP BY rank_id
), per_step AS (
    SELECT rank_id, run_id, rank, has_shapes, (COLUMNS('_events') / p.steps)::BIGINT
    FROM counts c JOIN rank_pace p USING (rank_id)
)
SELECT p.* EXCLUDE (rank_id, has_shapes), unprofiled_ns,
    coalesce(u.overhead_ns, op_events * ($op_ns + has_shapes::INTEGER * $shapes_ns)
        + frame_events * $frame_ns + memory_events * $memory_ns + runtime_events * $runtime_ns)::BIGINT AS overhead_ns
FROM per_step p LEFT JOIN unprofiled_steps u ON u.run_id = p.run_id AND u.rank IS NOT DISTINCT FROM p.rank
ORDER BY p.run_id, p.rank;
