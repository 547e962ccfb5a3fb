"""NumPy 2's rules for the dtype of a result, in which Python's numbers are weak."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.checks import required
from onnxweld.numpy._tracing.complex_array import ComplexArray
from onnxweld.numpy._tracing.forms import Form
from onnxweld.numpy._tracing.nodes import captured, cast, constant, node


def is_weak(x: Any) -> bool:
    """Tell whether something is a Python number, or stands for one."""
    return x._weak if isinstance(x, Array) else type(x) in (bool, int, float, complex)


def holds_traced(x: Any) -> bool:
    """Tell whether something is a traced array, or nested lists with one."""
    return isinstance(x, Array) or (isinstance(x, list | tuple) and any(map(holds_traced, x)))


def traced(x: Any, dtype: Any = None) -> Array:
    """Give whatever `numpy.asarray` takes as a traced array: itself, if it is one of that dtype and is not weak."""
    if isinstance(x, Array):
        if x._weak and x.dtype.kind == "i" and dtype is not None and np.dtype(dtype).kind in "iu" and x.dtype != dtype:
            fits = x >= 0 if np.dtype(dtype) == np.uint64 else cast(cast(x, dtype), x.dtype) == x
            x = required(x, fits, f"a Python integer is out of bounds for {np.dtype(dtype)}")
        return (
            x if not x._weak and (dtype is None or x.dtype == dtype) else cast(x, x.dtype if dtype is None else dtype)
        )
    if (fed := captured(x)) is not None:
        return traced(fed, dtype)
    if not holds_traced(x):
        return constant(x, dtype)
    items = [traced(item, dtype) for item in x]
    return _stacked(promoted(*items))


def _stacked(items: list[Array]) -> Array:
    if isinstance(items[0], ComplexArray):
        return ComplexArray(_stacked([z.real for z in items]), _stacked([z.imag for z in items]))
    return node("Concat", *(node("Unsqueeze", item, [0]) for item in items), axis=0)


def stand_in(x: Any) -> Any:
    """Give what numpy's rules need to know of an operand: a dtype, or a Python number of the right kind."""
    if isinstance(x, Array):
        return x.dtype.type(0).item() if x._weak else x.dtype
    if is_weak(x) or isinstance(x, np.dtype):
        return x
    return traced(x).dtype if holds_traced(x) else np.asarray(x).dtype


def stand_ins(operands: Sequence[Any]) -> list[Any]:
    """The same for all of an operation's. Beside an array, a number that may be a numpy scalar counts as that."""
    return list(map(stand_in if all(map(is_weak, operands)) else _strongest, operands))


def _strongest(x: Any) -> Any:
    return x._scalar_dtype if isinstance(x, Array) and x._scalar_dtype is not None else stand_in(x)


def form_of(x: Any) -> Form:
    """Tell what an operand may be in a plain run."""
    if isinstance(x, Array):
        return x._form
    return Form.NUMBER if is_weak(x) else Form.SCALAR if isinstance(x, np.generic) else Form.ARRAY


def as_python_number(result: Array, operands: Sequence[Any]) -> Array:
    """Give a result as a Python number, which may be a numpy scalar instead if any of its operands may."""
    number, kinds = result._copied(weak=True), list(map(_strongest, operands))
    if all(map(is_weak, kinds)):
        return number
    dtype = common_dtype(*kinds)
    number._scalar_dtype = dtype if (dtype.kind, result.dtype.kind) in (("i", "i"), ("u", "i"), ("f", "f")) else None
    return number._as(Form.NUMBER | Form.SCALAR)


def common_dtype(*operands: Any) -> np.dtype[Any]:
    """Give the dtype that operands promote to. numpy 1.26 would go by a number's value, so it is shown a zero."""
    kinds = stand_ins(operands)
    if not all(map(is_weak, kinds)):
        kinds = [type(kind)() if is_weak(kind) else kind for kind in kinds]
    return np.result_type(*kinds)


def promoted(*operands: Any) -> list[Array]:
    """Give operands as traced arrays of their common dtype."""
    dtype = common_dtype(*operands)
    return [traced(x, dtype) for x in operands]


def write_result(out: Array, result: Array, name: str) -> Array:
    """Write a function's result to an array, as `out=` and the in-place operators do."""
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the result of {name} from {result.dtype} to {out.dtype} in place")
    if result.ndim > out.ndim:
        raise ValueError(f"the result of {name} has more axes than {out!r}, which it is written to")
    out[...] = result
    return out
