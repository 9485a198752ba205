-- title = "The calls and times of rows like those of `work_items`, summed by some of their columns"
-- reads = []

CREATE MACRO work_by(source, keys) AS TABLE
SELECT trace_id, rank, COLUMNS(keys), count(host_ns) AS op_calls, sum(host_ns)::BIGINT AS host_ns,
    count(device_ns) AS device_calls, sum(device_ns)::BIGINT AS device_ns
FROM query_table(source) GROUP BY ALL;
