"""Other forms of an expression, for the graphs of a single row and for those of CUDA."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from onnx import TensorProto

from cfx_export.graphs.substitution import Key, rewritten
from cfx_export.graphs.values import Constant, Operand, Value, integers, op

Form = Literal["one_row", "cuda"]
# Up to this many entries, finding a matrix's rows costs more than reading them all.
_SMALL_MATRIX = 1 << 16


class Either(Value):
    """One tensor. It is computed as `usual`, unless `in_form` swaps in another way."""

    def __init__(self, usual: Value, one_row: Value | None = None, cuda: Value | None = None):
        super().__init__(usual.node, usual.index)
        self.forms = {"one_row": one_row or usual, "cuda": cuda or usual}


def in_form(form: Form, outputs: Mapping[Key, Value]) -> dict[Key, Value]:
    """Call it before any other rewriting, which would forget the other forms."""

    def chosen(value: Value) -> Value:
        return chosen(value.forms[form]) if isinstance(value, Either) else value

    return rewritten(outputs, lambda _: None, chosen)


def dot(left: Value, right: Value) -> Value:
    """Of each row with its like: [N, width] twice, to [N, 1]."""
    usual = left.reduce("SumSquare", 1) if left is right else (left * right).sum(1)
    # On CUDA, a batched product is one operation, where the usual form is three.
    products = op("Unsqueeze", left, integers(1)) @ op("Unsqueeze", right, integers(2))
    return Either(usual, cuda=op("Flatten", products))


class SparseRows(Value):
    """[N, width], mostly zeros. For one row, a product reads only the matrix's rows that count."""

    def __init__(self, rows: Value, width: int) -> None:
        super().__init__(op("Identity", rows).node)
        non_zero = op("Cast", op("Reshape", rows, integers(width)), to=TensorProto.BOOL)
        # The first entry is always kept, so that no product is of empty matrices.
        self._kept = op("Or", non_zero, np.arange(width) == 0)
        self._entries = op("Compress", rows, self._kept, axis=1)

    def __matmul__(self, matrix: Operand) -> Value:
        dense = super().__matmul__(matrix)
        return dense if _is_small(matrix) else Either(dense, self._entries @ self._rows_of(matrix))

    def affine(self, weight: Operand, bias: Operand) -> Value:
        dense, sparse = (
            super().affine(weight, bias),
            self._entries.affine(self._rows_of(weight), bias),
        )
        return dense if _is_small(weight) else Either(dense, sparse)

    def _rows_of(self, matrix: Operand) -> Value:
        return op("Compress", matrix, self._kept, axis=0)


def _is_small(matrix: Operand) -> bool:
    return isinstance(matrix, Constant) and matrix.array.size <= _SMALL_MATRIX
