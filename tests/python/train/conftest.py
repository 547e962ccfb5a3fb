import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from support import normal, parse


class Twins:
    """One float64 network, as an ONNX model and as torch tensors."""

    def __init__(self, outputs=3, last="Y = Identity(z)"):
        shapes = {"W1": (4, 5), "B1": (5,), "W2": (5, outputs), "B2": (outputs,)}
        start = {name: normal(*shape, dtype=np.float64, seed=len(name)) / 2 for name, shape in shapes.items()}
        body = f"a = Gemm(X, W1, B1) h = Tanh(a) z = Gemm(h, W2, B2) {last}"
        self.model = parse(f"net (double[N,4] X) => (double[N,{outputs}] Y) {{ {body} }}")
        self.model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in start.items())
        self.weights = {name: torch.tensor(array, requires_grad=True) for name, array in start.items()}
        self.x = normal(20, 4, dtype=np.float64)
        onnx.checker.check_model(self.model)

    def logits(self):
        w = self.weights
        return torch.tanh(torch.from_numpy(self.x) @ w["W1"] + w["B1"]) @ w["W2"] + w["B2"]

    def train(self, optimizer, loss_of, steps, scheduler=None):
        losses = []
        for _ in range(steps):
            optimizer.zero_grad()
            losses.append(loss_of(self.logits()))
            losses[-1].backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
        return [loss.item() for loss in losses]

    def assert_same_weights(self, trainer):
        assert list(trainer.weights) == list(self.weights)
        for name, weight in self.weights.items():
            np.testing.assert_allclose(trainer.weights[name], weight.detach().numpy(), rtol=1e-9, atol=1e-11)


@pytest.fixture
def twins():
    return Twins
