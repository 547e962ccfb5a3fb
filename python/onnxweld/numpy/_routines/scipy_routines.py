"""The few functions of scipy's stats, signal, integrate and spatial that numpy code often calls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy import _namespace as xp
from onnxweld.numpy._functions.operands import select
from onnxweld.numpy._routines.padding import pad
from onnxweld.numpy._routines.signals import FUNCTIONS as SIGNALS
from onnxweld.numpy._routines.signals import trapezoids
from onnxweld.numpy._routines.special import UFUNCS
from onnxweld.numpy._tracing.promotion import promoted, traced

Function = Callable[..., Any]

_BOUNDARIES = {"fill": "constant", "symm": "symmetric", "wrap": "wrap"}


def _at_point(formula: Function) -> Function:
    """Give a method of the normal distribution, from a formula of the standard score and the scale."""

    def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        x, loc, scale = (traced(each, np.float64) for each in (x, loc, scale))
        return select(scale > 0, formula((x - loc) / scale, scale), math.nan)

    return method


def _at_probability(direction: int) -> Function:
    def method(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
        q, loc, scale = (traced(each, np.float64) for each in (q, loc, scale))
        return select(scale > 0, direction * UFUNCS["ndtri"](q) * scale + loc, math.nan)

    return method


def _of_parameters(formula: Function) -> Function:
    def method(loc: Any = 0, scale: Any = 1) -> Any:
        loc, scale = traced(loc, np.float64), traced(scale, np.float64)
        return select((scale > 0) & ~xp.isnan(loc), formula(loc, scale), math.nan)

    return method


#: The methods of `scipy.stats.norm`.
NORMAL: dict[str, Function] = {
    "cdf": _at_point(lambda z, _: UFUNCS["ndtr"](z)),
    "isf": _at_probability(-1),
    "logcdf": _at_point(lambda z, _: UFUNCS["log_ndtr"](z)),
    "logpdf": _at_point(lambda z, scale: -z * z / 2 - xp.log(scale * math.sqrt(2 * math.pi))),
    "logsf": _at_point(lambda z, _: UFUNCS["log_ndtr"](-z)),
    "mean": _of_parameters(lambda loc, _: loc),
    "median": _of_parameters(lambda loc, _: loc),
    "pdf": _at_point(lambda z, scale: xp.exp(-z * z / 2) / (scale * math.sqrt(2 * math.pi))),
    "ppf": _at_probability(1),
    "sf": _at_point(lambda z, _: UFUNCS["ndtr"](-z)),
    "std": _of_parameters(lambda _, scale: scale),
    "var": _of_parameters(lambda _, scale: scale * scale),
}


def _standard_moment(order: int, a: Any, axis: Any) -> Any:
    """It is NaN where the elements differ only by rounding."""
    mean = xp.mean(a, axis=axis, keepdims=True)
    variance, moment = (xp.mean((a - mean) ** power, axis=axis) for power in (2, order))
    is_constant = variance <= (np.finfo(mean.dtype).eps * xp.reshape(mean, variance.shape)) ** 2
    return select(is_constant, math.nan, moment / variance ** (order / 2))


def _zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    mean, deviation = xp.mean(a, axis=axis, keepdims=True), xp.std(a, axis=axis, correction=ddof, keepdims=True)
    return select(deviation <= abs(np.finfo(mean.dtype).eps * mean), math.nan, (a - mean) / deviation)


def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    given = xp.broadcast_arrays(*(traced(x) for x in (pk, qk) if x is not None))
    shares = [x / xp.sum(x, axis=axis, keepdims=True) for x in given]
    nats = xp.sum(UFUNCS["entr" if qk is None else "rel_entr"](*shares), axis=axis)
    return nats if base is None else nats / traced(xp.log(traced(base, np.float64)), nats.dtype)


def _rankdata(a: Any) -> Any:
    x = traced(a).flatten()
    first, past = (xp.searchsorted(xp.sort(x), x, side=side) for side in ("left", "right"))
    return select(xp.any(xp.isnan(x)), math.nan, (first + past + 1) / 2)


def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if initial not in (None, 0):
        raise ValueError("`initial` must be `None` or `0`.")
    totals = xp.cumulative_sum(trapezoids(y, x, dx, axis), axis=-1, include_initial=initial is not None)
    return xp.moveaxis(totals, -1, axis).copy()


def _filtered(*, is_correlation: bool) -> Function:
    """Give scipy.signal's function of vectors. Unlike numpy's, its "same" has the length of the first."""

    def filtered(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
        a, v = traced(in1), traced(in2)
        if a.ndim != 1 or v.ndim != 1:
            raise TraceError("scipy.signal's convolve and correlate can be traced only on vectors")
        result = SIGNALS["convolve"](a, v[::-1] if is_correlation else v, "full" if mode == "same" else mode)
        return result[(v.shape[0] - 1) // 2 :][: a.shape[0]].copy() if mode == "same" else result

    return filtered


def _convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """With the mode "valid", the second must be the smaller."""
    if mode not in ("full", "same", "valid") or boundary not in _BOUNDARIES:
        raise ValueError(f"convolve2d has no mode {mode!r} with the boundary {boundary!r}")
    image, kernel = promoted(traced(in1), traced(in2))
    if image.ndim != 2 or kernel.ndim != 2:
        raise ValueError("convolve2d inputs must both be 2-D arrays")
    pads = [{"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode] for n in kernel.shape]
    padded = pad(image, pads, _BOUNDARIES[boundary], **({"constant_values": fillvalue} if boundary == "fill" else {}))
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape)
    return xp.sum(windows * kernel[::-1, ::-1], axis=(2, 3), dtype=image.dtype)


def _cdist(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    return xp.cdist(traced(XA, np.float64), traced(XB, np.float64), metric=metric)


def _pdist(X: Any, metric: str = "euclidean") -> Any:
    return _cdist(X, X, metric)[xp.triu(xp.ones((traced(X).shape[0],) * 2, dtype=bool), k=1)]


FUNCTIONS: dict[str, Function] = {
    "scipy.integrate.cumulative_trapezoid": _cumulative_trapezoid,
    "scipy.integrate.trapezoid": lambda y, x=None, dx=1.0, axis=-1: xp.sum(trapezoids(y, x, dx, axis), axis=-1),
    "scipy.signal.convolve": _filtered(is_correlation=False),
    "scipy.signal.convolve2d": _convolve2d,
    "scipy.signal.correlate": _filtered(is_correlation=True),
    "scipy.spatial.cdist": _cdist,
    "scipy.spatial.pdist": _pdist,
    "scipy.stats.entropy": _entropy,
    "scipy.stats.kurtosis": lambda a, axis=0, fisher=True: _standard_moment(4, a, axis) - 3 * fisher,
    "scipy.stats.rankdata": _rankdata,
    "scipy.stats.skew": lambda a, axis=0: _standard_moment(3, a, axis),
    "scipy.stats.zscore": _zscore,
}
