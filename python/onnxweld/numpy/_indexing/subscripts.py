"""numpy's indexing, for reading and for assignment, and the functions that take elements by position."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxweld.numpy._functions.layout import expanded, merged
from onnxweld.numpy._indexing.parsing import Basic, as_index_array, as_positions, check_bounds, parse
from onnxweld.numpy._indexing.reading import read_basic, read_picked
from onnxweld.numpy._indexing.writing import fitted, write_basic, write_picked
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.forms import Form
from onnxweld.numpy._tracing.function import traceable
from onnxweld.numpy._tracing.nodes import axis_of, node, view_of
from onnxweld.numpy._tracing.promotion import holds_traced, traced

__all__ = ["take", "take_along_axis"]


@dataclass(frozen=True)
class _Part:
    """Derives a view. Two of the same index are equal."""

    basic: Basic

    def __call__(self, base: Array) -> Array:
        return read_basic(base, self.basic)

    def write(self, base: Array, new: Array) -> Array:
        return write_basic(base, self.basic, new)


def read(x: Array, index: Any) -> Array:
    """Give `x[index]`."""
    parsed = parse(index, x)
    part = _Part(parsed.basic)
    if parsed.is_view:
        return view_of(x, part, part.write)
    return Array((read_picked(part(x), parsed) if parsed.pickers else part(x))._value)._as(Form.SCALAR)


def written(x: Array, index: Any, new: Any) -> Array:
    """Give what `x` is after `x[index] = new`."""
    parsed = parse(index, x)
    part = _Part(parsed.basic)
    if parsed.is_view and isinstance(new, Array) and new._is_view_of(x, part):
        return Array(x._value)  # `x[index] += y` has written through the view already.
    values = traced(new, x.dtype)
    if parsed.is_element and values.ndim > 0:
        raise ValueError(f"setting an array element with a sequence, {values!r}")
    if parsed.is_mask and values.ndim > 1:
        raise TypeError(f"what is assigned through a mask of all the axes must have at most one, unlike {values!r}")
    if not parsed.pickers:
        return part.write(x, fitted(values, part(x).shape))
    is_number = values.ndim == 0 and not holds_traced(new)
    return part.write(x, write_picked(part(x), parsed, values, is_number=is_number))


@traceable
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Array:
    """Take the elements at some positions along an axis; by default, of the flattened array."""
    array, indices = traced(x), as_index_array(indices)
    if not np.can_cast(indices.dtype, np.int64, "same_kind"):
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if axis is None or array.ndim == 0:
        array = merged(array, 0, array.ndim)
    axis = axis_of(axis or 0, array.ndim)
    check_bounds(indices, axis, array._value.extents[axis])
    return node("Gather", array, as_positions(indices), axis=axis)


@traceable
def take_along_axis(x: Any, indices: Any, /, *, axis: int | None = -1) -> Array:
    """Take from each line along an axis the elements at that line's own positions. The other axes broadcast."""
    array, indices = traced(x), as_index_array(indices)
    if axis is None:
        array = merged(array, 0, array.ndim)
    axis = axis_of(axis or 0, array.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != array.ndim:
        raise ValueError(f"indices must have as many axes as the array, which has {array.ndim}, not {indices.ndim}")
    positions = as_positions(indices)
    if array.ndim == 1:
        return node("Gather", array, positions)

    def beside(one: Array, other: Array) -> Array:
        return expanded(one, [1 if each == axis else size for each, size in enumerate(other.shape)])

    return node("GatherElements", beside(array, positions), beside(positions, array), axis=axis)
