"""The errors that onnxweld raises."""


class Error(Exception):
    """The base of every error that onnxweld raises."""

    __module__ = "onnxweld"


class ModelError(Error):
    """The model is unreadable, or breaks ONNX's rules."""

    __module__ = "onnxweld"


class InputError(Error, ValueError):
    """The model is fine, but what the caller gave it is not."""

    __module__ = "onnxweld"


class TraceError(InputError, TypeError):
    """A traced function does something that a graph cannot, such as an `if` on a value that is not known yet."""

    __module__ = "onnxweld"


class UnsupportedError(Error):
    """The model is valid ONNX that onnxweld cannot run."""

    __module__ = "onnxweld"


class TrainingError(Error):
    """The loss was not finite, so the step changed nothing."""

    __module__ = "onnxweld"
