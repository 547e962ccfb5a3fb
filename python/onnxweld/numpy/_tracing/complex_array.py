"""A traced complex array. ONNX has no complex arithmetic, so it is a pair of real ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy._tracing.array import Array, View
from onnxweld.numpy._tracing.scope import Value, current_scope

_DTYPE_NAMES = frozenset({"complex", "complex64", "complex128", "c8", "c16"})


class ComplexArray(Array):
    """Two arrays of one shape and dtype. It has no value of its own, so whatever knows only real arrays refuses it."""

    def __init__(self, real: Array, imag: Array) -> None:
        self._real, self._imag, self._weak = real, imag, real._weak and imag._weak

    @property
    def _value(self) -> Value:
        raise TraceError(f"{self!r} is used where only real numbers can be traced: take its .real, .imag or abs()")

    @property
    def _view(self) -> View | None:  # type: ignore[override]
        return self._real._view

    @property
    def _extents(self) -> tuple[int | None, ...]:
        return self._real._extents

    def _copied(self, *, weak: bool) -> ComplexArray:
        return ComplexArray(self._real._copied(weak=weak), self._imag._copied(weak=weak))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.promote_types(self._real.dtype, np.complex64)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._real.shape

    def __getitem__(self, index: Any) -> Array:
        real = self._real[index]
        return ComplexArray(real, self._imag[index])._as(real._form)

    def __setitem__(self, index: Any, new: Any) -> None:
        parts = self._dispatch.namespace.asarray(new, dtype=self.dtype)
        self._real[index], self._imag[index] = parts._real, parts._imag


def is_complex(x: Any) -> bool:
    """Tell whether something is a complex number, array or dtype, or nested lists with one."""
    if isinstance(x, list | tuple):
        return not set(map(type, x)) <= {bool, int, float} and any(map(is_complex, x))
    if isinstance(x, Array | np.ndarray | np.generic | np.dtype):
        return (x if isinstance(x, np.dtype) else x.dtype).kind == "c"
    if isinstance(x, type):
        return issubclass(x, complex | np.complexfloating)
    return x in _DTYPE_NAMES if isinstance(x, str) else isinstance(x, complex)


def part_dtype(dtype: Any) -> np.dtype[Any]:
    """Give the dtype of a complex one's parts."""
    return np.zeros(0, dtype).real.dtype


def from_interleaved(pairs: Array) -> ComplexArray:
    """Take apart a last axis that has the real and the imaginary part."""
    real, imag = pairs[..., 0]._value, pairs[..., 1]._value
    current_scope().interleaved[real, imag] = pairs._value
    return ComplexArray(Array(real), Array(imag))


def interleaved(z: Array) -> Array:
    """Undo `from_interleaved`. If the parts came from it and are unchanged, that takes no copy."""
    known = current_scope().interleaved.get((z.real._value, z.imag._value))
    return Array(known) if known else z._dispatch.namespace.stack([z.real, z.imag], axis=-1)
