"""Products with a single row that is mostly zeros. Their shapes vary, so CUDA cannot use them."""

import numpy as np
from onnx import TensorProto

from cfx_export.graphs.values import Operand, Value, integers, op


class SparseRow(Value):
    """A value of shape [1, width] whose product with a matrix reads only the rows that count."""

    def __init__(self, row: Value, width: int) -> None:
        super().__init__(op("Identity", row).node)
        non_zero = op("Cast", op("Reshape", row, integers(width)), to=TensorProto.BOOL)
        # The first entry is always kept, so that no product is of empty matrices.
        self._kept = op("Or", non_zero, np.arange(width) == 0)
        self._entries = op("Compress", row, self._kept, axis=1)

    def __matmul__(self, matrix: Operand) -> Value:
        return self._entries @ self._rows_of(matrix)

    def affine(self, weight: Operand, bias: Operand) -> Value:
        return self._entries.affine(self._rows_of(weight), bias)

    def _rows_of(self, matrix: Operand) -> Value:
        return op("Compress", matrix, self._kept, axis=0)
