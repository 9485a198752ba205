import json
import math
from collections.abc import Iterator

from dltoolkit.common.places import source_of
from dltoolkit.common.wording import duration
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import needs_device, rule
from dltoolkit.diagnosis.rules.shared import modelled

_ACCURACY = "float32 keeps 7 digits instead of 16, so compare the results once."

# Arithmetic on both types at once, in the order in which a step meets it.
_MIXED = """
SELECT name AS op, input_dims, input_types, source_file, source_line, source_function, source_exact
FROM ops WHERE op_class = 'elementwise' AND dtype = 'float64' AND phase = 'forward'
    AND input_types LIKE '%"float"%' GROUP BY ALL ORDER BY min(start_ns) LIMIT 100"""

_SIGNS = """
SELECT bool_or(dtype = 'float32'
        AND (op_class IN ('product', 'convolution') OR phase = 'optimizer')) AS has_single_model,
    bool_or(dtype = 'float64' AND phase = 'forward' AND op IN ('aten::addmm', 'aten::convolution'))
        AND bool_or(phase = 'optimizer') AND NOT EXISTS (FROM events WHERE name LIKE '%#LBFGS.step')
        AS trains_in_double
FROM op_sites"""


@rule("slow-precision", "operator speed")
def slow_precision(run: MeasuredRun) -> Iterator[Finding]:
    """The work is done in a wider number type than it seems to need.

    Why: NumPy's arrays are float64, and one of them turns every float32 result that it touches
    into float64: twice the bytes, at half the speed or, on most GPUs, far less. And float32
    products leave a GPU's matrix units unused unless they are allowed to round their inputs.

    Fix: convert NumPy's data with `.float()` where it enters. Allow TF32, or use autocast. Each
    costs accuracy: float64 keeps 16 digits, float32 7, TF32 and float16 3, and bfloat16 2.

    Saving: for float64, the ratio of the two roofline times, which is a half on a CPU. For matrix
    units, the time at half their peak. Solvers are left as they are.

    When it is wrong: the digits are needed. A trace cannot show that, so float64 is reported only
    where it is mixed with float32 without a cast, or a network is trained in it by another
    optimizer than L-BFGS. The saving covers all float64 work, even any that is deliberate.
    """
    on_device = needs_device(run)
    suspects = modelled.suspects(run)
    if modelled.matters(run, suspects["double_ns"]):
        yield from _float64(run)
    if on_device and modelled.matters(run, suspects["single_ns"]):
        yield from _matrix_units(run)


def _float64(run: MeasuredRun) -> Iterator[Finding]:
    signs = run.catalog.rows(_SIGNS)[0]
    mixed = run.catalog.rows(_MIXED)
    widens = next((call for call in mixed if _widens(call, signs["has_single_model"])), None)
    if not (widens or signs["trains_in_double"]):
        return
    if not (found := modelled.speedup(run, "precision_costs WHERE cause = 'float32'")):
        return
    cost = f"{duration(found.saving.evidence['per_step_ns'])} {run.a_step}"
    if widens:
        title = "A float64 tensor turns float32 work into float64"
        detail = f"{modelled.describe(widens)} mixes the two, and work in float64 takes {cost}."
        fix = "Convert that tensor with .float() where it is made: NumPy's arrays are float64."
    else:
        title = "The network is trained in float64"
        detail = f"Work in float64 takes {cost}, above all {modelled.describe(found.sites[0])}."
        fix = "Unless that is intended, convert the data with .float() and drop .double()."
    source = source_of(widens) or main_source(found.sites, "saving_ns")
    yield found.remedied(found.saving.finding("model", title, detail, f"{fix} {_ACCURACY}", source))


def _widens(call: Row, has_single_model: bool) -> bool:
    """Whether float32 is the program's type. A float64 program may have a stray float32 too."""
    sizes = {"float": 0, "double": 0}
    shapes, kinds = json.loads(call["input_dims"]), json.loads(call["input_types"])
    for shape, kind in zip(shapes, kinds, strict=False):
        if kind in sizes and shape:
            sizes[kind] = max(sizes[kind], math.prod(shape))
    return all(sizes.values()) and (has_single_model or sizes["float"] > sizes["double"])


def _matrix_units(run: MeasuredRun) -> Iterator[Finding]:
    if not (found := modelled.speedup(run, "precision_costs WHERE cause <> 'float32'")):
        return
    worst = found.sites[0]
    if worst["cause"] == "float16":
        how = "Cast the factors to float16" if run.is_xla else "Use torch.autocast (float16)"
        fix = f"{how}. It keeps 3 digits instead of 7, and gradients need scaling."
    else:
        if run.framework == "jax":
            how = 'Set jax_default_matmul_precision to "tensorfloat32"'
        elif run.is_xla:
            how = "Allow TF32"
        elif "conv" in worst["op"]:
            how = "Set torch.backends.cudnn.allow_tf32 = True"
        else:
            how = 'Call torch.set_float32_matmul_precision("high")'
        fix = f"{how}. The factors are then rounded to 3 digits instead of 7; sums stay float32."
    detail = (
        f"Contractions in float32 take {duration(found.saving.evidence['per_step_ns'])} "
        f"{run.a_step}, above all {modelled.describe(worst)}."
    )
    source = main_source(found.sites, "saving_ns")
    title = "The GPU's matrix units are unused"
    yield found.remedied(found.saving.finding("model", title, detail, fix, source))
