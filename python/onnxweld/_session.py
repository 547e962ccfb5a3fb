"""Running a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from onnxweld import _core
from onnxweld._model import ModelLike, load_model


class InferenceSession(_core.Session):
    """A model that is ready to run. Calls from many threads at once are safe.

    Args:
        path_or_bytes: The model: a path, bytes or an `onnx.ModelProto`.
        threads: The most threads that one call uses. By default, every CPU that the process may use.
        optimize: If false, the graph runs node by node, as written.

    Raises:
        ModelError: The model is unreadable or invalid.
        UnsupportedError: It has operators that cannot be run. The message names them all.
    """

    __module__ = "onnxweld"

    def __init__(self, path_or_bytes: ModelLike, *, threads: int | None = None, optimize: bool = True) -> None:
        super().__init__(load_model(path_or_bytes), threads or 0, optimize)

    def get_inputs(self) -> list[_core.NodeArg]:
        """List the inputs that must be fed."""
        return self._inputs

    def get_outputs(self) -> list[_core.NodeArg]:
        """List the model's outputs."""
        return self._outputs

    def get_overridable_initializers(self) -> list[_core.NodeArg]:
        """List the inputs that have a default, and may be fed."""
        return self._parameters

    def bind(
        self, inputs: Mapping[str, NDArray[Any]], *, outputs: Mapping[str, NDArray[Any]] | None = None
    ) -> _core.Binding:
        """Fix the arrays that runs read and write, so that `run()` does no look-up and no allocation.

        Outputs that are left out are allocated once. An output may be an input's array: results are as if all inputs
        were read first.

        Raises:
            InputError: An array would need a copy, an output is read-only, or two outputs overlap.
        """
        return _core.Binding(self, inputs, outputs)
