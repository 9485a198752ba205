import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dltoolkit.common.wording import count, duration
from dltoolkit.diagnosis.account import OVERHEAD, Chain, Lines, account, name_of, under
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import deepxde, differences, gaussian_processes, solvers

MIN_SHARE = 0.25
FEWEST_CALLS = 14  # Of the user's function, at any tolerance: a solver's start and two steps.
BACKWARD_RATIO = 2  # Of a plain backward pass, with the recording of its graph, to the forward one.
TIGHT_CALLS = 24  # From so many, a tight tolerance is reported.

_FIXED_STEPS = (
    "This method takes fixed steps: of the step_size in its options, or else from each of your "
    "times to the next. Lengthen them for as long as the result stays accurate enough."
)
_DIAGONAL = re.compile(r"\b(diagonal|diag|trace)\(")


class _Known(NamedTuple):
    least_calls: int  # Of the user's function, in each call of the library's.
    title: str
    fix: str
    unless: str = ""  # A word in the line which shows that this is done already.
    is_avoidable: bool = False
    only_forward: bool = False  # A call that is trained through is left alone.


_KNOWN = {
    r"^torch\.(jacobian|hessian)$": _Known(
        0,
        "A Jacobian or Hessian takes one backward pass for each of its rows",
        "Pass vectorize=True, or use torch.func.jacrev, jacfwd or hessian. For a batch, put those "
        "under torch.vmap.",
        "vectorize",
        is_avoidable=True,
    ),
    r"^(torchdiffeq\.odeint|scipy\.(solve_ivp|odeint))$": _Known(
        100,
        "A solver takes many steps",
        "Loosen rtol and atol as far as your data's accuracy allows. If the equation is stiff, "
        "choose an implicit method.",
    ),
    r"^gpytorch\.ExactGP\.__call__$": _Known(
        0,
        "A Gaussian process computes the covariance of all the points that it predicts",
        "If you use only means and variances, predict a few hundred points at a time, as from "
        "x.split(400), and under gpytorch.settings.fast_pred_var(), which approximates variances.",
        "split|chunk",
        only_forward=True,
    ),
    r"^scipy\.(minimize|least_squares|curve_fit|root|fsolve)$": _Known(
        50,
        "An optimizer estimates its derivatives by differences",
        "Give it the derivative from autograd, with jac=.",
        "jac",
    ),
}


@rule("costly-call", "Python")
def costly_call(run: MeasuredRun) -> Iterator[Finding]:
    """A library's function repeats your work many times, and an argument decides how many.

    Why: `torch.autograd.functional.jacobian` loops over its rows. An adaptive solver calls your
    function as often as its tolerances demand, and `torchdiffeq`'s defaults are tight. The adjoint
    method solves twice. SciPy's optimizers call your function once more for each parameter, and so
    does a gradient by finite differences of your own.
    GPyTorch's prediction builds a matrix over all pairs of its points, and solves for each
    variance. Its training iterates from 800 points on.

    Fix: pass `vectorize=True`, or take one gradient if only the diagonal is used; loosen
    `rtol` and `atol`, or lengthen fixed steps; leave out the adjoint; pass `jac`; predict in
    chunks; factorize; let the framework differentiate; use DeepXDE's forward mode for many outputs
    of one input.

    Saving: for a Jacobian, the call's time is a bound. For a tolerance far below 1e-4, it is what
    a solver of fifth order gains at 1e-4, beyond its first two steps. For GPyTorch's iterations on
    a CPU, it is their time less an estimate for the factorization. For its variances, it is two
    thirds of their solves. For the adjoint method, it is the backward pass less twice the forward
    one. For finite differences, all turns but three are a bound. For DeepXDE, it is all passes but
    two. For the others none is claimed, since it depends on the accuracy that you need. A call is
    reported from 25% of the step.

    When it is wrong: you may need those tolerances, or the memory that the adjoint method saves.

    Recording: it needs `dltoolkit record`.
    """
    if not (lines := account(run)):
        return
    if finding := (
        _only_diagonal(lines)
        or gaussian_processes.iterating(lines, MIN_SHARE * lines.step_ns)
        or gaussian_processes.solving_for_variances(lines, MIN_SHARE * lines.step_ns)
        or _adjoint(lines)
        or deepxde.by_outputs(lines, MIN_SHARE * lines.step_ns)
        or differences.of_gradient(lines, MIN_SHARE)
    ):
        yield finding
        return
    times = lines.sampled(bool)
    for pattern, known in _KNOWN.items():
        for chain, call in lines.calls(pattern):
            ns, calls = under(chain, times).total(), lines.per_step(call.count)
            inner = _callbacks(lines, chain) / calls
            is_done = known.unless and re.search(rf"\b{known.unless}\b", lines.code(chain[-1]))
            if known.only_forward and _is_trained(lines, chain):
                continue
            loosened = None if call.has_fixed_steps else solvers.loosened(call.rtol)
            least = min(known.least_calls, TIGHT_CALLS) if loosened else known.least_calls
            if ns < MIN_SHARE * lines.step_ns or inner < least or is_done:
                continue
            detail = (
                f"{name_of(call.spelling) or call.name} takes {duration(ns)} a step, in "
                f"{count(calls, 'call')}."
            )
            if known.least_calls:
                detail += f" Each runs your function {count(inner, 'time')}."
            if known.least_calls and call.has_fixed_steps:
                yield lines.finding("bound", known.title, detail, _FIXED_STEPS, chain[-1], None)
                return
            if known.least_calls and loosened:
                gain = loosened[1] * (1 - FEWEST_CALLS / inner)
                yield _too_tight(lines, chain, loosened[0], gain, known.title, detail)
                return
            saving_ns = ns if known.is_avoidable else None
            yield lines.finding("bound", known.title, detail, known.fix, chain[-1], saving_ns)
            return


def _is_trained(lines: Lines, chain: Chain) -> bool:
    backward = lines.times("compute", "launch", where=lambda site: site["phase"] == "backward")
    return bool(under(chain, backward))


def _only_diagonal(lines: Lines) -> Finding | None:
    """A line's time has that of its backward pass."""
    for chain, _ in lines.calls(r"^torch\.jacobian$"):
        file, number, function = chain[-1]
        code = " ".join(lines.code((file, n, function)) for n in range(number, number + 3))
        ns = under(chain, lines.times("compute", *OVERHEAD)).total()
        if _DIAGONAL.search(code) and ns >= MIN_SHARE * lines.step_ns:
            return lines.finding(
                "bound",
                "A whole Jacobian is built for its diagonal",
                f"That takes {duration(ns)} a step, and grows with the square of the batch.",
                "If each output depends only on its own sample, one torch.autograd.grad of the "
                "summed outputs gives the same. Otherwise use torch.vmap of torch.func.jacrev.",
                chain[-1],
                ns,
            )
    return None


def _adjoint(lines: Lines) -> Finding | None:
    """Its second solve is in the backward pass, which is judged by the forward one's length."""
    times = lines.sampled(bool)
    for chain, call in lines.calls(r"^(torchdiffeq\.odeint|torchsde\.sdeint)_adjoint$"):
        forward_ns, backward_ns = under(chain, times).total(), _backward_ns(lines, times)
        others_ns = max(times.total() - backward_ns - forward_ns, 0)
        if forward_ns + max(backward_ns - others_ns, 0) >= MIN_SHARE * lines.step_ns:
            ns = backward_ns - BACKWARD_RATIO * (forward_ns + others_ns)
            return lines.finding(
                "model",
                "The adjoint method solves the equation again, backwards",
                f"{name_of(call.spelling) or call.name} takes {duration(forward_ns)} a step, and "
                f"the backward pass {duration(backward_ns)}.",
                "If the job fits in memory without it, call the solver without _adjoint, and "
                "without any argument that begins with adjoint_."
                + " It has another name here, so change it where it is imported or chosen."
                * ("adjoint" not in call.spelling),
                chain[-1],
                ns if ns >= MIN_SHARE * lines.step_ns else None,
            )
    return None


def _backward_ns(lines: Lines, times: Counter[Chain]) -> int:
    calls = {chain for chain, _ in lines.calls(r"Tensor\.backward$")}
    return sum(under(chain, times).total() for chain in calls)


def _too_tight(
    lines: Lines, chain: Chain, fix: str, gain: float, title: str, detail: str
) -> Finding:
    """The call has the same part of the backward pass as of the rest."""
    times = lines.sampled(lambda sample: tuple(sample.lines) in lines.chains)
    backward_ns = _backward_ns(lines, times)
    ns = min(under(chain, times).total() / max(times.total() - backward_ns, 1), 1) * lines.step_ns
    fix += " If the equation is stiff, choose an implicit method."
    return lines.finding("model", title, detail, fix, chain[-1], ns * gain)


def _callbacks(lines: Lines, chain: Chain) -> float:
    """How often, in a step, the call at this line comes back to the user's code."""
    runs = (lines.runs(each) for each in lines.chains if each[:-1] == chain)
    return max(runs, default=0)
