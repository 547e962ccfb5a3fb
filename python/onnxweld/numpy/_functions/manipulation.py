"""Functions that reshape, reorder, join and repeat arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy._functions.layout import expanded, flattened, merged, reshaped, stretched, transposed, unsqueezed
from onnxweld.numpy._functions.operands import select
from onnxweld.numpy._tracing.array import Array, View
from onnxweld.numpy._tracing.checks import NEGATIVE_SIZE, not_negative
from onnxweld.numpy._tracing.complex_array import ComplexArray
from onnxweld.numpy._tracing.function import traceable
from onnxweld.numpy._tracing.nodes import (
    as_shape,
    axes_of,
    axis_of,
    cast,
    constant,
    counting,
    node,
    plain_array,
    size_of,
    view_of,
)
from onnxweld.numpy._tracing.promotion import holds_traced, promoted, traced
from onnxweld.numpy._tracing.scope import CURRENT

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "squeeze",
    "stack",
    "tile",
    "unstack",
]

_FIRST, _LAST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass(frozen=True)
class _InOrder:
    """The derivation of a view that keeps its base's elements, in their order."""

    derive: Callable[[Array], Array]

    def __call__(self, base: Array) -> Array:
        return self.derive(base)


class _Packed:
    """The derivation of `numpy.ascontiguousarray(x)`: `x` itself in the calls where that is contiguous, else a copy."""

    def __init__(self, x: Array) -> None:
        self._source, self._copy = x, x.copy()

    def __call__(self, base: Array) -> Array:
        return select(self._is_shared(), base, self._copy)

    def write(self, base: Array, new: Array) -> Array:
        self._copy = new
        return select(self._is_shared(), new, base)

    def _is_shared(self) -> Array:
        places = flattened(_places_in_memory(self._source))
        return (places[1:] - places[:-1] == 1).all()  # type: ignore[no-any-return]


def _places_in_memory(x: Array) -> Array:
    if x._view is None or _is_contiguous(x):
        return reshaped(counting(node("Size", x)), x.shape)
    return x._view.derive(_places_in_memory(x._view.base))


def _is_contiguous(x: Array) -> bool:
    """Tell whether an array's elements lie in order and together, whatever its sizes are."""
    view = x._view
    if view is None or isinstance(view.derive, _Packed):
        return True
    return isinstance(view.derive, _InOrder) and _is_contiguous(view.base)


def contiguous(x: Array) -> Array:
    """Give an array in C order, which shares the memory of `x` just where numpy's would."""
    if isinstance(x, ComplexArray):
        return ComplexArray(contiguous(x._real), contiguous(x._imag))
    if _is_contiguous(x):
        return x
    if _is_read_only(x):
        return x.copy()
    packed = _Packed(x)
    return Array(x._value, view=View(x, packed, packed.write, x._value))


def _in_order_view(x: Array, derive: Callable[[Array], Array], *, certain: bool = True) -> Array:
    if x._is_scalar:
        return derive(x)
    return view_of(x, _InOrder(derive), lambda old, new: reshaped(new, old.shape), certain=certain)


def read_only_view(x: Array, derive: Callable[[Array], Array]) -> Array:
    """Give `derive(x)` as a view that follows writes to `x`, and takes none."""
    return view_of(x, derive, _refuse_write)


def _refuse_write(_old: Array, _new: Array) -> NoReturn:
    raise ValueError("assignment destination is read-only")


def _is_read_only(x: Array) -> bool:
    return x._view is not None and (x._view.write is _refuse_write or _is_read_only(x._view.base))


@traceable
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """Give the elements another shape, in which one size may be -1."""
    x = traced(x)
    sizes = [size if isinstance(size, Array) else max(size, -1) for size in as_shape(shape)]
    if sum(size == -1 for size in sizes if isinstance(size, int)) > 1:
        raise ValueError("can only specify one unknown dimension")
    if copy:
        return reshaped(x, sizes)
    certain = copy is not None or x.ndim == 1 or _is_contiguous(x)
    return _in_order_view(x, lambda base: reshaped(base, sizes), certain=certain)


def raveled(x: Array) -> Array:
    """Do what `numpy.ravel` does. Unlike `reshape`, it copies a vector whose elements lie apart."""
    return _in_order_view(x, flattened, certain=_is_contiguous(x))


@traceable
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Array:
    """Insert an axis of extent 1, or several."""
    x = traced(x)
    wanted = axis if isinstance(axis, tuple | list) else [axis]
    axes = axes_of(wanted, x.ndim + len(wanted))
    return _in_order_view(x, lambda base: unsqueezed(base, axes))


def _known_extents(x: Any) -> tuple[int | None, ...]:
    """Outside a trace all are known, though the graph that the call then runs is for any sizes."""
    return np.shape(x) if CURRENT.get() is None else traced(x)._value.extents


def squeeze(x: Any, /, axis: int | Sequence[int] | None = None) -> Any:
    """Remove axes of extent 1. They must be named, unless all the sizes are fixed."""
    if axis is None:
        extents = _known_extents(x)
        if None in extents:
            raise TraceError(f"which axes of {x!r} have extent 1 may change from call to call: give squeeze an axis")
        axis = tuple(place for place, extent in enumerate(extents) if extent == 1)
    return _squeeze(x, axis)


@traceable
def _squeeze(x: Any, axis: int | Sequence[int]) -> Array:
    x = traced(x)
    axes = axes_of(axis, x.ndim)
    if any(x._value.extents[each] not in (None, 1) for each in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return _in_order_view(x, lambda base: node("Squeeze", base, axes)) if axes else x


@traceable
def permute_dims(x: Any, /, axes: Sequence[int] | None = None) -> Array:
    """Put the axes in another order; by default, reverse them."""
    x = traced(x)
    given = list(reversed(range(x.ndim)) if axes is None else axes)
    if len(given) != x.ndim:
        raise ValueError(f"the axes {tuple(given)} don't match {x!r}")
    order = axes_of(given, x.ndim)
    if list(order) == sorted(order):
        return _in_order_view(x, Array.copy)
    back = [order.index(axis) for axis in range(x.ndim)]
    return view_of(x, lambda base: transposed(base, order), lambda _, new: transposed(new, back))


@traceable
def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> Any:
    """Move axes to new places, and keep the others in order."""
    x = traced(x)
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


@traceable
def flip(x: Any, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """Reverse the elements along some axes; by default, along all."""
    x = traced(x)
    axes = axes_of(axis, x.ndim)
    if not axes:
        return _in_order_view(x, Array.copy)

    def flipped(base: Array) -> Array:
        return node("Slice", base, [-1] * len(axes), [_FIRST] * len(axes), axes, [-1] * len(axes))

    return view_of(x, flipped, lambda _, new: flipped(new))


@traceable
def broadcast_to(x: Any, /, shape: Any) -> Array:
    """Stretch an array to a shape. The result cannot be written to."""
    x = traced(x)
    sizes = [size if isinstance(size, Array) else not_negative(size, NEGATIVE_SIZE) for size in as_shape(shape)]
    pairs = zip(reversed(x._value.extents), reversed(sizes), strict=False)
    if x.ndim > len(sizes) or any(isinstance(size, int) and own not in (None, 1, size) for own, size in pairs):
        raise ValueError(f"{x!r} cannot be broadcast to the shape {tuple(sizes)}")
    return read_only_view(x.copy() if x._is_scalar else x, lambda base: stretched(base, sizes))


@traceable
def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Stretch arrays to their common shape. The results cannot be written to."""
    given = list(map(traced, arrays))
    if len(given) < 2:
        return tuple(given)
    common = given[0]
    for x in given[1:]:
        common = expanded(common, x.shape)
    shape = common.shape
    return tuple(read_only_view(x, lambda base: expanded(base, shape)) for x in given)


def _parts(arrays: Any, action: str) -> list[Any]:
    if not isinstance(arrays, Sequence | np.ndarray):
        raise TypeError(f"the arrays to {action} must be in a list or a tuple")
    if len(arrays) == 0:
        raise ValueError(f"need at least one array to {action}")
    return list(arrays)


def _joined(parts: Sequence[Array], axis: int) -> Array:
    if len({part.ndim for part in parts}) > 1:
        raise ValueError(f"all the arrays must have the same number of dimensions, and they are {list(parts)}")
    axis = axis_of(axis, parts[0].ndim)
    for other, extents in enumerate(zip(*(part._value.extents for part in parts), strict=True)):
        if other != axis and len(set(extents) - {None}) > 1:
            raise ValueError(f"all the arrays' sizes must match, except where they are joined: {list(parts)}")
    return node("Concat", *parts, axis=axis)


@traceable
def concat(arrays: Any, /, *, axis: int | None = 0) -> Array:
    """Join arrays along an axis, or flattened if that is None."""
    if isinstance(arrays, Array) and not arrays._is_scalar:
        return _concat_rows(arrays, axis)
    parts = promoted(*_parts(arrays, "concatenate"))
    if axis is None:
        return _joined(list(map(flattened, parts)), 0)
    if parts[0]._is_scalar:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return _joined(parts, axis)


def _concat_rows(x: Array, axis: int | None) -> Array:
    if axis is None:
        return flattened(x)
    if x.ndim == 1:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = axis_of(axis, x.ndim - 1)
    return merged(moveaxis(x, 0, axis), axis, 2)


@traceable
def stack(arrays: Any, /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    if isinstance(arrays, Array) and not arrays._is_scalar:
        return Array(moveaxis(arrays, 0, axis)._value)
    parts = promoted(*map(traced, _parts(arrays, "stack")))
    if len({part.ndim for part in parts}) > 1:
        raise ValueError(f"all the arrays to stack must have the same shape, and they are {parts}")
    axis = axis_of(axis, parts[0].ndim + 1)
    return _joined([unsqueezed(part, [axis]) for part in parts], axis)


def unstack(x: Any, /, *, axis: int = 0) -> Any:
    """Split an array into a tuple of its slices along an axis, whose extent must be fixed."""
    extents = _known_extents(x)
    if not extents:
        raise ValueError("the array to unstack must have at least one axis")
    axis = axis_of(axis, len(extents))
    if extents[axis] is None:
        raise TraceError(
            f"axis {axis} of {x!r} may change its extent from call to call, and a trace has a fixed number of results. "
            "Index the slices that you need, reshape to a fixed extent first, or loop with xp.scan."
        )
    return _unstack(x, axis, extents[axis])


@traceable
def _unstack(x: Any, axis: int, count: Any) -> tuple[Array, ...]:
    x = traced(x)

    def part(place: int) -> Array:
        def derive(base: Array) -> Array:
            return node("Gather", base, np.int64(place), axis=axis)

        return derive(x) if x.ndim == 1 else view_of(x, derive)

    return tuple(map(part, range(count)))


@traceable
def tile(x: Any, repetitions: Any, /) -> Array:
    """Repeat the whole array along each axis."""
    x = traced(x)
    counts = [not_negative(count, NEGATIVE_SIZE) for count in as_shape(repetitions)]
    x = unsqueezed(x, range(len(counts) - x.ndim))
    return node("Tile", x, [1] * (x.ndim - len(counts)) + counts) if counts else x


@traceable
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Array:
    """Repeat each element along an axis, or flattened: all as often, or each by its own count."""
    x = traced(x)
    if axis is None or x._is_scalar:
        x = flattened(x)
    axis = axis_of(axis or 0, x.ndim)
    counts = _counts(repeats)
    if isinstance(counts, Array) and counts.ndim == 1:
        return node("Gather", x, _repeated_places(stretched(counts, [size_of(x, axis)])), axis=axis)
    stretch = [counts, *[1] * (x.ndim - axis - 1)]
    return merged(expanded(unsqueezed(x, [axis + 1]), stretch), axis, 2)


def _counts(repeats: Any) -> Any:
    """Read the counts of `repeat` as a size, or as an int64 vector."""
    complaint = "repeats may not contain negative values"
    given = traced(repeats) if holds_traced(repeats) else plain_array(repeats)
    if given.dtype.kind not in "biu" and not (isinstance(given, np.ndarray) and given.size == 0):
        raise TypeError(f"repeats must be integers, not {given.dtype}")
    if given.ndim > 1:
        raise ValueError(f"repeats must have at most one axis, not {given.ndim}")
    if isinstance(given, Array):
        return not_negative(cast(given, np.int64), complaint)
    not_negative(given.min(initial=0), complaint)
    return int(given.item()) if given.size == 1 else constant(given, np.int64)


def _repeated_places(counts: Array) -> Array:
    """Give each place as often as its count: a result's is the number of runs that have ended before it."""
    ends = node("CumSum", counts, np.int64(0))
    total = node("Gather", node("Concat", [0], ends, axis=0), np.int64(-1))
    zeros = node("Expand", np.int64(0), [node("Add", total, 1)])
    ended = node("ScatterElements", zeros, ends, node("Expand", np.int64(1), counts.shape), reduction="add")
    return node("CumSum", node("Slice", ended, [0], [-1]), np.int64(0))


@traceable
def roll(x: Any, /, shift: Any, *, axis: int | Sequence[int] | None = None) -> Array:
    """Shift the elements along axes, or flattened. Those that pass the end come back at the start."""
    x = traced(x)
    if axis is None:
        return reshaped(roll(flattened(x), shift, axis=0), x.shape)
    shifts, axes = as_shape(shift), [axis_of(each, x.ndim) for each in np.atleast_1d(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"{len(shifts)} shifts do not suit {len(axes)} axes")
    result: Array = x.copy()
    for place in range(len(axes) if len(shifts) == 1 else len(shifts)):
        along = axes[place % len(axes)]
        result = _rolled(result, shifts[place % len(shifts)], along, size_of(x, along))
    return result


def _rolled(x: Array, shift: Any, axis: int, extent: Any) -> Array:
    if isinstance(shift, int) and isinstance(extent, int):
        cut: Any = extent - shift % max(extent, 1)
    else:
        whole = traced(extent, np.int64)
        cut = node("Sub", whole, node("Mod", shift, node("Max", whole, 1)))
    return node("Concat", node("Slice", x, [cut], [_LAST], [axis]), node("Slice", x, [0], [cut], [axis]), axis=axis)
