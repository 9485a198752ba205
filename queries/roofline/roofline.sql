-- title = "How close each operator and shape comes to the hardware's limits"
-- grain = "one row per rank, operator and signature with modelled FLOPs and bytes"
-- empty = "It needs the operators' shapes: use `dltoolkit record`, or profile with record_shapes=True."
-- reads = ["op_sites"]
-- params.calibration_error = { default = 2, doc = "A calibrated limit is raised to a rate of at most this many times it." }
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- model = "The device; NULL if unknown, as are then the limits."
-- op = "Operator or HLO op."
-- op_class = "As in `ops`."
-- dtype = "Number type."
-- input_dims = "Input shapes."
-- calls_per_step = "Mean over the steady steps and the working devices."
-- per_step_ns = "Their time."
-- flops = "Modelled FLOPs of a call."
-- bytes = "Least bytes of a call."
-- intensity = "FLOPs for each byte."
-- bound = "The nearer limit: `compute` or `memory`. Or it is faster than a limit allows, and has no rates: `cache` if that explains it, else `fault`, of the model."
-- flops_per_s = "Rate achieved."
-- bytes_per_s = "Rate achieved."
-- peak_flops_per_s = "The device's limit for this number type and class."
-- peak_bytes_per_s = "Bandwidth of the memory, or of a CPU's cache if a call fits in it."
-- floor_ns = "The least time for a call."
-- roof_share = "That over the mean call's time, from 0 to 1."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."

WITH shapes AS (
    SELECT run_id, rank, model, op, op_class, dtype, input_dims, flops, bytes, uncached_bytes,
        if(calibrated, $calibration_error, 1) AS allowed, max(peak_flops_per_s) AS flops_limit,
        peak_bytes_per_s AS bytes_limit, min(floor_ns) IS NOT NULL AS has_roof,
        sum(calls_per_step) AS calls_per_step, sum(per_step_ns)::BIGINT AS per_step_ns,
        arg_max(struct_pack(source_file, source_line, source_function, source_exact), per_step_ns)
            AS source
    FROM op_sites WHERE flops IS NOT NULL AND bytes > 0 AND per_step_ns > 0 GROUP BY ALL
), rates AS (
    SELECT *, flops * calls_per_step * 1e9 / per_step_ns AS flops_rate,
        bytes * calls_per_step * 1e9 / per_step_ns AS bytes_rate,
        flops_rate / flops_limit AS of_flops, bytes_rate / bytes_limit AS of_bytes,
        CASE WHEN of_flops > allowed THEN 'fault'
            WHEN of_bytes > allowed
                THEN if(of_bytes * uncached_bytes / bytes <= allowed, 'cache', 'fault')
            WHEN has_roof THEN if(of_flops > of_bytes, 'compute', 'memory') END AS bound,
        if(bound IN ('fault', 'cache'), NULL, 1) AS valid
    FROM shapes
)
SELECT run_id, rank, model, op, op_class, dtype, input_dims, calls_per_step, per_step_ns, flops, bytes,
    flops / bytes AS intensity, bound, valid * flops_rate AS flops_per_s,
    valid * bytes_rate AS bytes_per_s,
    if(flops_per_s > flops_limit, flops_per_s, flops_limit) AS peak_flops_per_s,
    if(bytes_per_s > bytes_limit, bytes_per_s, bytes_limit) AS peak_bytes_per_s,
    if(has_roof, valid * greatest(flops / peak_flops_per_s, bytes / peak_bytes_per_s) * 1e9, NULL)
        AS floor_ns,
    if(has_roof, valid * least(1, greatest(of_flops, of_bytes)), NULL) AS roof_share, source.*
FROM rates ORDER BY run_id, rank, per_step_ns DESC, op, input_dims;
