"""The run under analysis, with the measurements that most rules share."""

import statistics
from collections.abc import Sequence
from functools import cached_property

from dltoolkit.catalog import Catalog
from dltoolkit.database import Row, literal
from dltoolkit.findings import Source, source_of

GUILTY_RATIO = 2


class Subject:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @cached_property
    def coverage(self) -> list[Row]:
        return self.catalog.rows("FROM coverage")

    @cached_property
    def paces(self) -> dict[int | None, Row]:
        return {row["rank"]: row for row in self.catalog.rows("FROM rank_pace")}

    @cached_property
    def budget(self) -> list[Row]:
        return self.catalog.rows("FROM step_budget")

    @cached_property
    def traces(self) -> list[Row]:
        return self.catalog.rows("SELECT trace_id, producer, world_size, span_ns FROM traces")

    @cached_property
    def activities(self) -> set[str]:
        """What the host was ever seen to do."""
        return {
            row["activity"] for row in self.catalog.rows("SELECT DISTINCT activity FROM host_spans")
        }

    @cached_property
    def basis(self) -> str:
        """`device`, `missing` or `host`, as in the query `coverage`."""
        bases = {row["basis"] for row in self.coverage}
        return next((basis for basis in ("device", "missing") if basis in bases), "host")

    @cached_property
    def has_steps(self) -> bool:
        return bool(self.catalog.scalar("SELECT count(step) FROM windows"))

    @property
    def is_jax(self) -> bool:
        return any(trace["producer"] == "xla" for trace in self.traces)

    @property
    def a_step(self) -> str:
        """Ends a phrase such as "12 calls"."""
        return "a step" if self.has_steps else "in the recording"

    def cost(self, rank: int | None, *causes: str) -> int:
        """What these causes take of that rank's step."""
        mine = (row for row in self.budget if row["rank"] == rank and row["cause"] in causes)
        return sum(row["per_step_ns"] for row in mine)

    def share(self, rank: int | None, per_step_ns: float) -> float:
        return float(per_step_ns / max(self.paces[rank]["mean_ns"], 1))

    def worst(self, *causes: str) -> tuple[str, list[Row]]:
        """SQL for what these causes cost each rank, the worst first, and its result.

        Ranks keep pace with each other, so the worst one's cost is the job's.
        """
        query = (
            "SELECT rank, sum(per_step_ns)::BIGINT AS per_step_ns, round(sum(share), 4) AS share, "
            "max(steps_hit) AS steps_hit, max(steps) AS steps FROM step_budget "
            f"WHERE cause IN {literal(causes)} GROUP BY rank ORDER BY per_step_ns DESC, rank"
        )
        return query, self.catalog.rows(query) if self._seen(causes) else []

    def _seen(self, causes: Sequence[str]) -> bool:
        return any(row["cause"] in causes for row in self.budget)

    def guilty(self, ranks: list[Row], column: str) -> int | None:
        """The first row's rank, if it stands out from the others."""
        others = [row[column] for row in ranks[1:]]
        others += [0] * (len(self.paces) - len(ranks))
        stands_out = others and ranks[0][column] > GUILTY_RATIO * statistics.median(others)
        return ranks[0]["rank"] if stands_out else None

    def sites(self, rank: int | None, *causes: str) -> list[Row]:
        """The rows of `cost_sites` for these causes, the costliest first."""
        return self.catalog.rows(
            f"FROM cost_sites WHERE cause IN {literal(causes)} "
            f"AND rank IS NOT DISTINCT FROM {literal(rank)} ORDER BY per_step_ns DESC"
        )


def totals(sites: list[Row], column: str, weight: str = "per_step_ns") -> dict[str, int]:
    """The sites' time by the values of a column, the largest first."""
    sums: dict[str, int] = {}
    for site in sites:
        if site[column] is not None:
            sums[site[column]] = sums.get(site[column], 0) + site[weight]
    return dict(sorted(sums.items(), key=lambda item: -item[1]))


def main_source(sites: list[Row], weight: str = "per_step_ns") -> Source | None:
    """The place with most of the sites' time. None if it has little beside the unattributed."""
    sums: dict[Source | None, int] = {}
    for site in sites:
        sums[source_of(site)] = sums.get(source_of(site), 0) + site[weight]
    unattributed = sums.pop(None, 0)
    if not sums or sum(sums.values()) * 4 < unattributed:
        return None
    return max(sums, key=lambda source: sums[source])
