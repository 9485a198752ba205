from collections.abc import Iterator

from dltoolkit.common.wording import short_name
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import MIN_SHARE, needs_device, rule
from dltoolkit.diagnosis.rules.shared import shrinking

MIN_SOFTMAX_SHARE = 0.005
REMAINS = 0.25
MIN_HOST_SHARE = 0.10

_DROPOUT = ("aten::native_dropout", "aten::bernoulli_")
_FUSED = "torch.nn.functional.scaled_dot_product_attention"


@rule("unfused-attention", "operator speed")
def unfused_attention(run: MeasuredRun) -> Iterator[Finding]:
    """Attention is written out as a product, a softmax and another product.

    Why: the scores are a matrix with a row and a column for each token. Written out, that matrix
    goes to memory and back for the scaling, the mask, the softmax and the dropout, and is kept for
    the backward pass. A fused kernel never stores it.

    Fix: call `torch.nn.functional.scaled_dot_product_attention`. In Hugging Face's models, pass
    `attn_implementation="sdpa"`; in `nn.MultiheadAttention`, `need_weights=False`. The results
    change by rounding only, but dropout draws other numbers.

    Saving: three quarters of the time between the two products, forward and backward. It is
    reported from 5% of the step, or 10% without a device. Names are enough to find it.

    When it is wrong: the program needs the attention weights themselves, or changes the scores in
    another way than by adding to them. On a CPU the fused kernel does no dropout.
    """
    on_device = needs_device(run)
    if run.is_xla or shrinking.largest_share(run, lambda w: w["is_softmax"]) < MIN_SOFTMAX_SHARE:
        return
    select = shrinking.of_runs(f"{REMAINS}::DOUBLE", shrinking.IS_ATTENTION)
    if not (found := shrinking.shrinking(run, select, MIN_SHARE if on_device else MIN_HOST_SHARE)):
        return
    called = {site["top_op"] or "" for site in found.sites}
    if "aten::scaled_dot_product_attention" in called or _falls_back(run):
        title = "scaled_dot_product_attention falls back on unfused operators"
        fix = (
            "Give it 4-dimensional tensors of one type, in 16 bits if you can, which keeps 2 or 3 "
            "digits instead of 7. Under sdpa_kernel(SDPBackend.FLASH_ATTENTION), PyTorch says why "
            "that kernel does not fit."
            if on_device
            else "Give it 4-dimensional tensors and no dropout, which the CPU's fused kernel "
            "lacks. Less dropout changes what is learned."
        )
    else:
        title = "Attention is computed operator by operator"
        fix = f"Use {_FUSED} for the two products and the softmax."
        if inner := next((op for op in called if "attention" in op or "transformer" in op), None):
            fix = f"Pass need_weights=False to the layer that calls {short_name(inner)}."
        elif (code := run.bare_code_at(main_source(found.sites))) and "softmax" not in code.lower():
            fix = (
                "If this calls an nn.MultiheadAttention, pass need_weights=False. For a Hugging "
                f'Face model, set attn_implementation="sdpa". In code of your own, use {_FUSED}.'
            )
        fix += " The results change by rounding."
        if not on_device and any(row["op"] in _DROPOUT for row in shrinking.work(run)):
            fix += (
                " On a CPU this gains only if the scores get no dropout. Leaving that out changes "
                "what is learned."
            )
    detail = f"Between attention's two products, {found.cost} to pass over the scores."
    yield found.finding(title, detail, fix)


def _falls_back(run: MeasuredRun) -> bool:
    """Only that fallback calls this softmax."""
    return any(row["op"] == "aten::_safe_softmax" for row in shrinking.work(run))
