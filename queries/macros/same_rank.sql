-- title = "Joins two tables' rows of one trace and rank, also where the rank is unstated"
-- reads = []

CREATE MACRO same_rank(a, b) AS a.trace_id = b.trace_id AND a.rank IS NOT DISTINCT FROM b.rank;
