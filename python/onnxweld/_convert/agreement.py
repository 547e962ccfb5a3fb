"""What an estimator gives, and whether its model gives the same."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxweld._convert.signature import is_sparse
from onnxweld._errors import Error, InputError, UnsupportedError
from onnxweld._frames import is_frame
from onnxweld._session import InferenceSession

# Differences are measured against the spread of a result. Rounding in float32 stays below the first of these.
_SLIGHT, _GROSS = 1e-4, 1e-2
#: A result far from zero has its own rounding, however small its spread. So this much of its size counts as spread.
_SIZE_AS_SPREAD = 0.05
#: A row that lies on a threshold or a tie may fall either way. More such rows than this are no accident.
_RARE = 0.01


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings that other libraries give about calls that the user did not make."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def is_transformer(estimator: Any) -> bool:
    """Tell whether the estimator's only result is that of `transform`."""
    return hasattr(estimator, "transform") and not hasattr(estimator, "predict")


def _methods_of(estimator: Any) -> dict[str, Callable[[Any], Any]]:
    """Give the method behind each output of the model, in the order of the outputs."""
    if hasattr(estimator, "inplace_predict"):
        return {"variable": estimator.inplace_predict}
    if is_transformer(estimator):
        return {"variable": estimator.transform}
    if not hasattr(estimator, "predict"):
        raise InputError(f"expected a fitted model that can predict or transform, got {type(estimator).__name__}")
    if hasattr(estimator, "predict_proba"):
        return {"label": estimator.predict, "probabilities": estimator.predict_proba}
    if hasattr(estimator, "decision_function"):
        return {"label": estimator.predict, "scores": estimator.decision_function}
    if hasattr(estimator, "fit_predict") and hasattr(estimator, "transform"):
        return {"label": estimator.predict, "scores": estimator.transform}
    return {"label" if hasattr(estimator, "classes_") else "variable": estimator.predict}


def results_of(estimator: Any, sample: Any) -> dict[str, NDArray[Any]]:
    """Run the estimator. A result that is not one array, as with several labels a row, is not an output."""
    results = {}
    for name, method in _methods_of(estimator).items():
        try:
            with quietly():
                result = method(sample.copy())
        except Exception as error:
            raise InputError(f"{type(estimator).__name__} fails on X: {error}") from error
        if not isinstance(result, list):
            results[name] = result.toarray() if is_sparse(result) else np.asarray(result)
    return results


def check(model: onnx.ModelProto, sample: Any, expected: dict[str, NDArray[Any]]) -> None:
    """Raise if the model is wrong on the sample, and warn if it is slightly or rarely so."""
    kind = model.graph.name
    try:
        session = InferenceSession(model)
        results = session.run(
            None, sample if is_frame(sample) else {"X": sample.toarray() if is_sparse(sample) else sample}
        )
    except Error as error:
        raise UnsupportedError(f"cannot convert {kind}: its model does not run on X: {error}") from error
    complaints = []
    for (name, wanted), result in zip(expected.items(), results, strict=False):
        wanted, got = wanted.reshape(len(wanted), -1), result.reshape(len(result), -1)
        if name == "scores" and (wanted.shape[1], got.shape[1]) == (1, 2):
            got = got[:, 1:]  # With two classes, scikit-learn gives only the second one's score.
        if got.shape != wanted.shape:
            raise UnsupportedError(f"cannot convert {kind}: '{name}' would have shape {got.shape}, not {wanted.shape}")
        errors = _errors(got, wanted, exact=name == "label")
        if (errors > _SLIGHT).any():
            row, column = np.unravel_index(errors.argmax(), errors.shape)
            complaints.append(
                f"'{name}' differs in {(errors > _SLIGHT).any(axis=1).sum()} of {len(errors)} rows of X, "
                f"at worst {got[row, column]} for {wanted[row, column]}"
            )
            if (errors > _GROSS).any(axis=1).mean() > _RARE:
                raise UnsupportedError(f"cannot convert {kind}: {complaints[-1]}. check=False gives the model anyway")
    if complaints:
        warnings.warn(f"the model of {kind} is not exact: {'; '.join(complaints)}", stacklevel=3)


def _errors(got: NDArray[Any], wanted: NDArray[Any], *, exact: bool) -> NDArray[Any]:
    """Give each element's error, as a fraction of the spread of its column."""
    if got.dtype.kind == "O":
        return np.where(got.astype(str) == wanted.astype(str), 0, np.inf)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    finite = np.where(np.isfinite(wanted), wanted, np.nan)
    with quietly():
        spread = np.nanmax(finite, axis=0) - np.nanmin(finite, axis=0) + _SIZE_AS_SPREAD * np.nanmax(np.abs(finite))
        errors = np.inf if exact else np.nan_to_num(np.abs(got - wanted) / spread, nan=np.inf, posinf=np.inf)
    return np.where(same, 0, errors)
