"""onnxweld: an ONNX engine for CPUs."""

from onnxweld._core import Binding, NodeArg
from onnxweld._core import version as __version__
from onnxweld._errors import Error, InputError, ModelError, UnsupportedError
from onnxweld._profile import Profile, profile
from onnxweld._session import InferenceSession

__all__ = [
    "Binding",
    "Error",
    "InferenceSession",
    "InputError",
    "ModelError",
    "NodeArg",
    "Profile",
    "UnsupportedError",
    "__version__",
    "profile",
]
