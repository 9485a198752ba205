from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.common.places import Source
from dltoolkit.diagnosis.account import setting_line
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import movement, optimizers
from dltoolkit.diagnosis.rules.shared.compiled import Compiled, Instruction, compiled
from dltoolkit.diagnosis.rules.shared.compiled_substitutes import substitutes
from dltoolkit.diagnosis.rules.shared.substitute_advice import ADVICE, JAX_ADVICE

MIN_SHARE = 0.10


@rule("cheaper-call", "wasted tensor work")
def cheaper_call(run: MeasuredRun) -> Iterator[Finding]:
    """A call computes more than the program reads, and the library has one that does less.

    Why: `svd` and `eigh` give vectors, wanted or not, and `eig` takes no notice of symmetry.
    `solve` and `logdet` factorize in each call, even copies of one matrix, or tiny ones that have a
    formula. `pinv`, `matrix_power` and `kron` form a matrix where one product with it is enough,
    and `pinv` repeats an SVD that the step may have. Indexing by a mask lists its positions anew.
    `sort` orders everything for the few largest, and a product with a one-hot matrix only picks
    rows. Distances, cosines, sums of products and an ensemble's spread need no tensor of all their
    terms. A real field's spectrum is half redundant, and need not be transformed back and forth.
    Circular padding has a costly gradient. A moving average of the weights, or a penalty on them,
    needs no copies. A layer has less to do after a sum or a pick of rows, or before an upsampling,
    and one that narrows can come before a sum over a graph's edges.

    Fix: make the call that the finding shows, such as `svdvals`, `lu_solve`, `topk`, `cdist` or
    `rfft`. It also says where the results change by more than rounding.

    Saving: the measured time of the calls and their gradients, less the share of it that the
    substitute took on a CPU. It is reported from 10% of the step. Calls under 0.2 ms are left out.

    When it is wrong: the rest is read in a step that was not recorded, or after the loop. The
    shares have not been checked against a GPU. Code under `torch.compile` is not judged. In JAX
    it knows the SVD, the sort, the one-hot matrix, the real FFT, sums of products, Kronecker
    products and tiny inverses. It also knows that XLA is slow on a CPU for products of tiny
    matrices, and for pairs of particles whose coordinates are the last axis. A later XLA may mend
    that.
    """
    if graph := compiled(run):
        yield from _in_programs(graph)
    movement.needs_graph(run)
    for name in ADVICE:
        sites = movement.sites(run, f"substitute {name}")
        if sites and name == "decay" and optimizers.name(run) not in optimizers.DECAY_BY_GRADIENT:
            continue
        for finding in movement.report(run, sites, _describe, MIN_SHARE):
            is_elsewhere = name == "cat" and "pad" not in run.bare_code_at(finding.source)
            made_at = is_elsewhere and setting_line(run, "circular padding")
            yield replace(finding, source=made_at) if made_at else finding


def _in_programs(graph: Compiled) -> Iterator[Finding]:
    lines: dict[tuple[str, Source | None, float], list[Instruction]] = defaultdict(list)
    for name, operators, remains in substitutes(graph):
        lines[name, operators[0].source, remains] += operators
    for (name, source, remains), operators in lines.items():
        kernels = graph.kernels_of(set(operators))
        if graph.share(kernels) * (1 - remains) >= MIN_SHARE:
            (title, fix), detail = JAX_ADVICE[name], f"That takes {graph.cost(kernels)}."
            yield graph.finding(kernels, title, detail, fix, source, ("model", 1 - remains))


def _describe(found: movement.Found) -> tuple[str, str, str]:
    title, fix = ADVICE[found.main["kind"].removeprefix("substitute ")]
    names = movement.operator_names(found.main)
    return title, f"For {found.main['subject']} ({names}), {found.cost}.", fix
