"""Fill the dataflow tables from the XLA programs that ran, with each instruction's time."""

from dltoolkit.db.database import Row, from_rows
from dltoolkit.ingest.enrich.jit.fusions import source_columns
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.ingest.enrich.jit.xla_graph import XlaGraph
from dltoolkit.models.hlo import Program
from dltoolkit.store.schema import TABLES

MAX_NODES = 20_000  # No further program is added after so many; the costliest come first.
MIN_SHARE = 0.001  # Of the time in programs.


def write_dataflow(
    work: Workspace, programs: dict[int, Program], user_files: set[str], own: set[int]
) -> None:
    """Reads the working tables `members` and `sites`. Ranks run the same program, so a file of
    several shows it once, with the times of the first rank that ran it."""
    _time_sites(work)
    graph = XlaGraph()
    for row in work.rows(
        f"""SELECT number, any_value(rank) AS rank, bool_or(device_ns IS NOT NULL) AS on_device
        FROM site_times GROUP BY number
        QUALIFY sum(total_ns) >= {MIN_SHARE} * sum(sum(total_ns)) OVER ()
        ORDER BY sum(total_ns) DESC, number"""
    ):
        if (program := programs.get(row["number"])) and len(graph.nodes) < MAX_NODES:
            first = len(graph.uses)
            shared = {"rank": row["rank"], "region": program.name, "number": row["number"]}
            graph.add(program, user_files if row["number"] in own else set(), shared)
            if row["number"] not in own and program.entry:
                graph.nodes[-1] |= _first_caller(program, user_files)
            for use in graph.uses[first:] if not row["on_device"] else []:
                use["device"] = "cpu"
    if not graph.nodes:
        return
    named = set().union(*graph.nodes)
    types = {k: type_ for k, type_ in TABLES["dataflow_nodes"].types.items() if k in named}
    types |= {"arguments": "VARCHAR", "number": "UBIGINT", "instruction": "VARCHAR"}
    work.define("graph_nodes", from_rows(graph.nodes, types))
    work.write(
        "dataflow_nodes",
        """SELECT n.*, parent_id IS NULL AS top_level, true AS compiled, false AS opaque,
            coalesce(calls, 0) AS calls, host_ns, device_ns, coalesce(device_ns, host_ns) AS time_ns
        FROM graph_nodes n LEFT JOIN site_times USING (number, instruction) ORDER BY node_id""",
    )
    uses = from_rows(graph.uses, TABLES["dataflow_uses"].types)
    work.write(
        "dataflow_uses",
        f"SELECT * REPLACE (0 AS version, 0 AS storage_offset) FROM ({uses}) ORDER BY node_id",
    )
    work.write(
        "dataflow_calls",
        """SELECT node_id, event_id, step FROM site_calls
        JOIN graph_nodes USING (number, instruction) ORDER BY event_id""",
    )


def _first_caller(program: Program, user_files: set[str]) -> Row:
    """For the `result` of a library function's program, whichever lines ran it later."""
    places = (program.place(i, user_files) for i in program.instructions.values())
    return source_columns(next(filter(None, places), None), exact=False)


def _time_sites(work: Workspace) -> None:
    """One run of an instruction may launch several kernels. Its costliest counts the runs."""
    work.define(
        "site_calls",
        f"""SELECT (program_id & {(1 << 64) - 1})::UBIGINT AS number, m.op AS instruction,
            event_id, rank, step, kernel, dur_ns
        FROM members m JOIN (
            SELECT event_id, rank, step, NULL AS kernel, dur_ns FROM {work["ops"]}
            UNION ALL SELECT event_id, rank, step, name, dur_ns FROM {work["device_events"]}
        ) USING (event_id) WHERE program_id IS NOT NULL AND dur_ns IS NOT NULL
        QUALIFY rank IS NOT DISTINCT FROM min(rank) OVER (PARTITION BY number)""",
    )
    work.define(
        "site_times",
        """SELECT number, instruction, any_value(rank) AS rank, sum(calls) AS calls,
            sum(total_ns) AS total_ns, max(median_ns) FILTER (kernel IS NULL)::BIGINT AS host_ns,
            (sum(median_ns * calls) FILTER (kernel IS NOT NULL)
                / arg_max(calls, total_ns) FILTER (kernel IS NOT NULL))::BIGINT AS device_ns
        FROM (SELECT number, instruction, rank, kernel, count(*) AS calls,
            median(dur_ns) AS median_ns, sum(dur_ns) AS total_ns FROM site_calls GROUP BY ALL)
        GROUP BY number, instruction""",
    )
