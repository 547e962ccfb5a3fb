"""Boosted trees, in a form that each library's model is read into, and how that is written as ONNX."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from onnxweld._convert.graph import ML, TEXT, Graph, Table, Value

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6

#: From the sums of the leaves to what the library predicts.
Link = Callable[[Graph, Value], Value]


@dataclass
class Tree:
    """Splits, of which the first is the root. A row goes left if its feature is at most the threshold.

    A child is the index of a split, or `~i` for leaf `i`.
    """

    features: NDArray[Any]
    thresholds: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    missing_goes_left: NDArray[Any]
    leaves: NDArray[Any]
    target: int
    #: The categories that go left, for each split that has those instead of a threshold.
    members: dict[int, list[int]] = field(default_factory=dict)

    @classmethod
    def of_one_leaf(cls, value: float, target: int) -> Tree:
        """Make a tree that adds a constant. ONNX needs a split even so."""
        zero, leaf = np.zeros(1, int), np.array([~0])
        return cls(zero, np.zeros(1), leaf, leaf, zero, np.array([value]), target)

    @classmethod
    def of_nodes(cls, nodes: Tree, is_leaf: NDArray[Any]) -> Tree:
        """Sort out a tree whose arrays all have an entry for every node, leaf or split, and are indexed alike."""
        if is_leaf[0]:
            return cls.of_one_leaf(nodes.leaves[0], nodes.target)
        # Pruning leaves nodes that nothing leads to, so they are found from the root.
        splits, leaves = [0], list[int]()
        for split in splits:
            for child in (int(nodes.left[split]), int(nodes.right[split])):
                (leaves if is_leaf[child] else splits).append(child)
        index = np.zeros(len(is_leaf), int)
        index[splits], index[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))
        return cls(
            nodes.features[splits],
            nodes.thresholds[splits],
            index[nodes.left[splits]],
            index[nodes.right[splits]],
            nodes.missing_goes_left[splits],
            nodes.leaves[leaves],
            nodes.target,
            {i: nodes.members[split] for i, split in enumerate(splits) if split in nodes.members},
        )


def bits_set_in(words: NDArray[Any]) -> list[int]:
    """List the members of a set that is kept in words of 32 bits."""
    return list(map(int, np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))))


def identity(_: Graph, scores: Value) -> Value:
    """Leave the sums as they are."""
    return scores


def operator(op_type: str) -> Link:
    """Make a link of one node."""
    return lambda graph, scores: graph.apply(op_type, scores)


def with_codes(graph: Graph, table: Table, categories: Mapping[int, Sequence[Any]]) -> Table:
    """Replace each categorical column by the positions of its values among its categories, with NaN for the rest."""
    if not categories:
        return table
    return [
        graph.translate(column, categories[i], [*range(len(categories[i])), np.nan]) if i in categories else column
        for i, column in enumerate(graph.columns(table))
    ]


def feature_mask(x: Value, features: set[int]) -> list[bool]:
    """Mark some columns of `x`."""
    return [feature in features for feature in range(x.width)]


def categorical_features(trees: list[Tree]) -> set[int]:
    """Give the features that some split takes as categories."""
    return {int(tree.features[split]) for tree in trees for split in tree.members}


def sum_of_trees(graph: Graph, x: Value, trees: list[Tree], start: NDArray[Any]) -> Value:
    """Add up the leaves that each row reaches, for each target, beginning at `start`."""
    trees = trees or [Tree.of_one_leaf(0, 0)]
    write = _write_old_operator if graph.needs_old_trees else _write_tree_ensemble
    scores = write(graph, x, trees, len(start))
    return graph.apply("Add", scores, start) if start.any() else scores


def classify(graph: Graph, probabilities: Value, classes: NDArray[Any]) -> list[Value]:
    """Give the label, and a probability for each class. A lone probability is that of the second class."""
    if probabilities.width == 1:
        first = graph.node("Sub", graph.constant(1, probabilities.dtype), probabilities)
        probabilities = graph.concat([Value(first, probabilities.dtype, (1,)), probabilities])
    labels = np.array(classes.tolist())
    dtype = TEXT if labels.dtype.kind == "U" else np.dtype(np.int64)
    winner = graph.node("ArgMax", probabilities, axis=1, keepdims=0)
    return [Value(graph.node("Gather", graph.constant(labels, dtype), winner), dtype, ()), probabilities]


def _rounded_down(thresholds: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Give thresholds that part the numbers of `dtype` just as these do. The nearest might not."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
        return np.where(nearest > thresholds, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


def _write_tree_ensemble(graph: Graph, x: Value, trees: list[Tree], targets: int) -> Value:
    roots = np.cumsum([0] + [len(tree.features) for tree in trees[:-1]])
    first_leaves = np.cumsum([0] + [len(tree.leaves) for tree in trees[:-1]])

    def joined(part: Callable[[Tree], Any], dtype: Any = np.int64) -> NDArray[Any]:
        return np.concatenate([np.asarray(part(tree), dtype) for tree in trees])

    def positions(children: NDArray[Any]) -> list[int]:
        owner = np.repeat(np.arange(len(trees)), [len(tree.features) for tree in trees])
        return list(map(int, np.where(children < 0, ~children + first_leaves[owner], children + roots[owner])))

    left, right = joined(lambda tree: tree.left), joined(lambda tree: tree.right)
    modes = joined(lambda tree: [_BRANCH_MEMBER if i in tree.members else _BRANCH_LEQ for i in range(len(tree.left))])
    members = [member for tree in trees for _, group in sorted(tree.members.items()) for member in (*group, np.nan)]
    name = graph.node(
        "TreeEnsemble",
        x,
        domain=ML,
        n_targets=targets,
        tree_roots=roots.tolist(),
        nodes_modes=numpy_helper.from_array(modes.astype(np.uint8)),
        nodes_featureids=joined(lambda tree: tree.features).tolist(),
        nodes_splits=numpy_helper.from_array(_rounded_down(joined(lambda tree: tree.thresholds, float), x.dtype)),
        nodes_missing_value_tracks_true=joined(lambda tree: tree.missing_goes_left).tolist(),
        nodes_truenodeids=positions(left),
        nodes_trueleafs=(left < 0).astype(int).tolist(),
        nodes_falsenodeids=positions(right),
        nodes_falseleafs=(right < 0).astype(int).tolist(),
        membership_values=numpy_helper.from_array(np.array(members, x.dtype)) if members else None,
        leaf_targetids=joined(lambda tree: [tree.target] * len(tree.leaves)).tolist(),
        leaf_weights=numpy_helper.from_array(joined(lambda tree: tree.leaves, x.dtype)),
    )
    return Value(name, x.dtype, (targets,))


def _write_old_operator(graph: Graph, x: Value, trees: list[Tree], targets: int) -> Value:
    """TreeEnsembleRegressor has no sets, so a categorical split is a chain of tests for one category each."""
    nodes: list[tuple[int, int, str, int, float, int, int, int]] = []
    weights: list[tuple[int, int, int, float]] = []
    for number, tree in enumerate(trees):
        thresholds = _rounded_down(tree.thresholds, np.dtype(np.float32))
        tests = [tree.members.get(i, [threshold]) for i, threshold in enumerate(thresholds.tolist())]
        starts = np.cumsum([0, *map(len, tests)]).tolist()
        for i, values in enumerate(tests):
            left, right = (int(starts[c] if c >= 0 else starts[-1] + ~c) for c in (tree.left[i], tree.right[i]))
            mode = "BRANCH_EQ" if i in tree.members else "BRANCH_LEQ"
            feature, missing = int(tree.features[i]), int(tree.missing_goes_left[i])
            for node, value in enumerate(values, starts[i]):
                otherwise = node + 1 if node + 1 < starts[i + 1] else right
                nodes.append((number, node, mode, feature, float(value), left, otherwise, missing))
        for node, weight in enumerate(tree.leaves.tolist(), starts[-1]):
            nodes.append((number, node, "LEAF", 0, 0.0, 0, 0, 0))
            weights.append((number, node, tree.target, float(weight)))
    node_fields = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    attributes: dict[str, Any] = {}
    for prefix, fields, rows in (("nodes", node_fields, nodes), ("target", "treeids nodeids ids weights", weights)):
        columns = zip(fields.split(), zip(*rows, strict=True), strict=True)
        attributes |= {f"{prefix}_{name}": column for name, column in columns}
    name = graph.node("TreeEnsembleRegressor", graph.cast(x, np.float32), domain=ML, n_targets=targets, **attributes)
    return Value(name, np.dtype(np.float32), (targets,))
