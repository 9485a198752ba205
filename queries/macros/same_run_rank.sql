-- title = "Joins two tables' rows of one run and rank, also where the rank is unstated"
-- reads = []

CREATE MACRO same_run_rank(a, b) AS a.run_id = b.run_id AND a.rank IS NOT DISTINCT FROM b.rank;
