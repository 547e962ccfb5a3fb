"""Inputs made up from a model's signature, for when the user has none at hand."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxweld._core import Model, NodeArg
from onnxweld._errors import InputError
from onnxweld._feeds import numpy_dtype

#: The name that stands for a first axis that the model leaves unnamed.
BATCH = "N"


def open_dims(port: NodeArg) -> dict[int, str]:
    """Name each axis of an input whose size is left open. Unnamed axes after the first go by `input.axis`."""
    return {
        axis: dim or (BATCH if axis == 0 else f"{port.name}.{axis}")
        for axis, dim in enumerate(port.shape)
        if not isinstance(dim, int)
    }


def sample_inputs(model: Model, sizes: Mapping[str, int] | None = None) -> dict[str, Any]:
    """Make a seeded array for each input. An open axis has size 1 unless `sizes` names it."""
    ports, sizes = model.inputs(), sizes or {}
    known = {name for port in ports for name in open_dims(port).values()}
    if unknown := sorted(set(sizes) - known):
        raise InputError(
            f"no input has an axis '{unknown[0]}'; the open axes are: {', '.join(sorted(known)) or 'none'}"
        )
    random = np.random.default_rng(0)
    return {port.name: _sample(port, sizes, random) for port in ports}


def _sample(port: NodeArg, sizes: Mapping[str, int], random: np.random.Generator) -> NDArray[Any]:
    if not port._has_rank or not port.type.startswith("tensor"):
        raise InputError(f"cannot make up input '{port.name}' from its declared type, {port.type}; please supply it")
    names = open_dims(port)
    shape = [dim if isinstance(dim, int) else sizes.get(names[axis], 1) for axis, dim in enumerate(port.shape)]
    dtype = numpy_dtype(port._dtype)
    if port._dtype == "string":
        return np.full(shape, "a", dtype)
    if "float" in port._dtype:
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    # One is a valid mask, and a valid index into all but the smallest table.
    return np.ones(shape, dtype)
