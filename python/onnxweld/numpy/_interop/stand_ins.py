"""Stand-ins for the functions that a traced array cannot overload: `np.zeros`, `np.array`, `len`, `math.sqrt`...

The traced function alone loads them, one instruction at a time. No module is changed for anyone else.
"""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld._reads import Proxy
from onnxweld.numpy import _namespace as xp
from onnxweld.numpy._interop.calls import call_function, is_traceable
from onnxweld.numpy._interop.distributions import stand_in_for_distribution
from onnxweld.numpy._interop.inquiries import INQUIRIES
from onnxweld.numpy._routines.constructors import grid_of
from onnxweld.numpy._routines.special import UFUNCS
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.forms import Form
from onnxweld.numpy._tracing.nodes import cast
from onnxweld.numpy._tracing.plain_arrays import StandIn
from onnxweld.numpy._tracing.promotion import as_python_number, common_dtype, form_of, holds_traced, is_weak, traced

# The type of the functions that arrays can overload. Those do not look inside lists.
_DISPATCHER = type(np.sum)
_BLANKS = ("empty", "full", "ones", "zeros")
_MATH = "acos asin atan atan2 cos cosh erf exp expm1 hypot log10 log1p log2 sin sinh sqrt tan tanh"


def stand_in_for(value: Any) -> Any:
    """Give what takes the place of a function in a trace, or of an object such as `np.r_`. For most, it is None."""
    if (known := _by_identity().get(id(value))) is not None:
        return known
    if (distribution := stand_in_for_distribution(value)) is not None:
        return distribution
    if type(value) is types.FunctionType:  # It may work as it is, by calling other functions.
        is_replaced = str(value.__module__).startswith(("numpy", "scipy.")) and is_traceable(value)
    else:
        is_replaced = type(value) is _DISPATCHER or (
            type(value) is types.BuiltinFunctionType and value.__module__ == "numpy"
        )
    if not is_replaced:
        return None
    return StandIn(
        lambda *args, **options: call_function(value, args, options), value.__name__.removesuffix("_like") in _BLANKS
    )


class _Subscripted(Proxy):
    """Stands for an object that makes an array of its subscript, such as `np.r_` or `np.mgrid`."""

    def __init__(self, original: Any, make: Callable[[Any], Any]) -> None:
        super().__init__(original)
        self._make = make

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        bounds = [[part.start, part.stop, part.step] if isinstance(part, slice) else part for part in parts]
        return self._make(key) if holds_traced(bounds) else self.__wrapped__[key]


def _joined(join: Callable[..., Any], key: Any) -> Any:
    parts = [
        grid_of(x, sparse=False) if isinstance(x, slice) else x for x in (key if isinstance(key, tuple) else [key])
    ]
    if isinstance(parts[0], str):
        raise TraceError("numpy.r_ and numpy.c_ cannot be traced with a string: use np.concatenate")
    dtype = xp.result_type(*parts)
    return join([np.atleast_1d(traced(part, dtype)) for part in parts])


def _number(x: Any, dtype: Any) -> Array:
    """Convert to what stands for a Python number."""
    array = traced(x)
    if array.ndim > 0:
        raise TraceError(f"{array!r} has axes, so it cannot become a Python number: use numpy's function")
    return cast(array, dtype)._copied(weak=True)


def _as_scalar_type(dtype: Any, x: Any) -> Any:
    """An array with axes that has the dtype already is not copied."""
    return xp.asarray(x, dtype=dtype, copy=None if isinstance(x, Array) and x.ndim > 0 else True)._as(Form.SCALAR)


def _of_floats(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *numbers: _number(function(*(_number(x, np.float64) for x in numbers)), np.float64)


def _length(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Array) and x.ndim > 0 else len(x)


def _over_rows(original: Callable[..., Any], reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Python's `sum`, `any` and `all` of one array are reductions of its first axis, whatever its length."""

    def function(items: Any, *start: Any, **options: Any) -> Any:
        is_whole = isinstance(items, Array) and items.ndim > 0 and not (start or options)
        return reduce(items) if is_whole else original(items, *start, **options)

    return function


def _truth(reduce: Callable[..., Any]) -> Callable[[Array], Array]:
    return lambda x: _number(reduce(x, axis=0), np.bool_)


def _would_change(number: Any, dtype: np.dtype[Any]) -> bool:
    """Tell whether a Python number, or Python's arithmetic on it, needs more than a scalar's dtype."""
    if dtype.kind != "f" or dtype == np.float64:
        return dtype.kind in "iu" and dtype.itemsize < 8
    if isinstance(number, Array):
        return bool(dtype == np.float16)
    with np.errstate(all="ignore"):
        rounded = float(dtype.type(number))
    return rounded != number and (isinstance(number, int) or rounded == 0 or math.isinf(rounded))


def _either(condition: Array, *choices: Any) -> Array:
    """Choose as Python does, which gives one of the two as it is, with its own type."""
    dtype, numbers = common_dtype(*choices), list(filter(is_weak, choices))
    form = functools.reduce(operator.or_, map(form_of, choices))
    if len(numbers) == len(choices):
        chosen = as_python_number(xp.where(condition, *choices), choices)
    elif any(_would_change(number, dtype) for number in numbers):
        wide = np.float64 if dtype.kind == "f" else np.int64
        chosen = as_python_number(xp.where(condition, *(traced(x, wide) for x in choices)), choices)
    else:
        chosen = xp.where(condition, *choices)
    return chosen._as(form)


def _extreme(original: Callable[..., Any], is_better: Callable[..., Any], reduce: Callable[..., Any]) -> Any:
    def better(best: Any, x: Any) -> Array:
        return _either(is_better(x, best), x, best)

    def extreme(*args: Any, **options: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        if isinstance(items, Array) and items.ndim == 1 and not options:
            return better(items[0], reduce(items))  # Python skips every NaN but a first one.
        are_numbers = not isinstance(items, Array) and all(
            x.ndim == 0 if isinstance(x, Array) else isinstance(x, int | float | np.number) for x in items
        )
        return functools.reduce(better, items) if are_numbers and items and not options else original(*args, **options)

    return extreme


@functools.cache
def _by_identity() -> dict[int, StandIn | Proxy]:
    scalars = (np.bool_, np.float16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64)
    scalars += (np.uint8, np.uint16, np.uint32, np.uint64, np.complex64, np.complex128)  # type: ignore[assignment]
    calls: dict[Any, Callable[..., Any]] = {
        **{getattr(math, name): _of_floats(getattr(xp, name)) for name in _MATH.split()},
        **{scalar: functools.partial(_as_scalar_type, scalar) for scalar in scalars},
        math.log: _of_floats(lambda x, base=None: xp.log(x) if base is None else xp.log(x) / xp.log(base)),
        math.ceil: lambda x: _number(xp.ceil(x), np.int64),
        math.floor: lambda x: _number(xp.floor(x), np.int64),
        math.degrees: _of_floats(np.degrees),
        math.erfc: _of_floats(UFUNCS["erfc"]),
        math.fabs: _of_floats(xp.abs),
        math.gamma: _of_floats(UFUNCS["gamma"]),
        math.lgamma: _of_floats(UFUNCS["gammaln"]),
        math.pow: _of_floats(xp.pow),
        math.radians: _of_floats(np.radians),
        all: _over_rows(all, _truth(xp.all)),
        any: _over_rows(any, _truth(xp.any)),
        sum: _over_rows(sum, lambda x: xp.sum(x, axis=0, dtype=xp.result_type(x, 0))),
        bool: lambda x: _number(x, np.bool_),
        complex: lambda real, imag=0: _number(real + 1j * imag, np.complex128),
        float: lambda x: _number(x, np.float64),
        int: lambda x: _number(x, np.int64),
        len: _length,
        max: _extreme(max, xp.greater, np.nanmax),
        min: _extreme(min, xp.less, np.nanmin),
    }
    return {
        **{id(function): StandIn(call) for function, call in calls.items()},
        **INQUIRIES,
        id(np.r_): _Subscripted(np.r_, functools.partial(_joined, xp.concat)),
        id(np.c_): _Subscripted(np.c_, functools.partial(_joined, np.column_stack)),
        id(np.mgrid): _Subscripted(np.mgrid, functools.partial(grid_of, sparse=False)),
        id(np.ogrid): _Subscripted(np.ogrid, functools.partial(grid_of, sparse=True)),
    }
