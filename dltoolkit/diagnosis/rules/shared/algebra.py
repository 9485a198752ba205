"""What the rules on linear algebra share: each reports its own rows of `matrix_rewrites`."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dltoolkit.analyses.replay.changes import Scale
from dltoolkit.common.places import Source, source_of
from dltoolkit.common.wording import duration, listing
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import MIN_SHARE, MissingEvidenceError, with_remedy
from dltoolkit.diagnosis.rules.shared.modelled import no_hlo
from dltoolkit.diagnosis.rules.shared.movement import has_graph, needs_graph
from dltoolkit.models.operators import PRODUCTS, aten
from dltoolkit.store.analysis import Tables

_EVIDENCE = (
    "rank, form, written, rewritten, operands, other_lines, times, time_ns, backward_ns, saving_ns"
)
# Outside `jit`, each function of JAX runs as a program that has its name.
_EAGER = "jit_+(matmul|dot|dot_general|einsum|tensordot|multi_dot|inv|pinv)"
REPLACE = "Write `{rewritten}` instead of `{written}`."
_INSIDE = {
    "pinv": "Write jnp.linalg.lstsq(A, b)[0] for pinv(A) @ b, with any rtol as its rcond.",
    "matrix_power": "Multiply the vector by the matrix that many times, as in A @ (A @ x).",
}


class Advice(NamedTuple):
    title: str
    why: str
    fix: str = REPLACE  # Formatted with the row.


def rewrites(run: MeasuredRun, rule_id: str, advice: Mapping[str, Advice]) -> Iterator[Finding]:
    """A finding for each line that is worth changing. `advice` is by `form`."""
    told = set()
    for row in _candidates(run):
        if row["rule"] != rule_id or (source := source_of(row)) in told:
            continue
        if row["rank"] not in run.paces or run.share(row["rank"], row["saving_ns"]) < MIN_SHARE:
            continue
        told.add(source)
        rows = f"matrix_rewrites WHERE rule = {literal(rule_id)}" + "".join(
            f" AND {column} IS NOT DISTINCT FROM {literal(row[column])}"
            for column in ("source_file", "source_line")
        )
        query = f"SELECT {_EVIDENCE} FROM {rows} ORDER BY saving_ns DESC, rank"
        evidence = run.catalog.rows(query)[0]
        title, why, fix = advice[evidence["form"]]
        finding = Finding(
            title=title,
            detail=f"{why} {_measured(run, evidence)}",
            fix=_for_library(run, source) or fix.format(**evidence) + _legend(evidence),
            source=source,
            saving_ns=evidence["saving_ns"],
            saving_kind="model",
            evidence=evidence,
            query=query,
        )
        formula = {key: evidence[key] for key in ("form", "written", "rewritten")}
        lines = evidence["other_lines"] if evidence["operands"] else None
        finding = finding.with_edit("rewrite", lines=lines, **formula)
        calls = f"""dataflow_calls JOIN (
            SELECT trace_id, rank, unnest(node_ids) AS node_id, unnest(remains) AS remains
            FROM {rows}) USING (trace_id, node_id)"""
        if _covers_all(run, calls):
            events = f"SELECT trace_id, event_id, min(remains) AS remains FROM {calls} GROUP BY ALL"
            finding = with_remedy(finding, Scale(events), min_share=MIN_SHARE)
        yield finding
    if not told and run.is_xla and run.catalog.shared(_census)["eager"]:
        raise MissingEvidenceError(
            "products run one by one outside jit", "Put the formula under jax.jit and record again."
        )


def _for_library(run: MeasuredRun, source: Source | None) -> str | None:
    """XLA shows the products inside JAX's own functions, which no brackets of the user's reach."""
    code = run.bare_code_at(source) if run.is_xla else ""
    return next((fix for name, fix in _INSIDE.items() if f"{name}(" in code), None)


def _census(tables: Tables) -> Row:
    return tables.rows(
        f"""SELECT count(*) AS nodes, bool_and(compiled)
            FILTER (name IN {literal(aten(PRODUCTS))}) AS compiled,
            bool_or(calls > 0 AND regexp_full_match(region, '{_EAGER}')) AS eager,
            (SELECT bool_or(len(strides) > 0) FROM dataflow_uses) AS strided
        FROM dataflow_nodes"""
    )[0]


def _all_rewrites(tables: Tables) -> list[Row]:
    return tables.rows("FROM matrix_rewrites ORDER BY saving_ns DESC")


def _candidates(run: MeasuredRun) -> list[Row]:
    needs_graph(run)
    if not run.is_xla and not has_graph(run):
        return []
    census = run.catalog.shared(_census)
    if not census["nodes"]:
        raise no_hlo(run)
    if not census["strided"] and not run.is_xla:
        how = run.how_to_record("use a newer PyTorch")
        raise MissingEvidenceError("the execution trace has no strides", how)
    if census["compiled"]:
        raise MissingEvidenceError(
            "the products are compiled", "Record once with TORCH_COMPILE_DISABLE=1."
        )
    return run.catalog.shared(_all_rewrites)


def _covers_all(run: MeasuredRun, calls: str) -> bool:
    """Replay must be told of every step. Beside a plain trace, only one step was searched."""
    missed = run.catalog.scalar(
        f"""SELECT count(*) FROM (SELECT trace_id, rank, step FROM windows WHERE role = 'steady'
            EXCEPT SELECT trace_id, rank, step FROM {calls})"""
    )
    return not missed


def _measured(run: MeasuredRun, row: Row) -> str:
    text = f"The work that would be replaced takes {duration(row['time_ns'])} {run.a_step}"
    if row["backward_ns"]:
        text += f", {duration(row['backward_ns'])} of it in the backward pass"
    return text + "."


def _legend(row: Row) -> str:
    text = f" These letters are not your names: {row['operands']}." if row["operands"] else ""
    if lines := [str(line) for line in row["other_lines"]]:
        text += f" See also line{'s' if lines[1:] else ''} {listing(lines)}."
    return text
