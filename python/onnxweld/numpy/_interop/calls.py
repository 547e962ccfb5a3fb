"""Python's operators and numpy's own functions on traced arrays, as calls of the namespace's."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy import _namespace as xp
from onnxweld.numpy._functions.operands import loop_dtypes, select
from onnxweld.numpy._interop.spellings import functions, ufuncs
from onnxweld.numpy._routines.reductions import UFUNC_ACCUMULATIONS, UFUNC_REDUCTIONS
from onnxweld.numpy._routines.selection import accumulate_at, reduce_at, writable
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.forms import Form
from onnxweld.numpy._tracing.function import as_result_of, with_complex_rule
from onnxweld.numpy._tracing.promotion import as_python_number, form_of, is_weak, stand_in, traced, write_result

#: The operators in which Python treats a bool as an int.
_COUNTS_BOOLS = frozenset({"add", "subtract", "multiply", "floor_divide", "remainder", "pow", "negative", "abs"})

#: What `ufunc.at` and `ufunc.reduceat` are, as the reduction of a scatter.
_SCATTERS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}

#: numpy's options that change nothing at these values.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "out": (None,),
    "where": (True,),
    "order": (None, "C", "K"),
    "casting": ("same_kind",),
    "subok": (True, False),
    "like": (None,),
}


def _repeats(items: Any, count: Any) -> bool:
    """Tell whether Python's `*` would repeat a sequence, as it does for numpy's integer scalars too."""
    return isinstance(items, list | tuple) and count.ndim == 0 and (count.dtype.kind in "iu" or is_weak(count))


def as_operator(name: str, *operands: Any) -> Array:
    """Apply a function as Python's operator does: on Python numbers alone, it gives another."""
    function = getattr(xp, name)
    if name == "multiply" and (_repeats(*operands) or _repeats(*operands[::-1])):
        raise TraceError(
            "a list or a tuple cannot be repeated a traced number of times: use np.full or np.tile, "
            "or to multiply its elements, np.array"
        )
    if not all(map(is_weak, operands)):
        may_be_numbers = all(Form.NUMBER in form_of(x) for x in operands)
        return function(*operands)._as(Form.SCALAR | Form.NUMBER if may_be_numbers else Form.SCALAR)  # type: ignore[no-any-return]
    numbers = operands
    if name in _COUNTS_BOOLS:
        numbers = tuple(traced(x, np.int64) if isinstance(stand_in(x), bool) else x for x in operands)
    if name == "pow" and isinstance(operands[1], int | float) and operands[1] < 0:
        numbers = numbers[0], float(operands[1])
    return as_python_number(function(*numbers), operands)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Do what `getattr(ufunc, method)` would."""
    name = ufunc.__name__
    library = "numpy" if getattr(np, name, None) is ufunc else "scipy.special"
    [out] = options.pop("out", [None])[:1] if ufunc.nout == 1 else [None]
    function = ufuncs().get(name) or getattr(xp, name, None)
    if method == "at" and (name in _SCATTERS or name == "subtract"):
        loop_dtypes(ufunc, inputs[0], inputs[-1])  # It raises for what numpy does, such as a difference of bools.
        return accumulate_at(_SCATTERS.get(name, "sub"), *inputs)
    if method == "__call__" and function is not None:
        if (dtype := options.pop("dtype", None)) is not None or library != "numpy":
            inputs = list(map(traced, inputs, loop_dtypes(ufunc, *inputs, dtype=dtype)))
        if (mask := options.pop("where", True)) is not True:
            function = _only_where(function, traced(mask, bool), out)
    elif method == "outer" and function is not None:
        first, second = map(traced, inputs)
        inputs = [first[(..., *[None] * second.ndim)], second]
    elif method == "reduce" and name in UFUNC_REDUCTIONS:
        function, options = UFUNC_REDUCTIONS[name], {"axis": 0} | options
    elif method == "accumulate" and name in UFUNC_ACCUMULATIONS:
        function = UFUNC_ACCUMULATIONS[name]
    elif method == "reduceat" and name in _SCATTERS:
        function = functools.partial(reduce_at, _SCATTERS[name])
    else:
        raise _missing(f"{library}.{name}" if method == "__call__" else f"{library}.{name}.{method}")
    return _call(name, function, inputs, options | {"out": out})


def _only_where(function: Callable[..., Any], mask: Array, out: Any) -> Callable[..., Array]:
    """Apply a ufunc under a mask. Elsewhere its operands are 1, so that they cause no error and no gradient of NaN."""

    def masked(*inputs: Any) -> Array:
        result = function(*(x if is_weak(x) else xp.where(mask, x, True) for x in inputs))
        return select(mask, result, 0 if out is None else traced(out, result.dtype))

    return masked


def _name_of(function: Callable[..., Any]) -> str:
    package, *modules = function.__module__.split(".")
    return ".".join([*(modules if package == "numpy" else [package, *modules[:1]]), function.__name__])


def _whole_name(name: str) -> str:
    return name if name.startswith("scipy.") else f"numpy.{name}"


def _namesake(name: str) -> Any:
    """Give the namespace's function of a name, which may be in one of its modules."""
    module, _, last = name.rpartition(".")
    return getattr(getattr(xp, module, None) if module else xp, last, None)


def is_traceable(function: Callable[..., Any]) -> bool:
    """Tell whether `call_function` knows one of numpy's or scipy's functions."""
    name = _name_of(function)
    if name.startswith("scipy."):
        return name in functions()
    return name in functions() or callable(_namesake(name))


def call_function(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Do what one of numpy's other functions would."""
    name = _name_of(function)
    if name in functions():
        args, options = _named_from_out(function, args, options)
        return _call(name, with_complex_rule(_whole_name(name), functions()[name]), args, options)
    if (ours := _namesake(name)) is None:
        raise _missing(f"numpy.{name}")
    # The standard takes the arrays by position, and only by keyword the options that numpy takes either way.
    own = inspect.signature(ours).parameters.values()
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in own):
        return _call(name, ours, args, options)
    by_position = sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in own)
    theirs = list(inspect.signature(function).parameters)
    named = dict(zip(theirs, args, strict=False)) | options
    leading = [named.pop(key) for key in itertools.takewhile(named.__contains__, theirs[:by_position])]
    return _call(name, ours, leading, named)


def _named_from_out(function: Any, args: Sequence[Any], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Our functions have no `out`, so it and the arguments after it must come by name."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return args, options
    names = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    if "out" not in names or len(args) > len(names):
        return args, options
    place = names.index("out")
    return args[:place], dict(zip(names[place:], args[place:], strict=False)) | options


def _call(name: str, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    signature = inspect.signature(function)
    options = {
        key: value
        for key, value in options.items()
        if key in signature.parameters
        or not any(value is same or (isinstance(value, str) and value == same) for same in _NEUTRAL.get(key, (None,)))
    }
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        raise TraceError(f"{_whole_name(name)} cannot be traced with these arguments: {error}") from None
    result = function(*args, **options)
    if out is None:
        return as_result_of(name, result)
    return write_result(writable(out, name), result, name)


def _missing(name: str) -> TraceError:
    return TraceError(f"{name} cannot be traced: write it with the functions of onnxweld.numpy")
