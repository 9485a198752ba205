"""Match the kernels and calls of compiled PyTorch code with what the compile log says of them."""

from functools import cache

from dltoolkit.db.database import Row, from_rows
from dltoolkit.ingest.enrich.jit import kernel_names
from dltoolkit.ingest.enrich.jit.costs import cost_row, write_costs
from dltoolkit.ingest.enrich.jit.fusions import Fusion, Origin, write_fusions
from dltoolkit.ingest.enrich.jit.kernel_names import GENERATED
from dltoolkit.ingest.enrich.jit.log import Compile, InductorGraph
from dltoolkit.ingest.enrich.jit.provenance import Provenance, is_backward
from dltoolkit.ingest.enrich.jit.regions import GRAPH, KERNEL, REGION
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.models.costs.inductor_cpp import kernel_costs


def resolve_kernels(
    work: Workspace, compiles: dict[str, Compile], user_files: dict[str, str]
) -> None:
    """Writes `fusion_sources` and `compiled_events`, and leaves `members` defined."""
    _find_members(work)
    # A site is the nth of so many calls of one name in a graph.
    work.define(
        "units",
        """SELECT *, dense_rank() OVER (ORDER BY region, key, is_backward, name, calls, nth) AS site
        FROM (
            SELECT event_id AS unit_id, region, key, is_backward, name,
                if(key IS NULL AND region IS NULL, 0, row_number() OVER (
                    PARTITION BY scope_id, name ORDER BY start_ns, event_id) - 1) AS nth,
                if(key IS NULL AND region IS NULL, 0, count(*) OVER (PARTITION BY scope_id, name))
                    AS calls
            FROM members WHERE event_id = unit_id)""",
    )
    graphs = _Graphs(compiles, user_files)
    fusions: dict[Fusion, int] = {}
    links, costs, modelled = [], {}, cache(kernel_costs)
    for site in work.rows("SELECT DISTINCT * EXCLUDE (unit_id) FROM units ORDER BY site"):
        provenance = graphs.of(site)
        if fusion := _fusion(site, provenance):
            number = fusions.setdefault(fusion, len(fusions))
            links.append({"site": site["site"], "fusion_id": number})
            name = kernel_names.as_in_code(site["name"])
            if provenance and (found := modelled(provenance.code).get(name)):
                costs[number] = cost_row("fused", *found)
    linked = from_rows(links, {"site": "BIGINT", "fusion_id": "INTEGER"})
    write_fusions(
        work,
        list(fusions),
        f"""SELECT event_id, m.region, fusion_id FROM members m LEFT JOIN units USING (unit_id)
        LEFT JOIN ({linked}) USING (site)""",
    )
    write_costs(work, costs)
    if any(provenance.withheld for provenance in graphs.read.values()):
        warning = (
            "Some kernels came from Inductor's cache with lines that this run cannot confirm, so "
            "they have none. Record with `dltoolkit record`, or an empty TORCHINDUCTOR_CACHE_DIR."
        )
        if warning not in work.run.warnings:
            work.run.warnings.append(warning)


def _find_members(work: Workspace) -> None:
    """Directly inside a region is eager code, unless its backend does not mark its graphs."""
    work.define(
        "members",
        f"""WITH marked AS (
            SELECT DISTINCT outer_id FROM scopes WHERE role <> {REGION}
        ), host AS (
            SELECT w.*, n.scope_id, n.unit_id, s.region, s.key, s.is_backward
            FROM (SELECT event_id, name, start_ns, phase FROM {work["ops"]} UNION ALL
                  SELECT event_id, name, start_ns, phase FROM {work["runtime_calls"]}) w
            JOIN nested n USING (event_id) LEFT JOIN scopes s ON s.event_id = n.scope_id
            LEFT JOIN nested u ON u.event_id = n.unit_id
            LEFT JOIN marked m ON m.outer_id = n.scope_id
            WHERE phase <> 'compile' AND (s.role <> {REGION} OR u.role = {KERNEL}
                OR n.unit_id IS NOT NULL AND m.outer_id IS NULL
                    AND NOT EXISTS (FROM scopes WHERE role = {GRAPH}))
        )
        FROM host UNION ALL BY NAME
        SELECT d.event_id, d.name, d.start_ns, h.* EXCLUDE (event_id, name, start_ns, unit_id),
            coalesce(h.unit_id, if(regexp_matches(d.name, '{GENERATED}'), d.event_id, NULL))
                AS unit_id
        FROM {work["device_events"]} d LEFT JOIN host h ON h.event_id = d.launch_id
        WHERE h.event_id IS NOT NULL
            OR regexp_matches(d.name, '{GENERATED}') AND d.phase IS DISTINCT FROM 'compile'""",
    )


class _Graphs:
    def __init__(self, compiles: dict[str, Compile], user_files: dict[str, str]) -> None:
        self._compiles = compiles
        self._user_files = user_files
        self.read: dict[int, Provenance] = {}

    def of(self, site: Row) -> Provenance | None:
        """Equal graphs of different functions share a key, and with caches off there is none."""
        own = self._compiles.get(site["region"])
        among = [own] if own else self._compiles.values()
        graphs = [(compile_, graph) for compile_ in among for graph in compile_.graphs]
        found = [(c, g) for c, g in graphs if g.key and g.key == site["key"]]
        if own and not found:
            found = [(c, g) for c, g in graphs if _may_be(g, site)]
        if len(found) != 1:
            return None
        compile_, graph = found[0]
        if id(graph) not in self.read:
            self.read[id(graph)] = Provenance(compile_, graph, self._user_files)
        return self.read[id(graph)]


def _may_be(graph: InductorGraph, site: Row) -> bool:
    return not (graph.key and site["key"]) and is_backward(graph) == site["is_backward"]


def _fusion(site: Row, provenance: Provenance | None) -> Fusion | None:
    """Where the counts differ, there is no telling which call an event is. A generated kernel is
    still one of those with its name, but an operator may be none of them."""
    name = site["name"]
    origins: list[Origin] = []
    if provenance and (calls := provenance.calls.get(kernel_names.as_in_code(name))):
        if len(calls) == site["calls"]:
            origins = provenance.origins(calls[site["nth"]])
        elif calls[0].generated:
            origins = [origin for call in calls for origin in provenance.origins(call)]
    if not origins:
        if not kernel_names.is_generated(name):
            return None
        origins = [Origin(op) for op in kernel_names.operators(name)]
    return Fusion(name, site["region"], tuple(dict.fromkeys(origins)))
