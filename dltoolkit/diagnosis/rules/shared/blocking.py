"""What `host-sync` and `blocking-copy` share: both are calls that make the host wait."""

from dataclasses import dataclass

from dltoolkit.analyses.replay.changes import NoWaits
from dltoolkit.common.wording import count, duration, listing, short_name
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving
from dltoolkit.diagnosis.rules.base import MIN_SHARE, needs_device

_COSTS = """
SELECT rank, round(sum(calls_per_step), 1) AS calls_per_step, sum(blocked_ns)::BIGINT AS blocked_ns,
  sum(transfer_ns)::BIGINT AS transfer_ns, sum(cost_ns)::BIGINT AS saving_ns
FROM blocking_costs WHERE reason = '{}' GROUP BY rank""".strip()


@dataclass(frozen=True)
class Waits:
    saving: Saving
    sites: list[Row]  # Of the saving's rank, the costliest first.
    others: list[Row]  # Its sites that wait for the other reason.

    @property
    def remedy(self) -> NoWaits:
        """A host only waits elsewhere unless all waits go, so the costlier kind takes them all."""
        mine, others = (sum(s["cost_ns"] for s in sites) for sites in (self.sites, self.others))
        return NoWaits("sync", "copy") if mine >= others else NoWaits(self.sites[0]["reason"])

    def blocked(self, run: MeasuredRun) -> str:
        """The start of a sentence."""
        evidence = self.saving.evidence
        calls = f"{count(evidence['calls_per_step'], 'call')} {run.a_step}"
        return f"The host is blocked for {duration(evidence['blocked_ns'])} in {calls}"

    def remainder(self) -> str:
        """A sentence on the other waits: if they stay, the host only waits there instead."""
        names = dict.fromkeys(
            short_name(s["top_op"] or s["call"]) for s in self.sites + self.others
        )
        rest = list(names)[1:4]
        return f" The waits in {listing(rest)} must go too." if rest else ""


def costly_waits(run: MeasuredRun, reason: str) -> Waits | None:
    if not needs_device(run) or reason not in run.activities:
        return None
    saving = run.saving(_COSTS.format(reason))
    if not saving or saving.share < MIN_SHARE:
        return None
    sites = run.catalog.rows(
        f"FROM blocking_costs WHERE rank IS NOT DISTINCT FROM {literal(saving.rank)} "
        "ORDER BY cost_ns DESC"
    )
    return Waits(
        saving,
        [site for site in sites if site["reason"] == reason],
        [site for site in sites if site["reason"] != reason],
    )
