"""numpy's constructors, for sizes or elements that are traced."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy import _namespace as xp
from onnxweld.numpy._functions.layout import unsqueezed
from onnxweld.numpy._functions.manipulation import contiguous
from onnxweld.numpy._tracing.nodes import as_shape, as_size, cast
from onnxweld.numpy._tracing.promotion import common_dtype, promoted, traced

Function = Callable[..., Any]


def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0) -> Any:
    if order not in (None, "C", "K"):
        raise TraceError(f"an array can be traced only in order 'C' or 'K', not {order!r}")
    x = xp.asarray(object, dtype=dtype, copy=copy)
    x = contiguous(x) if order == "C" else x
    return x[(None,) * (ndmin - x.ndim)] if x.ndim < ndmin else x


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


def _arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    return xp.arange(0 if start is None else start, stop, 1 if step is None else step, dtype=dtype)


def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    points = xp.moveaxis(xp.linspace(start, stop, num, dtype=dtype, endpoint=endpoint), 0, axis).copy()
    if not retstep:
        return points
    gaps, working = as_size(num) - endpoint, common_dtype(start, stop, 0.0)
    return points, xp.where(
        gaps > 0, (traced(stop, working) - traced(start, working)) / traced(gaps, working), math.nan
    )


def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None) -> Any:
    return traced(xp.pow(base, xp.linspace(start, stop, num, endpoint=endpoint)), dtype)


def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> Any:
    start, stop = traced(start, np.float64), traced(stop, np.float64)
    sign = xp.sign(start)
    points = sign * _logspace(xp.log10(start * sign), xp.log10(stop * sign), num, endpoint)
    places = unsqueezed(xp.arange(num), range(1, points.ndim))
    return traced(xp.where(places == 0, start, xp.where((places == num - 1) & endpoint, stop, points)), dtype)


def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return cast(xp.arange(N if M is None else M) - xp.arange(N)[:, None] <= as_size(k), np.dtype(dtype))


def _tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return xp.nonzero(_tri(n, m, k, bool))


def _triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return xp.nonzero(~_tri(n, m, k - 1, bool))


def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = _meshgrid(*(xp.arange(size, dtype=dtype) for size in as_shape(dimensions)), indexing="ij", sparse=sparse)
    return grids if sparse else xp.stack(grids)


def _meshgrid(*vectors: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    grids = xp.meshgrid(*vectors, indexing=indexing)
    if not sparse:
        return grids
    order = list(range(len(vectors)))
    order[:2] = order[1::-1] if indexing == "xy" else order[:2]
    others = ([other for other in range(len(order)) if other != axis] for axis in order)
    return tuple(unsqueezed(traced(vector).flatten(), axes) for vector, axes in zip(vectors, others, strict=True))


def grid_of(key: Any, *, sparse: bool) -> Any:
    """Do what `numpy.mgrid[key]` does, or `numpy.ogrid[key]`. An imaginary step is a number of points."""
    spans = key if isinstance(key, tuple) else (key,)
    lines = [
        xp.linspace(start, span.stop, int(abs(span.step)))
        if isinstance(span.step, complex)
        else _arange(start, span.stop, span.step)
        for span in spans
        for start in [0 if span.start is None else span.start]
    ]
    grids = _meshgrid(*promoted(*lines), indexing="ij", sparse=sparse)
    return grids[0] if spans is not key else grids if sparse else xp.stack(grids)


def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = traced(x)
    x = cast(x, np.promote_types(x.dtype, int))
    powers = xp.arange(x.shape[0] if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


def _window(shape: Callable[[Any], Any]) -> Function:
    """Give a window, from its shape between -1 and 1."""
    return lambda M: shape(xp.arange(1 - M, M, 2) / xp.maximum(M - 1, 1))


FUNCTIONS: dict[str, Function] = {
    "arange": _arange,
    "array": _array,
    "asanyarray": _asarray,
    "asarray": _asarray,
    "ascontiguousarray": _ascontiguousarray,
    "bartlett": _window(lambda t: 1 - abs(t)),
    "blackman": _window(lambda t: 0.42 + 0.5 * xp.cos(math.pi * t) + 0.08 * xp.cos(2 * math.pi * t)),
    "diag_indices": lambda n, ndim=2: (xp.arange(n),) * ndim,
    "diag_indices_from": lambda arr: (xp.arange(arr.shape[0]),) * arr.ndim,
    "empty": lambda shape, dtype=None: xp.empty(shape, dtype=dtype),
    "eye": lambda N, M=None, k=0, dtype=None: xp.eye(N, M, k=k, dtype=dtype),
    "fromfunction": lambda function, shape, *, dtype=float, **options: function(
        *(grid.copy() for grid in xp.unstack(_indices(shape, dtype))), **options
    ),
    "full": lambda shape, fill_value, dtype=None: xp.full(shape, fill_value, dtype=dtype),
    "geomspace": _geomspace,
    "hamming": _window(lambda t: 0.54 + 0.46 * xp.cos(math.pi * t)),
    "hanning": _window(lambda t: 0.5 + 0.5 * xp.cos(math.pi * t)),
    "identity": lambda n, dtype=None: xp.eye(n, dtype=dtype),
    "indices": _indices,
    "linspace": _linspace,
    "logspace": _logspace,
    "meshgrid": _meshgrid,
    "ones": lambda shape, dtype=None: xp.ones(shape, dtype=dtype),
    "tri": _tri,
    "tril_indices": _tril_indices,
    "tril_indices_from": lambda arr, k=0: _tril_indices(arr.shape[-2], k, arr.shape[-1]),
    "triu_indices": _triu_indices,
    "triu_indices_from": lambda arr, k=0: _triu_indices(arr.shape[-2], k, arr.shape[-1]),
    "vander": _vander,
    "zeros": lambda shape, dtype=None: xp.zeros(shape, dtype=dtype),
}
