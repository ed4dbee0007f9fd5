"""Sparse matrices that the daemon keeps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weft._array import Array
from weft._data import Bundle
from weft._errors import InvalidArgument


class SparseMatrix(Bundle):
    """A matrix in compressed rows, from `gpu.array`: a bundle of `row_start`, `column` and `value`.

    Attributes:
      shape: its numbers of rows and columns.
    """

    def __init__(self, name: str, members: dict[str, Array], shape: tuple[int, int]) -> None:
        super().__init__(name or members["value"].name, members)
        self.shape = shape
        for member, array in members.items():
            array.name = f"{self.name}.{member}"


def compressed_rows(matrix: Any) -> dict[str, NDArray[Any]]:
    """The members for a SciPy matrix of any format. Each row's columns are sorted and distinct."""
    if matrix.ndim != 2:
        raise InvalidArgument(f"a sparse matrix has 2 dimensions, not {matrix.ndim}")
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if max(rows.nnz, *rows.shape) > np.iinfo("i4").max:
        raise InvalidArgument("the matrix is too large for i32 indices")
    return {
        "row_start": rows.indptr.astype("i4"),
        "column": rows.indices[: rows.nnz].astype("i4"),
        "value": rows.data[: rows.nnz],
    }
