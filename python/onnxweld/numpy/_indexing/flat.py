"""`x.flat`. An index of it gives a copy, and an assignment to it writes to `x`, however that lies in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxweld.numpy._functions.layout import flattened, reshaped
from onnxweld.numpy._functions.manipulation import raveled
from onnxweld.numpy._functions.operands import select
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.complex_array import ComplexArray
from onnxweld.numpy._tracing.forms import Form
from onnxweld.numpy._tracing.nodes import view_of
from onnxweld.numpy._tracing.promotion import traced


class _Flat(Array):
    """A vector that is indexed as numpy's `flatiter` is."""

    def _as(self, form: Form, *, is_new: bool = False) -> Array:
        """Give what `numpy.asarray` makes of it, which is indexed as any other array is."""
        assert self._view is not None
        return raveled(self._view.base)

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return part if part._view is None else part.copy()

    def __setitem__(self, index: Any, new: Any) -> None:
        values, old = traced(new, self.dtype), self[index]
        if values.ndim > 0 and old.ndim > 0:  # They are repeated or cut to fit, and none at all change nothing.
            values = select(traced(values.size > 0), np.resize(values, old.shape), old)
        super().__setitem__(index, values)


def flat_of(x: Array) -> Array:
    """Give `x.flat`."""
    if isinstance(x, ComplexArray):
        return ComplexArray(flat_of(x._real), flat_of(x._imag))
    vector = view_of(x, flattened, lambda old, new: reshaped(new, old.shape))
    return _Flat(vector._value, view=vector._view)
