"""What scikit-learn gives for each output of a converted graph, and how a graph's outputs are read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor

from onnxweld.bench._agreement import arrays_in, as_estimators_give

Options = Mapping[str, Any]


def main_method(estimator: Any, options: Options) -> Callable[[Any], Any]:
    """Give the one method that does most of what the graph does. It is what is timed."""
    if spread := {name: True for name in ("return_std", "return_cov") if options.get(name)}:
        return functools.partial(estimator.predict, **spread)
    if hasattr(estimator, "cluster_centers_") or hasattr(estimator, "get_support"):
        names = ["transform"]
    elif is_regressor(estimator) or type(estimator).__name__ == "CastRegressor":
        names = ["predict"]
    elif options.get("raw_scores"):
        names = ["decision_function"]
    else:
        names = ["predict_proba", "decision_function", "predict", "transform", "kneighbors"]
    method: Callable[[Any], Any] = next(getattr(estimator, name) for name in names if hasattr(estimator, name))
    return method


def expected_outputs(estimator: Any, options: Options, rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Give an array for each output that skl2onnx's graph should have, in its order."""
    method = main_method(estimator, options)
    result = method(rows.copy())
    name = getattr(method, "__name__", "predict")
    if name == "kneighbors":
        return arrays_in(result[::-1])
    if name == "predict" or not hasattr(estimator, "predict") or hasattr(estimator, "get_support"):
        outputs = arrays_in(result)
    else:
        outputs = arrays_in([estimator.predict(rows), np.array(result)])
    if options.get("nocl"):
        outputs[0] = np.searchsorted(estimator.classes_, outputs[0])
    if options.get("zipmap") == "columns":
        outputs[1:] = list(outputs[1].T)
    if options.get("output_class_labels"):
        outputs.append(estimator.classes_)
    if options.get("score_samples"):
        outputs.append(estimator.score_samples(rows))
    if options.get("decision_leaf"):
        outputs.append(estimator.apply(rows))
    if options.get("decision_path"):
        outputs.append(np.transpose([_paths(tree, rows) for tree in getattr(estimator, "estimators_", [estimator])]))
    if options.get("nan"):
        outputs[0] = np.where(outputs[0] == 0, np.nan, outputs[0])
    return outputs


def _paths(tree: Any, rows: NDArray[Any]) -> list[str]:
    """Spell each row's path as skl2onnx does: a digit for each node, which is 1 if the row passes it."""
    return ["".join(map(str, passed)) for passed in tree.decision_path(rows).toarray()]


def as_expected(results: Sequence[Any], expected: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Give an array for each of a graph's outputs, in scikit-learn's layout if only that differs."""
    given = [np.array(each) if _is_sequence_of_arrays(each) else arrays_in(each)[0] for each in results]
    return [*map(_laid_out, given, expected), *given[len(expected) :]]


def _is_sequence_of_arrays(result: Any) -> bool:
    return isinstance(result, list) and all(isinstance(each, np.ndarray) for each in result)


def _laid_out(given: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """skl2onnx adds axes of one element, and flattens several targets into one column."""
    if given.size == expected.size and (given.squeeze().shape in (expected.squeeze().shape, (given.size,))):
        return given.reshape(expected.shape)
    return as_estimators_give(given, expected)
