"""What `host-sync` and `blocking-copy` share: both are calls that make the host wait."""

from dataclasses import dataclass

from dltoolkit.analyses.replay.changes import NoWaits, Scale
from dltoolkit.common.wording import count, duration, listing, short_name
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving
from dltoolkit.diagnosis.rules.base import MIN_SHARE, needs_device

_COSTS = """
SELECT rank, round(sum(calls_per_step), 1) AS calls_per_step, sum(blocked_ns)::BIGINT AS blocked_ns,
  sum(transfer_ns)::BIGINT AS transfer_ns, sum(cost_ns)::BIGINT AS saving_ns
FROM blocking_costs WHERE reason = '{}' GROUP BY rank""".strip()


# The operators that the program called, and that do nothing but read a value or a tiny tensor.
_READS = """
SELECT o.trace_id, o.event_id, 0 AS remains
FROM (FROM ops WHERE top_level AND name IN {}) o
ASOF JOIN (FROM host_spans WHERE activity = {}) h
    ON h.trace_id = o.trace_id AND h.start_ns >= o.start_ns
WHERE h.start_ns < o.start_ns + o.dur_ns AND h.top_op = o.name"""
_READERS = ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense", "aten::to")
SMALL_COPY_BYTES = 4096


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

    @property
    def removed(self) -> tuple[Scale, ...]:
        """Where the fix drops the operators that wait, the host's work in them goes too."""
        larger = {site["top_op"] for site in self.sites if not is_small(site)}
        names = sorted({site["top_op"] for site in self.sites}.intersection(_READERS) - larger)
        select = _READS.format(literal(names), literal(self.sites[0]["reason"]))
        return (Scale(select),) if names else ()

    def blocked(self, run: MeasuredRun) -> str:
        """The start of a sentence."""
        evidence = self.saving.evidence
        # A copy and the wait for it are one call of the program's.
        each = [(site["copies_per_step"], site["calls_per_step"]) for site in self.sites]
        number = sum(max(copies, calls - copies) for copies, calls in each)
        calls = f"{count(number, 'call')} {run.a_step}"
        return f"The host is blocked for {duration(evidence['blocked_ns'])} in {calls}"

    def remainder(self) -> str:
        """A sentence on the other waits: if they stay, the host only waits there instead."""
        names = dict.fromkeys(
            short_name(s["top_op"] or s["call"]) for s in self.sites + self.others
        )
        rest = list(names)[1:4]
        return f" The waits in {listing(rest)} must go too." if rest else ""


def is_small(site: Row) -> bool:
    """Of a row of `blocking_costs`. A copy of unknown size is not."""
    if site["bytes_per_step"] is None:
        return bool(site["reason"] == "sync" or not site["copies_per_step"])
    return bool(site["bytes_per_step"] <= SMALL_COPY_BYTES * site["copies_per_step"])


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
