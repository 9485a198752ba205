from collections.abc import Iterator

from dltoolkit.database import literal
from dltoolkit.findings import Finding
from dltoolkit.rules.base import MIN_SHARE, needs_device, rule
from dltoolkit.rules.subject import Subject, main_source, totals
from dltoolkit.wording import count, duration, short_name

# The rank that others wait for has least. What they have beyond that is waiting, not transfer.
_EXPOSED = (
    "SELECT rank, exposed_ns AS saving_ns, max(exposed_ns) OVER () AS most_on_any_rank_ns "
    "FROM rank_slack ORDER BY saving_ns, rank"
)
MANY_COLLECTIVES = 100


@rule("exposed-communication", causes=("communication", "host-comm"))
def exposed_communication(subject: Subject) -> Iterator[Finding]:
    """Ranks exchange data while nothing computes.

    Why: a collective hides behind compute only if other work is ready that does not need its
    result.

    Fix: communicate less often (accumulate gradients under `no_sync()`), send less (16-bit
    gradients), start collectives early with `async_op=True`, merge small ones, or give each rank
    more work. Check that the job uses the fast network, with `NCCL_DEBUG=INFO`.

    Saving: the time with only communication running, on the rank that has least of it. What other
    ranks have beyond that is waiting for that rank, which a faster network would not remove. It
    is an upper bound.

    When it is wrong: if some ranks' traces are missing, the time may be waiting for one of those.
    """
    if not any(subject.cost(rank, "communication", "host-comm") for rank in subject.paces):
        return
    on_device = needs_device(subject)
    least = subject.catalog.rows(_EXPOSED)[0]
    if subject.share(least["rank"], least["saving_ns"]) < MIN_SHARE:
        return
    sites = subject.sites(least["rank"], "communication", "host-comm")
    calls = 0.0
    if on_device and subject.cost(least["rank"], "communication"):
        sites = subject.catalog.rows(
            f"FROM comm_sites WHERE rank IS NOT DISTINCT FROM {literal(least['rank'])}"
        )
        calls = sum(site["calls_per_step"] for site in sites)
    detail = f"Nothing computes for {duration(least['saving_ns'])} {subject.a_step}"
    detail += f" during {count(calls, 'collective')}" if calls else " during collectives"
    if names := list(totals(sites, "name")):
        detail += f", mostly {short_name(names[0])}"
    detail += "."
    if len(subject.paces) < max(trace["world_size"] or 0 for trace in subject.traces):
        detail += " Some of that may be waiting for a rank whose trace is not here."

    if subject.is_jax:
        fix = "Give each device more work per step, or shard so that less data is exchanged."
    elif calls >= MANY_COLLECTIVES:
        fix = "Merge the small collectives: use DDP's buckets, or one flat tensor."
    elif next(iter(totals(sites, "phase")), "") == "backward" or names[:1] == ["gloo:all_reduce"]:
        fix = (
            "Enlarge the batch of each rank, accumulate gradients under no_sync(), or send them "
            "in 16 bits (bf16_compress_hook)."
        )
    else:
        fix = (
            "Start the collective early with async_op=True and compute meanwhile, send less, or "
            "give each rank more work per step."
        )
    yield Finding(
        title="Communication is not hidden behind compute",
        detail=detail,
        fix=fix,
        source=main_source(sites),
        saving_ns=least["saving_ns"],
        saving_kind="bound",
        evidence=least,
        query=_EXPOSED,
    )
