"""Libraries that only some functions need."""

from __future__ import annotations

import importlib
from typing import Any

#: What the `sklearn` extra installs. Advice names these, since onnxweld itself is not to be fetched by its name.
SKLEARN_PACKAGES = "'skl2onnx>=1.20' 'scikit-learn<1.10'"


def import_extra(module: str, user: str, *, package: str | None = None) -> Any:
    """Import a module, or raise an ImportError that says what `user` needs and how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        top = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != top:
            raise
        raise ImportError(f"{user} needs {top}: pip install {package or top}") from None
