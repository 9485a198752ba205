"""One device's limits."""

from typing import Annotated

import msgspec

Positive = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]

# A complex multiply-add is four real ones.
_COMPLEX = {"complex64": "float32", "complex128": "float64"}


class Device(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """None is unsupported or unknown. Rates are dense, and the 16-bit ones need matrix units."""

    model: str
    names: list[str] = []  # As traces give them.
    arch: str | None = None  # Compute capability.
    units: Annotated[int, msgspec.Meta(ge=1, le=1 << 20)] | None = None  # SMs, CUs or threads.
    memory_gb: Positive | None = None
    memory_gb_s: Positive | None = None
    cache_mb: Positive | None = None
    cache_gb_s: Positive | None = None
    fp64_tflops: Positive | None = None
    fp64_matrix_tflops: Positive | None = None
    fp32_tflops: Positive | None = None
    fp32_matrix_tflops: Positive | None = None
    tf32_tflops: Positive | None = None
    fp16_tflops: Positive | None = None
    bf16_tflops: Positive | None = None
    fp8_tflops: Positive | None = None
    link_gb_s: Positive | None = None  # To the host, one way.
    mig: dict[str, int] = {}  # How many slices of each profile fit.
    unverified: list[str] = []  # Fields that no source confirmed.

    def peak(self, dtype: str | None, matrix: bool, tf32: bool = False) -> float | None:
        """FLOP/s in this number type, for work that matrix units can or cannot do."""
        if dtype in _COMPLEX:
            real = self.peak(_COMPLEX[dtype], matrix, tf32)
            return real and real / (4 if matrix else 1)
        if dtype == "float64":
            tflops = (matrix and self.fp64_matrix_tflops) or self.fp64_tflops
        elif not matrix:  # Narrow types are widened first.
            tflops = self.fp32_tflops
        elif dtype == "float32":
            tflops = (tf32 and self.tf32_tflops) or self.fp32_matrix_tflops or self.fp32_tflops
        else:
            tflops = {
                "float16": self.fp16_tflops,
                "bfloat16": self.bf16_tflops,
                "float8": self.fp8_tflops,
            }.get(dtype or "")
        return tflops and tflops * 1e12
