"""Connecting `Array` to the functions that are written in terms of it."""

from __future__ import annotations

from types import ModuleType

from onnxweld.numpy._complex.rules import call_complex
from onnxweld.numpy._indexing.flat import flat_of
from onnxweld.numpy._indexing.subscripts import read, written
from onnxweld.numpy._interop.calls import as_operator, call_function, call_ufunc
from onnxweld.numpy._interop.stand_ins import stand_in_for
from onnxweld.numpy._tracing.array import Array, Dispatch
from onnxweld.numpy._tracing.checks import with_extent
from onnxweld.numpy._tracing.nodes import size_of, view_of
from onnxweld.numpy._tracing.promotion import write_result


def connect_array(namespace: ModuleType) -> None:
    """Give `Array` the functions that its operators and methods call."""
    Array._dispatch = Dispatch(
        namespace,
        as_operator,
        write_result,
        size_of,
        read,
        written,
        call_ufunc,
        call_function,
        call_complex,
        stand_in_for,
        _unpacked,
        flat_of,
    )


def _unpacked(x: Array, count: int) -> Array:
    """Give a view that has `count` rows, or fails."""
    complaint = f"wrong number of values to unpack (expected {count})"
    return view_of(x, lambda base: with_extent(base, 0, count, complaint), lambda _, new: new)
