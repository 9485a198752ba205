"""XLA's compiled programs, decoded from the table `hlo_modules`. This imports protobuf."""

from dltoolkit.common.protos import text
from dltoolkit.models.hlo.messages import Computation, Instruction, Shape
from dltoolkit.models.hlo.program import Program, plain_name
from dltoolkit.models.hlo.shapes import bytes_of, dtype_of, leaves, numpy_dtype, shape_of

__all__ = [
    "Computation",
    "Instruction",
    "Program",
    "Shape",
    "bytes_of",
    "dtype_of",
    "leaves",
    "numpy_dtype",
    "plain_name",
    "shape_of",
    "text",
]
