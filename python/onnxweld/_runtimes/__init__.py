"""One small adapter for each runtime, shared by everything that takes a runtime's name."""

from __future__ import annotations

import importlib

from onnxweld import _core
from onnxweld._errors import InputError
from onnxweld._runtimes.base import Runtime

#: The module and class of each adapter.
_ADAPTERS = {
    "onnxweld": ("native", "Native"),
    "onnxruntime": ("ort", "OnnxRuntime"),
    "onnxruntime-nodes": ("ort", "OnnxRuntimeNodes"),
    "reference": ("reference", "Reference"),
    "openvino": ("open_vino", "OpenVino"),
}
NAMES = tuple(_ADAPTERS)


def check_name(name: str) -> None:
    """Raise InputError unless there is such a runtime."""
    if name not in NAMES:
        raise InputError(f"there is no runtime {name!r}; the runtimes are {', '.join(NAMES)}")


def open_runtime(name: str, model: _core.Model, *, threads: int | None = None, optimize: bool = True) -> Runtime:
    """Load a model in the runtime of that name."""
    check_name(name)
    module, kind = _ADAPTERS[name]
    adapter: type[Runtime] = getattr(importlib.import_module(f"{__name__}.{module}"), kind)
    return adapter(model, threads, optimize)
