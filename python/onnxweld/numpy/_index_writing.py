"""The nodes that give an array with other values where an index points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxweld.numpy._array import Array
from onnxweld.numpy._index_parsing import FAR, Basic, Index, Integer, Picker, Span, operand
from onnxweld.numpy._index_reading import (
    as_tuples,
    extent,
    matched,
    merged,
    order_with,
    read_basic,
    reshaped,
    sliced,
    stretched,
    transposed,
    unsqueezed,
    without_masks,
)
from onnxweld.numpy._nodes import cast, node


def fitted(new: Array, shape: Sequence[Any]) -> Array:
    """Broadcast a value to the shape that it is assigned to. As in numpy, it may have more axes in front, of 1."""
    extra = max(new.ndim - len(shape), 0)
    for own, wanted in zip(new.value.extents[::-1], [*shape[::-1], *[1] * extra], strict=False):
        if own not in (None, 1) and not isinstance(wanted, Array) and own != wanted:
            sizes = ", ".join("?" if isinstance(size, Array) else str(size) for size in shape)
            raise ValueError(f"could not broadcast {new!r} into shape [{sizes}]")
    return stretched(node("Squeeze", new, list(range(extra))) if extra else new, shape)


def write_basic(x: Array, basic: Basic, new: Array) -> Array:
    """Replace what a basic index reads, by an array of the same dtype and shape."""
    steps: list[tuple[int, Span | Integer]] = [*basic.spans, *reversed(basic.integers)]
    wholes = [x]
    for axis, step in steps[:-1]:
        part = Basic(((axis, step),), (), ()) if isinstance(step, Span) else Basic((), ((axis, step),), ())
        wholes.append(read_basic(wholes[-1], part))
    if basic.new_axes:
        new = node("Squeeze", new, basic.new_axes)
    for whole, (axis, step) in reversed(list(zip(wholes, steps, strict=False))):
        new = _write_span(whole, axis, step, new) if isinstance(step, Span) else _write_one(whole, axis, step, new)
    return Array(new.value)


def write_picked(x: Array, index: Index, new: Array, *, is_number: bool) -> Array:
    """Replace what the pickers read in the basic part's result.

    Args:
        x: The basic part's result.
        index: It has pickers.
        new: Of the same dtype, and not yet broadcast.
        is_number: Whether `new` is one constant, so that it does not matter which write to an element is the last.
    """
    first, place = index.pickers[0], index.place
    if len(index.pickers) == 1 and first.is_mask and new.ndim <= x.ndim - first.axis - first.array.ndim:
        return _write_masked(x, first, new)

    flat, axes, positions = without_masks(x, index.pickers)
    order = order_with(axes, place, flat.ndim)
    arranged = transposed(flat, order)
    shape, end = arranged.shape, place + len(axes)
    lines, picked = merged(arranged, place, len(axes)), positions[0]
    if len(axes) > 1:
        picked = node("GatherND", reshaped(_count(extent(lines, place)), shape[place:end]), as_tuples(positions))
    new = merged(fitted(new, [*shape[:place], *picked.shape, *shape[end:]]), place, picked.ndim)
    picked = merged(cast(picked, np.int64), 0, picked.ndim)

    is_distinct = len(axes) == 1 and first.is_distinct
    result = (_scatter if is_distinct or is_number else _scatter_last)(lines, place, picked, new)
    result = transposed(reshaped(result, shape) if len(axes) > 1 else result, np.argsort(order).tolist())
    return result if flat is x else reshaped(result, x.shape)


def _write_masked(x: Array, picker: Picker, new: Array) -> Array:
    """Every element that the mask picks gets the same, so nothing needs to be counted."""
    shape, end = x.shape, picker.axis + picker.array.ndim
    mask = matched(picker.array, shape[picker.axis : end])
    if new.ndim > 0:
        new = fitted(new, shape[end:])
    return _select(unsqueezed(mask, range(mask.ndim, x.ndim - picker.axis)), new, x)


def _write_one(x: Array, axis: int, integer: Integer, new: Array) -> Array:
    positions = _count(extent(x, axis))
    # Gather counts a negative index from the end, and refuses one that is out of range.
    is_picked = node("Equal", positions, node("Gather", positions, operand(integer)))
    return _select(unsqueezed(is_picked, range(1, x.ndim - axis)), unsqueezed(new, [axis]), x)


def _write_span(x: Array, axis: int, span: Span, new: Array) -> Array:
    if span == Span(step=-1):
        return sliced(new, [(axis, span)])
    if span.step != 1:
        return _scatter(x, axis, sliced(_count(extent(x, axis)), [(0, span)]), new)
    parts = [new] if span.start is None else [sliced(x, [(axis, Span(stop=span.start))]), new]
    if span.stop is not None:
        # A stop that lies before the start takes nothing, and the rest then goes on from the start.
        resume = operand(span.stop) if span.start is None else node("Add", *(extent(part, axis) for part in parts))
        parts.append(node("Slice", x, [resume], [FAR], [axis]))
    return reshaped(node("Concat", *parts, axis=axis), x.shape)


def _scatter(x: Array, axis: int, positions: Array, new: Array) -> Array:
    if axis == 0:
        return node("ScatterND", x, unsqueezed(positions, [1]), new)
    places = node("Expand", unsqueezed(positions, range(1, x.ndim - axis)), new.shape)
    return node("ScatterElements", x, places, new, axis=axis)


def _scatter_last(x: Array, axis: int, positions: Array, new: Array) -> Array:
    """Scatter only the numbers of the new lines, so that one that is overwritten gets no gradient."""
    length = extent(x, axis)
    numbers = node("Range", length, node("Add", length, extent(positions, 0)), np.int64(1))
    sources = node("ScatterElements", _count(length), positions, numbers)
    return node("Gather", node("Concat", x, new, axis=axis), sources, axis=axis)


def _count(length: Any) -> Array:
    return node("Range", np.int64(0), length, np.int64(1))


def _select(condition: Array, new: Array, old: Array) -> Array:
    if old.dtype.kind not in "biu" or old.dtype in (np.uint8, np.int32, np.int64):
        return node("Where", condition, new, old)
    # onnxruntime has no Where for the others.
    wide = np.int64 if old.dtype.itemsize > 2 else np.int32
    return cast(node("Where", condition, cast(new, wide), cast(old, wide)), old.dtype)
