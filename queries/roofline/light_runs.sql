-- title = "Passes over memory that follow each other, with no heavy work between them"
-- grain = "one row per such run on a stream, or on the CPU, in a steady step"
-- internal = true
-- reads = ["with_kinds", "steady_calls"]
-- cached = true
-- params.attention_calls = { default = 24, doc = "The most passes between the two products of an attention." }
-- [columns]
-- rank_id = "As in `windows`."
-- trace_id = "Trace the row belongs to."
-- event_ids = "The kernels or calls."
-- dur_ns = "Their summed time."
-- longest_ns = "That of the longest."
-- operators = "The operators that launched them. One without a recorded operator counts as its own."
-- top_op = "Operator that the program called, for the softmax or else the longest."
-- kernel = "Its kernel; NULL on the CPU."
-- phase = "Its phase."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- has_softmax = "One of them is a softmax."
-- op_before = "Operator of the product before the run; empty if it has none, and NULL if no product comes before."
-- op_after = "The same for what comes after."

WITH numbered AS (
    SELECT *, is_fusable AND phase IS DISTINCT FROM 'optimizer' AS is_light,
        count(*) FILTER (NOT is_light) OVER (PARTITION BY window_id, device, stream
            ORDER BY start_ns, event_id ROWS UNBOUNDED PRECEDING) AS run
    FROM with_kinds(steady_calls)
), runs AS (
    -- Each begins with the heavy work that ended the one before.
    SELECT rank_id, window_id, trace_id, device, stream, run, list(event_id) FILTER (is_light) AS event_ids,
        (sum(dur_ns) FILTER (is_light))::BIGINT AS total_ns, max(dur_ns) FILTER (is_light) AS longest_ns,
        count(DISTINCT if(op ^@ 'aten::', op_id, event_id)) FILTER (is_light) AS operators,
        arg_max(struct_pack(top_op := coalesce(top_op, op), kernel, phase, source_file, source_line,
            source_function, source_exact), (is_softmax, dur_ns, event_id)) FILTER (is_light) AS main,
        bool_or(is_softmax) AND len(event_ids) <= $attention_calls AS has_softmax,
        max(if(op ^@ 'aten::', op, '')) FILTER (work_class = 'product') AS op_before
    FROM numbered GROUP BY rank_id, window_id, trace_id, device, stream, run
)
SELECT rank_id, trace_id, event_ids, total_ns AS dur_ns, longest_ns, operators, main.*, has_softmax, op_before,
    lead(op_before) OVER (PARTITION BY window_id, device, stream ORDER BY run) AS op_after
FROM runs QUALIFY total_ns > 0;
