"""What helps a DeepXDE program under PyTorch. `torch.compile` fails on it."""

import re
from dataclasses import replace

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis.account import OVERHEAD, Lines
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.rules.shared import compilable

FORWARD_PASSES = 2  # What the one forward pass costs, in reverse ones.
WITH_GRADIENT = 3  # Times a pass alone. The trace gives its gradient's time to the network's line.

_FORWARD = (
    'Call dde.config.set_default_autodiff("forward") at the start, which gives all outputs\' '
    "derivatives in one pass. In your equation, y and the results of dde.grad.jacobian are then "
    "pairs. Pass that function y as it is, and compute with the [0] of each."
)
_TO_JAX = (
    "DeepXDE compiles the whole step under its JAX backend: install jax, flax and optax, and run "
    "with DDE_BACKEND=jax. In your equation, y and the results of dde.grad.jacobian and hessian "
    "are then pairs, so compute with the [0] of each. Write jax.numpy for torch, and take any "
    "dde.Variable from a third argument, `unknowns`. That backend starts from other weights, and "
    "cannot save a model."
)
_NOT_PORTED = (
    "torch.compile fails inside DeepXDE, and its JAX backend, which compiles the step, lacks "
    "{what}. Until the operators are larger, more points cost little. No saving is claimed."
)


def is_driving(lines: Lines) -> bool:
    return bool(lines.facts.driver) and any(lines.calls(r"^deepxde\."))


def by_outputs(lines: Lines, least_ns: float) -> Finding | None:
    """A system of ODEs: many outputs are differentiated by one input, each in a pass of its own."""
    calls = {chain for chain, _ in lines.calls(r"^deepxde\.jacobian$")}
    code = " ".join(lines.code(chain[-1]) for chain in calls)
    outputs, inputs = (set(re.findall(rf"\b{name} ?= ?(\w+)", code)) for name in "ij")
    is_other = any(lines.calls(r"^deepxde\.hessian$")) or lines.setting("autodiff")
    if lines.run.is_xla or is_other or len(outputs) <= FORWARD_PASSES or inputs - {"0"}:
        return None
    own_ns = lines.sampled(lambda sample: tuple(sample.lines) in calls).total()
    ns = min(WITH_GRADIENT * own_ns, lines.step_ns)
    if ns < least_ns or not (is_driving(lines) and lines.setting("deepxde's network")):
        return None
    return lines.finding(
        "model",
        "Each output is differentiated in a pass of its own",
        f"The {len(outputs)} passes and their gradients take about {duration(ns)} a step, though "
        "all are by the same input.",
        _FORWARD,
        min(calls)[-1],
        ns * (1 - FORWARD_PASSES / len(outputs)),
    )


def advised(lines: Lines, finding: Finding) -> Finding:
    missing = lines.setting("not in deepxde's jax")
    if missing or not lines.setting("deepxde's network"):
        fix = _NOT_PORTED.format(what=missing.spelling if missing else "most networks")
        return replace(finding, fix=fix, saving_ns=None, saving_kind=None, edits=[])
    ns = compilable.GAIN * lines.run.cost(lines.rank, *OVERHEAD) * lines.overhead_scale
    return lines.finding("model", finding.title, finding.detail, _TO_JAX, lines.facts.driver, ns)
