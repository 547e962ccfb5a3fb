"""A model, in whichever form a user has it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypeAlias

from onnxweld import _core
from onnxweld._errors import InputError

if TYPE_CHECKING:
    import onnx

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"


def load_model(model: ModelLike | _core.Model) -> _core.Model:
    """Read a model from a path, from bytes, or from an `onnx.ModelProto`."""
    if isinstance(model, _core.Model):
        return model
    if isinstance(model, str | os.PathLike):
        return _core.Model.load(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return _core.Model.from_bytes(bytes(model))
    if type(model).__name__ == "ModelProto":
        return _core.Model.from_bytes(model.SerializeToString())
    raise InputError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
