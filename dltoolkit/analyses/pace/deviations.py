"""Each step against the median step, cause by cause."""

import polars as pl

_RANK = ("trace_id", "rank")


def step_deviations(steps: pl.DataFrame, costs: pl.DataFrame) -> pl.DataFrame:
    """The slowest first. A cause that a step lacks counts as 0 in that cause's median."""
    time = pl.col("dur_ns")
    steps = steps.with_columns(extra_ns=time - time.median().over(_RANK))
    by_cause = (
        costs.with_columns(time / pl.col("device").n_unique().over("window_id"))
        .group_by("window_id", "cause")
        .agg(time.sum())
    )
    worst = (
        steps.select("window_id", *_RANK, "extra_ns")
        .join(costs.select("cause").unique(), how="cross")
        .join(by_cause, on=["window_id", "cause"], how="left")
        .with_columns(time.fill_null(0))
        .with_columns(cause_extra_ns=time - time.median().over(*_RANK, "cause"))
        .filter(pl.col("extra_ns") >= 1, pl.col("cause_extra_ns") >= 1)
        .sort("cause_extra_ns", "cause", descending=[True, False])
        .unique("window_id", keep="first")
    )
    return (
        steps.join(worst, on="window_id", how="left")
        .select(*_RANK, "step", time, "extra_ns", "cause", "cause_extra_ns")
        .sort("extra_ns", *_RANK, "step", descending=[True, False, False, False])
    )
