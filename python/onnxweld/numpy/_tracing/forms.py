"""Which of Python's or numpy's types a traced value has in a plain run. Only one without axes leaves any doubt."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from onnxweld._base.errors import TraceError

_Answer = TypeVar("_Answer")


class Form(enum.Flag):
    """A Python number, a numpy scalar or an ndarray. A union is a value that may be any of its members."""

    NUMBER = enum.auto()
    SCALAR = enum.auto()
    ARRAY = enum.auto()


_REDUCTIONS = """
    all amax amin any argmax argmin average det dot inner logsumexp max mean median min nanargmax nanargmin nanmax
    nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar norm percentile prod ptp quantile
    searchsorted std sum trace trapezoid var vdot vector_norm
"""
_RESULTS = {
    **dict.fromkeys(_REDUCTIONS.split(), Form.SCALAR),
    **{name: Form.SCALAR for name, value in vars(np).items() if type(value) is np.ufunc},
    **dict.fromkeys(("array", "asanyarray", "asarray"), Form.ARRAY),
    **dict.fromkeys(("allclose", "array_equal"), Form.NUMBER),
    "count_nonzero": Form.NUMBER | Form.SCALAR,  # It depends on numpy's version.
}


def form_of_result(function_name: str) -> Form:
    """Tell what one of numpy's functions gives when its result has no axes."""
    return _RESULTS.get(function_name.rpartition(".")[2], Form.SCALAR | Form.ARRAY)


def answer_for(x: Any, question: Callable[[Any], _Answer], name: str) -> _Answer:
    """Ask something of the real value that a traced one stands for, and refuse if its forms answer differently."""
    array = np.zeros((1,) * x.ndim, x.dtype if x._scalar_dtype is None else x._scalar_dtype)
    by_form = {Form.NUMBER: array.item(), Form.SCALAR: array[()], Form.ARRAY: array}
    examples = [example for form, example in by_form.items() if form in x._form]
    first, *others = map(question, examples)
    if any(other != first for other in others):
        kinds = " or ".join(type(example).__name__ for example in examples)
        raise TraceError(
            f"{name} cannot be traced for {x!r}, which may be {kinds} in numpy: test its np.ndim or its dtype instead"
        )
    return first
