"""A target meets the right logits, on the right axis, or is refused in the user's own terms."""

import re

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional

import onnxweld as ow
from support import ints, normal, parse

X = normal(8, 4)


def network(columns, last):
    """A model that ends in `last`, and the logits that it starts from."""
    model = parse(f"g (float[N,4] X) => (float[] Y) {{ z = MatMul(X, W) {last} }}")
    constants = {"W": normal(4, columns), "one": ints(1), "cube": ints(-1, 3, 2), "least": np.float32(0.1)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model, torch.from_numpy(X @ constants["W"])


@pytest.mark.parametrize(
    ("columns", "last"), [(1, "Y = Squeeze(p, one)"), (2, "q = Gather <axis = 1> (p, one)  Y = Flatten(q)")]
)
def test_a_sigmoid_is_found_behind_views(columns, last):
    model, logits = network(columns, f"p = Sigmoid(z) {last}")
    y = np.float32(X[:, 0] > 0)
    expected = functional.binary_cross_entropy_with_logits(logits[:, -1], torch.from_numpy(y))
    assert ow.Trainer(model, loss="log").step(X, y) == pytest.approx(expected.item(), rel=1e-5)


def test_a_softmax_is_found_behind_views():
    model, logits = network(3, "p = Softmax(z)  Y = Flatten(p)")
    y = np.arange(8) % 3
    expected = functional.cross_entropy(logits, torch.from_numpy(y))
    assert ow.Trainer(model, loss="cross_entropy").step(X, y) == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    "last", ["p = Softmax(z)  Y = Gather <axis = 1> (p, one)", "p = Sigmoid(z)  Y = Clip(p, least)"]
)
def test_part_of_an_activation_is_not_taken_for_logits(last):
    with pytest.raises(ow.UnsupportedError, match=r"'Y' is not all of the result of .* name those as the output"):
        ow.Trainer(network(2, last)[0], loss="log")


@pytest.mark.parametrize("axis", [1, 2])
def test_the_classes_are_where_a_target_of_probabilities_sums_to_one(axis):
    model, logits = network(6, "Y = Reshape(z, cube)")
    chances = torch.from_numpy(normal(8, 3, 2)).softmax(axis)
    expected = functional.cross_entropy(logits.reshape(8, 3, 2).movedim(axis, 1), chances.movedim(axis, 1))
    got = ow.Trainer(model, loss="cross_entropy").step(X, chances.numpy())
    assert got == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "y", "weights", "message"),
    [
        ("square", np.ones((8, 2)), None, "the target must have shape [8,3], not [8,2]"),
        ("square", np.ones(8), None, "the target must have shape [8,3], not [8]"),
        ("square", np.ones((8, 3, 2)), None, "the target must have shape [8,3], not [8,3,2]"),
        ("square", np.ones((8, 3)), np.ones(7), "sample_weight must have shape [8], not [7]"),
        ("cross_entropy", np.zeros(7, int), None, "the target must have shape [8], not [7]"),
        ("cross_entropy", np.full(8, 3), None, "the target 3 is not the index of a class: those are 0 to 2"),
        ("cross_entropy", np.full(8, -1), None, "the target -1 is not the index of a class: those are 0 to 2"),
        ("cross_entropy", np.full((8, 3), 2.0), None, "the target 2 is not a probability"),
        ("log", np.full((8, 3), -1), None, "the target -1 is not a probability"),
    ],
)
def test_a_wrong_target_is_named_and_changes_nothing(loss, y, weights, message):
    trainer = ow.Trainer(network(3, "Y = Identity(z)")[0], loss=loss)
    with pytest.raises(ow.InputError, match=f"^{re.escape(message)}"):
        trainer.step(X, y, weights)
    np.testing.assert_array_equal(trainer.weights["W"], normal(4, 3))
