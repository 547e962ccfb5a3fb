"""Export, check and time whole suites of models."""

from onnxweld.bench._case import Case
from onnxweld.bench._report import report
from onnxweld.bench._run import run
from onnxweld.bench._validate import validate_sklearn

__all__ = ["Case", "report", "run", "validate_sklearn"]
