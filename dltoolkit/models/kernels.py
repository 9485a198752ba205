"""What a kernel does, as far as its name and its operator's name tell."""

import re
from typing import NamedTuple

from dltoolkit.models.costs import op_class
from dltoolkit.models.operators import CONTRACTIONS

# Of each table, the first pattern that matches counts. A name's template arguments can mention
# anything, so the kernels that say what they are come before the words that only suggest it.
_CLASSES = {
    r"^triton_tem_.*(flex_)?attention": "attention",
    r"^triton_(tem|mm|bmm)|^gemm_fusion|^triton_gemm": "product",
    r"^triton_|^(loop|input|wrapped)_\w+|fusion([._]\d+)*(\.kd)?$": "fused",
    r"nchwToNhwc|nhwcToNchw|^batched_transpose_|CatArrayBatchedCopy|roll_cuda": "copy",
    r"index_elementwise|scatter_gather|indexSelect|indexFunc|indexing_backward|_gather_kernel": (
        "gather"
    ),
    r"elementwise_kernel.*(copy_kernel_cuda|FillFunctor)": "copy",
    r"elementwise_kernel|fused_dropout|multi_tensor_apply|EigenMetaKernel": "elementwise",
    r"(?i)::reduce_kernel|(max|avg|average)_pool": "reduction",
    r"(?i)flash|fmha|sdpa|attention|attn_(fwd|bwd)|cudnn::fusion::": "attention",
    r"(?i)soft_?max|(layer|group|batch|rms)_?norm|::bn_(fw|bw)|GammaBeta|RowwiseMoments": (
        "normalization"
    ),
    r"(?i)conv(?!ert)|[sh]\d*cudnn|fprop|[dw]grad|winograd|^igemm_": "convolution",
    r"(?i)getrf|potrf|geqr|trsm|sytrd|syevj|gesvd": "solver",
    r"(?i)(?<!fb)gem[mv]|matmul|^Cijk_|^nvjet|^bmm_|splitKreduce|marlin": "product",
    r"(?i)fft": "fft",
    r"(?i)embedding|compute_grad_weight|sum_and_scatter": "gather",
}
_NUMBER_TYPES = {
    # A product of 8-bit weights and 16-bit inputs widens the weights first.
    r"(?i)^(?!.*(marlin|fpA_intB|w8a16|mixed_?input))(?=.*(gemm|matmul))"
    r".*(e4m3|e5m2|fp8|i8i8|_i\d+gemm)|(?-i:^nvjet_(sm\d+_)?q)": "8-bit",
    r"(?i)b?f(p|loat)?16|half|[_(]h\d*(gemm|cudnn)|hmma|e4m3|e5m2|fp8|int8|i8i8|_i\d+gemm"
    r"|(?-i:^Cijk_\w{4}_\w{4}_[BHF]|^nvjet_(sm\d+_)?[th])": "16-bit",
    r"(?i)[tx]f32|tensorop_[sc]1688|_s1688gemm|_S_MX_|^nvjet_(sm\d+_)?sss": "tf32",
    r"[dz]\d*gemm|f64f64|<double|^Cijk_\w{4}_\w{4}_[DZ]": "float64",
    r"[sc]gemm|scudnn|ffma|_f32_aligned|<float|^Cijk_\w{4}_\w{4}_[SC]": "float32",
}
# These are part of a contraction, and wait for memory rather than for arithmetic.
_STREAMS = re.compile(r"gemv|gemmSN|gemmk1|splitKreduce|epilogue::|winograd_nonfused|depthwise")
_FRAMEWORK = re.compile(
    r"at::native|at6native|^void \(anonymous namespace\)::softmax_warp|EigenMetaKernel"
    r"|::bn_(fw|bw)|MIOpenBatchNorm"
)
_SOFTMAX = re.compile(r"(?i)soft_?max")
_LOG_SOFTMAX = re.compile(r"(?i)log_?soft_?max|softmax_warp_\w+<[^>]*\d, true")
_LIGHT = ("elementwise", "normalization", "reduction", "copy")


class Kind(NamedTuple):
    work_class: str  # As `ops.op_class`, or `other`.
    number_type: str | None  # Of a contraction: `8-bit`, `16-bit`, `tf32`, `float32` or `float64`.
    is_arithmetic: bool  # A contraction that faster multiplication would shorten.
    is_fusable: bool  # One of the framework's own passes over memory, which a compiler merges.
    is_softmax: bool


def kind_of(kernel: str | None, op: str | None) -> Kind:
    """`kernel` is None for an operator that runs on the CPU."""
    name, called = kernel or "", op_class(op) if op else None
    named = _first(_CLASSES, name)
    work_class = named or called or "other"
    if named in ("product", "fft") and called in ("convolution", "attention", "solver"):
        work_class = called  # A library builds these from products and FFTs.
    contracts = work_class in CONTRACTIONS
    is_own = bool(_FRAMEWORK.search(name)) or (not named and (op or "").startswith("aten::"))
    both = f"{name} {op}"
    return Kind(
        work_class,
        _first(_NUMBER_TYPES, name) if contracts else None,
        contracts and not _STREAMS.search(name),
        work_class in _LIGHT and is_own and "multi_tensor_apply" not in name,
        work_class == "normalization"
        and bool(_SOFTMAX.search(both))
        and not _LOG_SOFTMAX.search(both),
    )


def _first(table: dict[str, str], name: str) -> str | None:
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)
