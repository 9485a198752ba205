"""Models of the FLOPs that an operator needs and of the least bytes that it moves."""

from dltoolkit.models.costs.base import ITEM_BYTES, MATRIX, Cost
from dltoolkit.models.costs.pytorch import cost_of, op_class

__all__ = ["ITEM_BYTES", "MATRIX", "Cost", "cost_of", "op_class"]
