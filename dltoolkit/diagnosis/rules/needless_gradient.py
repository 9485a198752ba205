from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.common.places import Source
from dltoolkit.common.wording import duration
from dltoolkit.db.database import literal
from dltoolkit.diagnosis.account import account, brief, setting_line
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import derivatives, movement

MIN_SHARE = 0.10  # Sound programs with two models have a few gradients to spare.
GRAPH_SHARE = 0.25  # Of a backward pass, for `create_graph`. It is an assumption.
_UNFUSED = ("aten::silu", "aten::silu_", "aten::mish", "aten::mish_")  # In its backward pass.

_PARTLY = "gradient partly unread"
_INFERENCE = ("inference tracked", "inference training", "inference tracked and training")
_EDITS = {
    "gradient unread": "no-grad",
    "gradient partly unread": "backward-inputs",
    "gradient dense": "sparse-embedding",
    "inference tracked": "no-grad",
    "inference tracked and training": "no-grad",
}

_LARGEST_TABLE = """SELECT arg_max(module, try_cast(input_dims::JSON ->> '$[0][0]' AS BIGINT))
FROM ops WHERE name = 'aten::embedding' AND source_file = {} AND source_line = {}"""


@rule("needless-gradient", "wasted tensor work")
def needless_gradient(run: MeasuredRun) -> Iterator[Finding]:
    """Autograd computes, or prepares for, gradients that nothing uses.

    Why: `backward` goes through everything that requires a gradient, whether or not an optimizer
    will read it. A critic's update then runs through the generator too, and a head's through the
    frozen network below it. An embedding's gradient has a row for every entry, though a batch uses
    few. And a model that is only evaluated still keeps its activations and applies its dropout,
    until it is told otherwise. Forces need `create_graph=True` only while they are trained on.

    Fix: run that part under `torch.no_grad()`, or freeze its weights with `requires_grad_(False)`.
    Create a large embedding with `sparse=True`. For inference, also call `model.eval()`.

    Saving: the measured time of the backward operators whose results are cleared or never read.
    For a table, that of the passes over it, less eight times the rows in use. For inference, that
    of dropout, and an estimate for the memory and the graph that autograd keeps. For
    `create_graph`, an assumed quarter of that backward pass. It is reported from 10% of the step.

    When it is wrong: the gradients are summed over more steps than were recorded before one
    optimizer reads them, while another updates in each. Dropout is left on to sample predictions. A
    second derivative is taken now and then, outside the recorded steps.
    Gradients that are only clipped count as unread, though they add to the clipped norm. Runs with
    compiled code are not judged.
    """
    yield from _underived(run)
    movement.needs_graph(run)
    unread = movement.sites(run, "gradient unread", _PARTLY)
    for finding in movement.report(run, unread, _unread, MIN_SHARE, _EDITS):
        is_partly = movement.main_site(unread, finding.evidence["rank"])["kind"] == _PARTLY
        yield _at_backward(run, finding) if is_partly else finding
    dense = movement.sites(run, "gradient dense")
    for finding in movement.report(run, dense, _dense, MIN_SHARE, _EDITS):
        yield replace(finding, source=_table_made(run, finding.source) or finding.source)
    inference = movement.sites(run, *_INFERENCE)
    yield from movement.report(run, inference, _inference, MIN_SHARE, _EDITS)


def _table_made(run: MeasuredRun, used: Source | None) -> Source | None:
    """The line that creates the largest nn.Embedding which that one calls."""
    module = used and run.catalog.scalar(_LARGEST_TABLE.format(literal(used.file), used.line))
    return setting_line(run, f"embedding {module}") if module else None


def _underived(run: MeasuredRun) -> Iterator[Finding]:
    """Forces that are only used, as in molecular dynamics, and not trained on."""
    if not ((lines := account(run)) and (calls := derivatives.with_unused_graphs(lines))):
        return
    sites = run.sites(lines.rank, "compute", "launch")
    if not any(site["top_op"] in _UNFUSED for site in sites):
        return
    is_shared = sum(lines.per_step(call.count) for _, call in lines.calls(derivatives.GRAD)) > 1
    ns = sum(site["per_step_ns"] for site in sites if site["phase"] == "backward") * lines.scale
    if GRAPH_SHARE * ns >= MIN_SHARE * lines.step_ns:
        yield lines.finding(
            "model",
            "A derivative is prepared for a second one that these steps never take",
            f"Its backward pass takes {duration(ns)} a step. With create_graph it keeps a graph of "
            "its own, and cannot use the fused formula of SiLU or Mish.",
            "Pass create_graph=False unless you train, as with create_graph=self.training."
            + " Keep retain_graph=True where a later call differentiates the same result."
            * is_shared,
            calls[0][-1],
            GRAPH_SHARE * ns,
        )


def _at_backward(run: MeasuredRun, finding: Finding) -> Finding:
    """The forward line is needed as it is, so the line to change is that of the backward pass."""
    lines, spent = account(run), finding.source
    calls = {chain[-1] for chain, _ in lines.calls(r"\.backward$")} if lines else set()
    if len(calls) != 1 or not spent:
        return finding
    detail = finding.detail.replace("this line", brief((spent.file, spent.line or 0, "")), 1)
    return replace(finding, source=Source(*calls.pop(), exact=True), detail=detail)


def _unread(found: movement.Found) -> tuple[str, str, str]:
    if found.main["kind"] == "gradient unread":
        fix = "Run this line under `with torch.no_grad():`, or call .detach() on its result."
    else:
        fix = (
            "Freeze the weights that this pass does not train with .requires_grad_(False), or name "
            "those that it does: loss.backward(inputs=list(model.parameters()))."
        )
    return (
        "Gradients are computed that nothing uses",
        "The backward pass goes through this line, but no optimizer reads the gradients that it "
        f"computes there: {found.cost}.",
        f"{fix} Do so only for the steps in which those weights are not trained.",
    )


def _dense(found: movement.Found) -> tuple[str, str, str]:
    fix = "Create the nn.Embedding with sparse=True, or use F.embedding(index, table, sparse=True)."
    if any("sqrt" in name or "adam" in name for name in found.main["operators"]):
        fix += (
            " Give its weight to torch.optim.SparseAdam, which leaves unused rows as they are, so "
            "the results change."
        )
    else:
        fix += " SGD takes such gradients, if it has no weight decay and no momentum."
    return (
        "A table gets a gradient for all its rows, though a step uses few",
        f"A step looks up at most {found.main['subject']}, but its gradient is filled and applied "
        f"whole: {found.cost}.",
        fix,
    )


def _inference(found: movement.Found) -> tuple[str, str, str]:
    kind, model = found.main["kind"], found.main["subject"]
    faults, fixes = [], []
    if "training" in kind:
        faults.append("runs in training mode")
        fixes.append(
            "Call .eval() on the model first. That turns off dropout and the updating of batch "
            "statistics, so the results change."
        )
    if "tracked" in kind:
        faults.append("keeps its activations for autograd")
        fixes.append("Run this line under `with torch.no_grad():`.")
    return (
        "A model prepares for a backward pass that never comes",
        f"No gradient is taken through this call, yet {model} {' and '.join(faults)}. That slows "
        f"its work, of which {found.cost}.",
        " ".join(fixes),
    )
