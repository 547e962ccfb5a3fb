"""scikit-learn's trees learn which way a missing value goes at each split. skl2onnx sends them all right."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any

import numpy as np
import onnx

from onnxweld._protos import nested_nodes

#: Thresholds have been rounded to float32.
_THRESHOLD_TOLERANCE = 1e-6


def route_missing_values(model: onnx.ModelProto, trees: list[Any]) -> None:
    """Find each of scikit-learn's trees in the model, by its splits, and copy its directions there."""
    by_layout: dict[bytes, list[Any]] = defaultdict(list)
    for tree in trees:
        by_layout[_layout(tree.feature, tree.children_left)].append(tree)
    for node in nested_nodes(model.graph.node):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if "nodes_hitrates" in attributes:  # skl2onnx's trees have these, and ours do not.
            _route(attributes, by_layout)


def _layout(features: Any, left_children: Any) -> bytes:
    return np.maximum(np.array([features, left_children], np.int64), 0).tobytes()


def _route(attributes: dict[str, onnx.AttributeProto], by_layout: dict[bytes, list[Any]]) -> None:
    owners, features, left = (
        np.array(attributes[f"nodes_{name}"].ints) for name in ("treeids", "featureids", "truenodeids")
    )
    thresholds = np.array(attributes["nodes_values"].floats)
    goes_left = np.zeros(len(owners), int)
    for start, end in itertools.pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1), len(owners)]):
        candidates, splits = by_layout[_layout(features[start:end], left[start:end])], left[start:end] > 0
        for i, tree in enumerate(candidates):
            if np.allclose(thresholds[start:end][splits], tree.threshold[splits], _THRESHOLD_TOLERANCE):
                goes_left[start:end] = splits & tree.missing_go_to_left.astype(bool)
                # Trees with the same splits may differ in this alone, and are written in order.
                candidates.append(candidates.pop(i))
                break
    attributes["nodes_missing_value_tracks_true"].ints[:] = goes_left.tolist()
