"""Export, check and time whole suites of models."""

from onnxweld.bench._case import Case
from onnxweld.bench._report import report
from onnxweld.bench._run import run

__all__ = ["Case", "report", "run"]
