"""Checks of sizes that numpy makes and ONNX's operators do not. Those that must wait for a call are nodes that fail."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxweld.numpy._array import Array
from onnxweld.numpy._nodes import cast, node, size_of


def with_extent(x: Array, axis: int, extent: Any, complaint: str) -> Array:
    """Give an array whose axis must have an extent, where broadcasting or flattening would hide another."""
    own = size_of(x, axis)
    if isinstance(own, int) and isinstance(extent, int):
        if own != extent:
            raise ValueError(f"{complaint}: {own} is not {extent}")
        return x
    shape = list(x.shape)
    shape[axis] = extent
    return node("Reshape", x, shape, allowzero=1)


def not_negative(count: Any, complaint: str) -> Any:
    """Give a count: an int, or a traced int64 array of them."""
    if not isinstance(count, Array):
        if count < 0:
            raise ValueError(complaint)
        return count
    if count.ndim == 0:
        return Array(node("Gather", [count], cast(node("Less", count, 0), np.int64)).value, weak=True)
    rows = node("Unsqueeze", count, [0])
    return node("Squeeze", node("GatherElements", rows, cast(node("Less", rows, 0), np.int64)), [0])
