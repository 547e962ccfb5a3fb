"""Functions that make arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxweld.numpy._functions.dtypes import check_device
from onnxweld.numpy._functions.layout import reshaped
from onnxweld.numpy._functions.manipulation import broadcast_to
from onnxweld.numpy._functions.operands import select
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.checks import NEGATIVE_SIZE, not_negative
from onnxweld.numpy._tracing.forms import Form
from onnxweld.numpy._tracing.function import traceable
from onnxweld.numpy._tracing.nodes import as_shape, as_size, cast, counting, node, plain_array
from onnxweld.numpy._tracing.promotion import holds_traced, traced
from onnxweld.numpy._tracing.scope import CURRENT

__all__ = [
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]
__all__ += ["asarray", "from_dlpack"]


def asarray(obj: Any, /, *, dtype: Any = None, device: str | None = None, copy: bool | None = None) -> Any:
    """Read an array, a number or nested lists of them. Outside a trace it is `numpy.asarray`."""
    check_device(device)
    if not holds_traced(obj):
        array = plain_array(obj, dtype, copy=copy)
        return array if CURRENT.get() is None else traced(obj if isinstance(obj, np.ndarray) else array, array.dtype)
    result = traced(obj, dtype)
    if copy is False and result is not obj:
        raise ValueError(f"an array of {result.dtype} cannot be made from {obj!r} without a copy")
    return (result.copy() if copy else result)._as(Form.ARRAY, is_new=bool(copy) or result is not obj)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Any:
    """Read another library's array. In a trace it becomes a constant."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


@traceable
def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give an array of one value, or of an array that is broadcast to the shape."""
    check_device(device)
    sizes, fill = as_shape(shape), traced(fill_value, dtype)
    if any(size < 0 for size in sizes if not isinstance(size, Array)):
        raise ValueError(NEGATIVE_SIZE)
    return node("Expand", fill, sizes) if fill._is_scalar else broadcast_to(fill, sizes).copy()


@traceable
def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give an array of one value, with another's shape and dtype."""
    x = traced(x)
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


@traceable
def zeros(shape: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give an array of zeros."""
    return full(shape, 0, dtype=np.dtype(dtype), device=device)


@traceable
def zeros_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give zeros, with an array's shape and dtype."""
    return full_like(x, 0, dtype=dtype, device=device)


@traceable
def ones(shape: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give an array of ones."""
    return full(shape, 1, dtype=np.dtype(dtype), device=device)


@traceable
def ones_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give ones, with an array's shape and dtype."""
    return full_like(x, 1, dtype=dtype, device=device)


@traceable
def empty(shape: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give an array to write to. It holds zeros."""
    return full(shape, 0, dtype=np.dtype(dtype), device=device)


@traceable
def empty_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Give an array to write to, with another's shape and dtype. It holds zeros."""
    return full_like(x, 0, dtype=dtype, device=device)


def places_up_to(count: Any) -> Array:
    """Count from 0, as far as a caller asks."""
    return counting(not_negative(as_size(count), NEGATIVE_SIZE))


def _diagonals(rows: Array, columns: Array) -> Any:
    """Give the number of each element's diagonal, from those of the rows and the columns."""
    return columns - node("Unsqueeze", rows, [1])


@traceable
def eye(n_rows: Any, n_cols: Any = None, /, *, k: Any = 0, dtype: Any = None, device: str | None = None) -> Any:
    """Give a matrix with ones on diagonal `k`, and zeros elsewhere."""
    check_device(device)
    rows = places_up_to(n_rows)
    return cast(_diagonals(rows, rows if n_cols is None else places_up_to(n_cols)) == as_size(k), np.dtype(dtype))


def _diagonals_of(x: Array) -> Any:
    """Number the diagonal of each element. As in numpy, a vector stands for a square matrix with it in each row."""
    if x._is_scalar:
        raise TypeError("an array without axes has no triangle")
    places = [counting(size) for size in x.shape[-2:]]
    return _diagonals(places[0], places[-1])


@traceable
def tril(x: Any, /, *, k: Any = 0) -> Any:
    """Give each matrix with zeros above diagonal `k`."""
    x = traced(x)
    return select(_diagonals_of(x) > as_size(k), 0, x)


@traceable
def triu(x: Any, /, *, k: Any = 0) -> Any:
    """Give each matrix with zeros below diagonal `k`."""
    x = traced(x)
    return select(_diagonals_of(x) < as_size(k), 0, x)


@traceable
def meshgrid(*arrays: Any, indexing: str = "xy") -> Any:
    """Give each point's coordinates in a grid. With "xy", the first two axes are swapped; with "ij", they are not."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [x if x.ndim == 1 else reshaped(x, [x.size]) for x in map(traced, arrays)]
    order = list(range(len(vectors)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    shape = [vectors[which].shape[0] for which in order]

    def spread(vector: Array, axis: int) -> Array:
        others = [other for other in range(len(shape)) if other != axis]
        return node("Expand", node("Unsqueeze", vector, others), shape) if others else vector.copy()

    return tuple(map(spread, vectors, order))
