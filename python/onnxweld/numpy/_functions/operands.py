"""What element-wise functions share: numpy's choice of dtypes, and detours round those that onnxruntime lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.nodes import captured, cast, constant, node, plain_array
from onnxweld.numpy._tracing.promotion import holds_traced, is_weak, stand_ins, traced

# For a dtype that onnxruntime's operators lack, another that holds all its bits.
_CARRIERS: dict[str, Any] = {"bool": np.uint8, "int16": np.int32, "uint16": np.int32, "uint64": np.int64}


def loop_dtypes(ufunc: np.ufunc, *operands: Any, dtype: Any = None) -> tuple[np.dtype[Any], ...]:
    """Give the dtype in which numpy's function takes each operand, to give a result of `dtype` or of its own choice."""
    kinds = stand_ins(operands)
    if all(map(is_weak, operands)):
        kinds = [np.result_type(*kinds)] * len(kinds)
    kinds = [np.dtype(bool) if isinstance(kind, bool) else type(kind) if is_weak(kind) else kind for kind in kinds]
    signature = (*[None] * len(kinds), None if dtype is None else np.dtype(dtype))
    return ufunc.resolve_dtypes((*kinds, None), signature=signature)[:-1]


def operands_of(ufunc: np.ufunc, *operands: Any) -> list[Array]:
    """Give operands as traced arrays of the dtypes in which numpy's function takes them."""
    return list(map(traced, operands, loop_dtypes(ufunc, *operands)))


def plain_number(x: Any) -> Any:
    """Give an operand as a Python number if it has no axes and is known while tracing, and otherwise None."""
    return None if holds_traced(x) or np.ndim(x) > 0 or captured(x) is not None else plain_array(x).item()


def rounded_once(formula: Callable[..., Array], *operands: Array) -> Array:
    """Apply a formula to floats of one dtype. For float16 its steps are in float32."""
    dtype = operands[0].dtype
    return cast(formula(*(cast(x, np.promote_types(dtype, np.float32)) for x in operands)), dtype)


def select(condition: Array, chosen: Any, other: Any, dtype: Any = None) -> Array:
    """Choose between arrays or numbers of one dtype. onnxruntime keeps the sign of a zero only in `other`."""
    dtype = np.dtype(dtype or (chosen if isinstance(chosen, Array) else other).dtype)
    carrier = _CARRIERS.get(dtype.name, dtype)
    choices = [
        cast(x, carrier) if isinstance(x, Array) else constant(plain_array(x, dtype).astype(carrier))
        for x in (chosen, other)
    ]
    return cast(node("Where", condition, *choices), dtype)


def has_sign_bit(x: Array) -> Array:
    """Tell which floats are negative or -0."""
    return (x < 0) | (node("Reciprocal", x) < 0)  # type: ignore[no-any-return]


def unit_of(x: Array) -> Array:
    """Give -1 for floats that are negative or -0, and 1 for the rest."""
    return select(has_sign_bit(x), -1, 1, x.dtype)
