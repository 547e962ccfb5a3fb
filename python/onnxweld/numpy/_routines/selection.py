"""Choosing elements, sets of them, and writing to chosen ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy import _namespace as xp
from onnxweld.numpy._functions.layout import flattened, merged, reshaped, stretched, unsqueezed
from onnxweld.numpy._functions.ordering import from_keys, keys_of
from onnxweld.numpy._indexing.parsing import as_index_array
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.checks import required
from onnxweld.numpy._tracing.nodes import as_shape, axis_of, cast, counting, node
from onnxweld.numpy._tracing.promotion import common_dtype, promoted, traced
from onnxweld.numpy._tracing.scope import current_scope, needs_value

Function = Callable[..., Any]

# Up to this many elements of a set are compared one by one, in a fused loop.
_MOST_COMPARED = 16

# The bytes that a table of members may take for each element: no more than a search's indices would.
_TABLE_PER_ELEMENT = 8


def writable(target: Any, name: str) -> Array:
    """Give the array that a function writes traced values to."""
    if not isinstance(target, Array):
        raise needs_value(f"numpy.{name} cannot write a traced result to a numpy array: make that with xp's functions")
    return target


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    result, *choices = promoted(default, *choicelist)
    for condition, choice in zip(list(condlist)[::-1], choices[::-1], strict=True):
        if traced(condition).dtype != bool:
            raise TypeError(f"invalid entry {condition!r} in condlist: should be boolean ndarray")
        result = xp.where(condition, choice, result)
    return result


def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    x = traced(x)
    conditions = [traced(each, bool) for each in (condlist if isinstance(condlist, list | tuple) else [condlist])]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(xp.logical_or, conditions))
    result = xp.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **kwargs) if callable(piece) else piece
    return result


def _within(indices: Any, size: Any, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise":
        return indices
    places = cast(traced(indices), np.int64)
    return places % size if mode == "wrap" else xp.clip(places, 0, size - 1)


def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x = flattened(traced(a)) if axis is None or traced(a).ndim == 0 else traced(a)
    return xp.take(x, _within(indices, x.shape[axis_of(axis or 0, x.ndim)], mode), axis=axis or 0)


def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    if isinstance(choices, list | tuple):
        choices = xp.stack(xp.broadcast_arrays(*promoted(*choices)))
    choices = traced(choices)
    places = cast(traced(_within(a, choices.shape[0], mode)), np.int64)
    rank = max(places.ndim, choices.ndim - 1)
    places = unsqueezed(required(places, places >= 0, "invalid entry in choice array"), range(rank + 1 - places.ndim))
    return xp.take_along_axis(unsqueezed(choices, range(1, rank + 2 - choices.ndim)), places, axis=0)[0]


def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return _take(a, xp.nonzero(condition)[0], axis)


def _found_by_comparing(x: Array, members: Any) -> Any:
    return functools.reduce(xp.logical_or, (x == member for member in members), xp.zeros(x.shape, dtype=bool))


def _found_by_searching(x: Array, members: Array) -> Any:
    ordered = xp.sort(members)
    places = xp.searchsorted(ordered, x)
    return (places < members.shape[0]) & (xp.concat([ordered, xp.zeros(1, dtype=x.dtype)])[places] == x)


def _found_among_many(x: Array, members: Array) -> Any:
    """Integers that lie close together are looked up in a table, whose last entry stands for all the others."""
    if x.dtype.kind == "f":
        return _found_by_searching(x, members)
    x, members = cast(x, np.int64), cast(members, np.int64)
    low, high = xp.min(members), xp.max(members)

    def looked_up() -> Any:
        table = xp.zeros(high - low + 2, dtype=bool)
        table[members - low] = True
        return table[xp.where((x >= low) & (x <= high), x - low, high - low + 1)]

    is_dense = (high - low >= 0) & (high - low < _TABLE_PER_ELEMENT * (x.size + members.size))  # It may wrap round.
    return xp.cond(is_dense, looked_up, lambda: _found_by_searching(x, members))


def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    x, members = promoted(traced(element), flattened(traced(test_elements)))
    count = members.shape[0]

    def among_few() -> Any:
        filled = xp.concat([xp.zeros(1, dtype=x.dtype), members])[xp.minimum(counting(_MOST_COMPARED) + 1, count)]
        return _found_by_comparing(x, [filled[i] for i in range(_MOST_COMPARED)]) & (count > 0)

    if isinstance(count, int) and count <= _MOST_COMPARED:
        found = _found_by_comparing(x, members)
    elif not current_scope().uses_cpu_kernels:
        found = _found_by_searching(x, members)
    elif isinstance(count, int):
        found = _found_among_many(x, members)
    else:
        found = xp.cond(count <= _MOST_COMPARED, among_few, lambda: _found_among_many(x, members))
    return ~found if invert else found


def _members_of(is_kept: bool) -> Function:
    def members(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
        given: Any = traced(ar1)
        values = flattened(given) if assume_unique and not is_kept else np.unique(given)
        values = values[_isin(values, ar2, invert=not is_kept)]
        return cast(values, common_dtype(values, traced(ar2))) if is_kept else values

    return members


def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = keys
    order = xp.argsort(first, axis=axis)
    for key in others:
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, axis=axis), axis=axis), axis=axis)
    return order


def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, coordinates = cast(traced(indices), np.int64), []
    for size in as_shape(shape)[::-1]:
        rest, coordinate = divmod(rest, size)
        coordinates.append(coordinate)
    return tuple(required(each, rest == 0, "an index is out of bounds for the shape") for each in coordinates[::-1])


def _ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    sizes, flat = as_shape(dims), 0
    for axis, size in enumerate(sizes):
        place = cast(traced(_within(multi_index[axis], size, mode)), np.int64)
        flat = flat * size + required(place, (place >= 0) & (place < size), "invalid entry in coordinates array")
    return flat


def _ix(*vectors: Any) -> tuple[Any, ...]:
    lines = [traced(as_index_array(vector)) for vector in vectors]
    lines = [xp.nonzero(line)[0] if line.dtype == bool else line for line in lines]
    return tuple(line[(*[None] * axis, ..., *[None] * (len(lines) - 1 - axis))] for axis, line in enumerate(lines))


def accumulate_at(reduction: str, a: Any, indices: Any, b: Any) -> None:
    """Do what `ufunc.at` does, for "sub" or a reduction of ONNX's scatters. A repeated index counts each time."""
    target = writable(a, "ufunc.at")
    dtype = common_dtype(target, b)
    if not np.can_cast(dtype, target.dtype, "same_kind"):
        raise TraceError(f"numpy.ufunc.at cannot be traced with {dtype} for an array of {target.dtype}")
    is_rows = isinstance(indices, Array | np.ndarray) and indices.dtype.kind in "iu"
    lines = target if is_rows else flattened(target)
    places = cast(traced(indices), np.int64) if is_rows else reshaped(counting(target.size), target.shape)[indices]
    amounts = merged(stretched(traced(b, dtype), (*places.shape, *lines.shape[1:])), 0, places.ndim)
    # The other runtimes' scatters neither pass NaN on nor take narrow dtypes.
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else None
    start, amounts = (cast(x, wide or np.int64) for x in (lines, amounts))
    if reduction == "sub":  # Only now, since the amounts' own dtype may not hold their negatives.
        reduction, amounts = "add", -amounts
    if reduction in ("max", "min") and dtype == np.uint64:
        start, amounts = keys_of(cast(start, dtype)), keys_of(cast(amounts, dtype))

    def scattered(data: Array, updates: Array, how: str) -> Array:
        if data.ndim == 1:
            return node("ScatterElements", data, flattened(places), updates, reduction=how)
        return node("ScatterND", data, unsqueezed(flattened(places), [1]), updates, reduction=how)

    result = scattered(start, amounts, reduction)
    if reduction in ("max", "min") and dtype == np.uint64:
        result = from_keys(result, dtype)
    elif reduction in ("max", "min") and dtype.kind == "f":
        nans = scattered(cast(xp.isnan(start), np.int64), cast(xp.isnan(amounts), np.int64), "add")
        result = xp.where(nans > 0, np.nan, result)
    target[...] = reshaped(result, target.shape)


def reduce_at(reduction: str, array: Any, indices: Any, axis: int = 0) -> Any:
    """Do what `ufunc.reduceat` does, for indices that never fall."""
    rows, starts = xp.moveaxis(array, axis, 0), cast(traced(indices), np.int64)
    rows = xp.sum(rows, axis=()) if reduction in ("add", "mul") else rows  # This widens integers.
    starts = required(starts, xp.all(xp.diff(starts, prepend=0) >= 0), "the indices of reduceat must not fall")
    places, totals = counting(rows.shape[0]), rows[starts]
    segments = xp.searchsorted(starts, places, side="right") - 1
    follows = (segments >= 0) & (places != starts[segments])
    accumulate_at(reduction, totals, segments[follows], rows[follows])
    return xp.moveaxis(totals, 0, axis).copy()


def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if filt.ndim != 1:
        raise TraceError("numpy.trim_zeros can be traced only on a vector")
    seen = xp.cumulative_sum(filt != 0, include_initial=True)
    start = xp.count_nonzero(seen[1:] == 0) if "f" in trim.lower() else None
    return filt[start : xp.count_nonzero(seen[:-1] != seen[-1]) if "b" in trim.lower() else None]


def _write_flat(a: Any, name: str, index: Any, values: Any) -> None:
    target = writable(a, name)
    flat = target.flatten()
    flat[index] = values
    target[...] = reshaped(flat, target.shape)


def _cycled(values: Any, count: Any) -> Any:
    x = traced(values)
    return x if x.ndim == 0 else _take(x, counting(count), mode="wrap")


def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = flattened(traced(_within(ind, a.size, mode)))
    _write_flat(a, "put", places, _cycled(v, places.shape[0]))


def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    target, values = writable(a, "putmask"), _cycled(values, a.size)
    values = values if values.ndim == 0 else reshaped(values, a.shape)
    target[...] = xp.where(reshaped(traced(mask), a.shape), cast(values, a.dtype), target)


def _place(arr: Any, mask: Any, vals: Any) -> None:
    chosen = xp.nonzero(reshaped(traced(mask), [arr.size]))[0]
    _write_flat(arr, "place", chosen, _cycled(vals, chosen.shape[0]))


def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    target = writable(dst, "copyto")
    if not np.can_cast(common_dtype(target, src), target.dtype, "same_kind"):
        raise TypeError(f"cannot cast {src!r} to {target.dtype} according to the rule 'same_kind'")
    target[...] = src if where is True else xp.where(where, traced(src, target.dtype), target)


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        return _write_flat(arr, "put_along_axis", indices, values)
    target = writable(arr, "put_along_axis")
    index = list(_ix(*map(counting, target.shape)))
    index[axis_of(axis, target.ndim)] = indices
    target[tuple(index)] = values
    return None


def _fill_diagonal(a: Any, val: Any) -> None:
    target = writable(a, "fill_diagonal")
    if target.ndim < 2:
        raise ValueError("array must be at least 2-d")
    count = functools.reduce(xp.minimum, target.shape)
    target[(counting(count),) * target.ndim] = (
        _cycled(val, count) if isinstance(val, list | tuple) or np.ndim(val) else val
    )


FUNCTIONS: dict[str, Function] = {
    "argwhere": lambda a: xp.stack(xp.nonzero(a), axis=1),
    "choose": _choose,
    "compress": _compress,
    "copyto": _copyto,
    "extract": lambda condition, arr: _compress(flattened(traced(condition)), arr),
    "fill_diagonal": _fill_diagonal,
    "intersect1d": _members_of(True),
    "isin": _isin,
    "ix_": _ix,
    "lexsort": _lexsort,
    "piecewise": _piecewise,
    "place": _place,
    "put": _put,
    "put_along_axis": _put_along_axis,
    "putmask": _putmask,
    "ravel_multi_index": _ravel_multi_index,
    "select": _select,
    "setdiff1d": _members_of(False),
    "take": _take,
    "trim_zeros": _trim_zeros,
    "union1d": lambda ar1, ar2: np.unique(xp.concat([traced(ar1), traced(ar2)], axis=None)),
    "unravel_index": _unravel_index,
}
