"""Joining, splitting and turning arrays, and applying a function along an axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy import _namespace as xp
from onnxweld.numpy._functions.layout import flattened, merged, reshaped, unsqueezed
from onnxweld.numpy._routines.selection import writable
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.checks import required
from onnxweld.numpy._tracing.nodes import as_shape, axes_of, axis_of, cast, counting
from onnxweld.numpy._tracing.promotion import traced

Function = Callable[..., Any]


def _with_rank(rank: int, x: Array) -> Array:
    return unsqueezed(x, range(rank - x.ndim))


def _atleast_3d(a: Any) -> Any:
    x = traced(a)
    return x if x.ndim > 2 else x[(*[None] * (2 - x.ndim), ..., None)]


def _block(arrays: Any) -> Any:
    def depth_of(part: Any) -> int:
        return 1 + depth_of(part[0]) if isinstance(part, list) else 0

    def joined(part: Any) -> Any:
        if not isinstance(part, list):
            return _with_rank(depth_of(arrays), traced(part))
        if len(set(map(depth_of, part))) > 1:
            raise ValueError("List depths are mismatched")
        pieces = list(map(joined, part))
        rank = max(piece.ndim for piece in pieces)
        return xp.concat([_with_rank(rank, piece) for piece in pieces], axis=-depth_of(part))

    return joined(arrays)


def _kron(a: Any, b: Any) -> Any:
    rank = max(traced(a).ndim, traced(b).ndim)
    a, b = _with_rank(rank, traced(a)), _with_rank(rank, traced(b))
    product = unsqueezed(a, range(1, 2 * rank, 2)) * unsqueezed(b, range(0, 2 * rank, 2))
    return reshaped(product, [one * other for one, other in zip(a.shape, b.shape, strict=True)])


def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if not isinstance(indices_or_sections, int | np.integer):
        return np.split(ary, indices_or_sections, axis)
    if indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, extras = divmod(ary.shape[axis], int(indices_or_sections))
    return np.split(ary, [each * i + xp.minimum(extras, i) for i in range(1, indices_or_sections)], axis)


def _rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    first, second = axes_of(tuple(axes), m.ndim)
    if isinstance(k, Array):
        raise TraceError("numpy.rot90 cannot be traced with a traced k: name that in static_argnames")
    flipped = xp.flip(m, axis=[(), (second,), (first, second), (first,)][k % 4])
    return np.swapaxes(flipped, first, second) if k % 2 else flipped


def _along(arr: Any, axis: int | None) -> tuple[Array, int]:
    x = traced(arr)
    return (flattened(x), 0) if axis is None else (x, axis_of(axis, x.ndim))


def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x, axis = _along(arr, axis)
    size, lead = x.shape[axis], [slice(None)] * axis
    if isinstance(obj, slice) and obj.step is None:
        start, stop = (
            x[(*lead, slice(0 if obj.start is None else obj.start))].shape[axis],
            x[(*lead, slice(obj.stop))].shape[axis],
        )
        stop = xp.maximum(start, stop)
    elif not isinstance(obj, slice) and (place := traced(obj)).ndim == 0 and place.dtype.kind in "iu":
        place = cast(place, np.int64)
        place = required(place, (place >= -size) & (place < size), "the index to delete is out of bounds")
        start = xp.where(place < 0, place + size, place)
        stop = start + 1
    else:
        is_kept = xp.ones(size, dtype=bool)
        is_kept[obj] = False
        return x[(*lead, is_kept)]
    return xp.concat([x[(*lead, slice(start))], x[(*lead, slice(stop, None))]], axis=axis)


def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, axis = _along(arr, axis)
    if isinstance(obj, slice) or traced(obj).ndim > 0:
        raise TraceError("numpy.insert can be traced only at one index")
    size, place, lead = x.shape[axis], cast(traced(obj), np.int64), [slice(None)] * axis
    place = required(place, (place >= -size) & (place <= size), "the index to insert at is out of bounds")
    new = xp.moveaxis(_with_rank(x.ndim, traced(values, x.dtype)), 0, axis)
    new = xp.broadcast_to(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]))
    return xp.concat([x[(*lead, slice(place))], new, x[(*lead, slice(place, None))]], axis=axis)


def _resize(a: Any, new_shape: Any) -> Any:
    x, shape = flattened(traced(a)), as_shape(new_shape)
    padded = xp.concat([x, xp.zeros(1, dtype=x.dtype)])  # An empty array gives zeros.
    return reshaped(padded[counting(math.prod(shape)) % xp.maximum(x.shape[0], 1)], shape)


def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = xp.diff(flattened(traced(ary)))
    return xp.concat([traced(part, steps.dtype) for part in (to_begin, steps, to_end) if part is not None], axis=None)


def _apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """It is a scan without a state, which the compiler runs on all the lines at once where it can."""
    x = xp.moveaxis(arr, axis, -1)
    axis = axis_of(axis, x.ndim)

    def step(_: None, line: Array) -> tuple[None, tuple[Array, Array | None]]:
        before, uses = line._value, x._owner._uses
        result = traced(func1d(line, *args, **kwargs))
        if line._value is before:
            return None, (result, None)
        if x._owner._uses != uses:
            raise TraceError(
                "the function of numpy.apply_along_axis both writes to its line and reads the whole array, "
                "so each call would depend on the last: give it a copy of the array to read"
            )
        return None, (result, line)

    _, (results, lines) = xp.scan(step, None, merged(x, 0, x.ndim - 1))
    if lines is not None:
        writable(arr, "apply_along_axis")[...] = xp.moveaxis(reshaped(lines, x.shape), -1, axis)
    results = reshaped(results, (*x.shape[:-1], *results.shape[1:]))
    own = list(range(x.ndim - 1, results.ndim))
    return xp.moveaxis(results, own, list(range(axis, axis + len(own)))).copy()


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = traced(a1), traced(a2)
    if a.ndim != b.ndim:
        return traced(False)
    shared = tuple(slice(xp.minimum(one, other)) for one, other in zip(a.shape, b.shape, strict=True))
    same = (a[shared] == b[shared]) | (equal_nan & xp.isnan(a[shared]) & xp.isnan(b[shared]))
    return functools.reduce(xp.logical_and, map(xp.equal, a.shape, b.shape), xp.all(same))


FUNCTIONS: dict[str, Function] = {
    "apply_along_axis": _apply_along_axis,
    "array_equal": _array_equal,
    "array_split": _array_split,
    "atleast_3d": _atleast_3d,
    "block": _block,
    "delete": _delete,
    "dstack": lambda tup: xp.concat(list(map(_atleast_3d, tup)), axis=2),
    "ediff1d": _ediff1d,
    "fliplr": lambda m: xp.flip(m, axis=1),
    "flipud": lambda m: xp.flip(m, axis=0),
    "hsplit": lambda ary, indices_or_sections: np.split(ary, indices_or_sections, min(ary.ndim - 1, 1)),
    "insert": _insert,
    "kron": _kron,
    "resize": _resize,
    "rot90": _rot90,
    "vdot": lambda a, b: xp.vecdot(flattened(traced(a)), flattened(traced(b))),
    "vsplit": lambda ary, indices_or_sections: np.split(ary, indices_or_sections, 0),
}
