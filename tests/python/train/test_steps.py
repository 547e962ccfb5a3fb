"""Each optimizer, schedule and loss takes the same steps as torch's."""

import io

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import SGDRegressor
from torch import nn, optim

import onnxweld as ow
from support import normal, parse

STEPS = 50
TARGET = normal(20, 3, dtype=np.float64, seed=1)
CLASSES = np.arange(20) % 3
CHANCES = np.exp(TARGET) / np.exp(TARGET).sum(1, keepdims=True)

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "dampening": 0.3}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3}),
]


def square(z):
    return F.mse_loss(z, torch.from_numpy(TARGET))


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_optimizers(twins, name, settings):
    net = twins()
    trainer = ow.Trainer(net.model, optimizer=getattr(ow, name)(0.05, **settings))
    expected = net.train(getattr(optim, name)(net.weights.values(), 0.05, **settings), square, STEPS)
    np.testing.assert_allclose([trainer.step(net.x, TARGET) for _ in range(STEPS)], expected, rtol=1e-9)
    net.assert_same_weights(trainer)


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (
            ow.Schedule("cosine", steps=STEPS, final_rate=0.01),
            lambda o: optim.lr_scheduler.CosineAnnealingLR(o, STEPS, 0.01),
        ),
        ("inverse_scaling", lambda o: optim.lr_scheduler.LambdaLR(o, lambda t: (t + 1) ** -0.5)),
    ],
)
def test_schedules(twins, schedule, scheduler):
    net = twins()
    trainer = ow.Trainer(net.model, optimizer=ow.SGD(0.1, schedule=schedule))
    optimizer = optim.SGD(net.weights.values(), 0.1)
    net.train(optimizer, square, STEPS, scheduler(optimizer))
    for _ in range(STEPS):
        trainer.step(net.x, TARGET)
    net.assert_same_weights(trainer)


def test_the_optimal_schedule_is_scikit_learns():
    x, y = normal(30, 2, dtype=np.float64), normal(30, dtype=np.float64)
    absolute = {"loss": "epsilon_insensitive", "epsilon": 0, "penalty": None, "fit_intercept": False}
    theirs = SGDRegressor(**absolute, learning_rate="optimal", alpha=0.1, shuffle=False, max_iter=1, tol=None).fit(x, y)
    model = parse("g (double[N,2] X) => (double[N,1] Y) <double[2,1] W = {0, 0}> { Y = MatMul(X, W) }")
    trainer = ow.Trainer(model, loss="absolute", optimizer=ow.SGD(schedule=ow.Schedule("optimal", alpha=0.1)))
    trainer.fit(x, y, epochs=1, batch_size=1, shuffle=False)
    np.testing.assert_allclose(trainer.weights["W"][:, 0], theirs.coef_, rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("loss", "last", "target", "oracle"),
    [
        ("square", "Identity", TARGET, F.mse_loss),
        ("absolute", "Identity", TARGET, F.l1_loss),
        ("elastic", "Identity", TARGET, lambda z, y, **how: (F.l1_loss(z, y, **how) + F.mse_loss(z, y, **how)) / 2),
        ("log", "Identity", CHANCES, F.binary_cross_entropy_with_logits),
        ("log", "Sigmoid", CHANCES, F.binary_cross_entropy_with_logits),
        ("cross_entropy", "Identity", CLASSES, F.cross_entropy),
        ("cross_entropy", "Softmax", CLASSES, F.cross_entropy),
        ("cross_entropy", "LogSoftmax", CHANCES, F.cross_entropy),
    ],
)
def test_losses(twins, loss, last, target, oracle, weighted):
    net = twins(last=f"Y = {last}(z)")
    weights = np.arange(20.0) if weighted else None

    def loss_of(z):
        each = oracle(z, torch.from_numpy(target), reduction="none").reshape(20, -1).mean(1)
        return each @ torch.from_numpy(weights / weights.sum()) if weighted else each.mean()

    trainer = ow.Trainer(net.model, loss=loss, optimizer=ow.SGD(0.1))
    expected = net.train(optim.SGD(net.weights.values(), 0.1), loss_of, 5)
    assert trainer.evaluate(net.x, target, weights) == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose([trainer.step(net.x, target, weights) for _ in range(5)], expected, rtol=1e-9)
    net.assert_same_weights(trainer)


def test_penalties_join_the_loss_of_a_step_but_not_of_an_evaluation(twins):
    net = twins()
    trainer = ow.Trainer(net.model, optimizer=ow.SGD(0.1), penalty=ow.Penalty(l1=0.01, l2=0.02))
    assert trainer.evaluate(net.x, TARGET) == pytest.approx(square(net.logits()).item())

    def loss_of(z):
        return square(z) + sum(0.01 * w.abs().sum() + 0.02 * (w * w).sum() for w in net.weights.values())

    expected = net.train(optim.SGD(net.weights.values(), 0.1), loss_of, 5)
    np.testing.assert_allclose([trainer.step(net.x, TARGET) for _ in range(5)], expected, rtol=1e-9)
    net.assert_same_weights(trainer)


def test_a_model_may_compute_its_own_loss():
    model = parse("""g (double[N] X, double[N] T) => (double[N] Y, double[N] L) <double[1] w = {0}> {
        Y = Mul(X, w)  d = Sub(Y, T)  L = Mul(d, d) }""")
    trainer = ow.Trainer(model, loss_output="L", wrt="w", optimizer=ow.SGD(0.1))
    assert trainer.step(np.array([1.0, 2.0]), np.array([3.0, 6.0])) == 22.5
    assert trainer.weights["w"] == pytest.approx(1.5)
    assert trainer.step({"X": np.ones(1), "T": np.ones(1)}) == pytest.approx(0.25)


@pytest.mark.parametrize("classes_last", [False, True])
def test_the_targets_shape_tells_where_the_classes_are(classes_last):
    model = parse("g (double[N,3,5] X) => (double[N,3,5] Y) <double[5] w = {1, 2, 3, 4, 5}> { Y = Mul(X, w) }")
    x, y = normal(2, 3, 5, dtype=np.float64), np.arange(6 if classes_last else 10).reshape(2, -1) % 3
    logits = torch.from_numpy(x * [1, 2, 3, 4, 5])
    expected = F.cross_entropy(logits.transpose(1, 2) if classes_last else logits, torch.from_numpy(y))
    assert ow.Trainer(model, loss="cross_entropy").step(x, y) == pytest.approx(expected.item())


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.mlp, self.norm = nn.Linear(8, 24, bias=False), nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        x = self.norm(x + torch.softmax(q @ k.transpose(1, 2) / 3, -1) @ v)
        return x + F.gelu(self.mlp(x), approximate="tanh")


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "settings"), [OPTIMIZERS[i] for i in (1, 2, 4, 6)])
@pytest.mark.parametrize(("make", "shape"), [(small_cnn, (6, 2, 8, 8)), (Transformer, (6, 5, 8))])
def test_a_whole_state_dict_follows_torchs(make, shape, name, settings):
    torch.manual_seed(0)
    net, x, file = make(), torch.randn(shape), io.BytesIO()
    with torch.no_grad():
        for tensor in net.parameters():
            tensor += torch.randn_like(tensor) / 10  # The exporter merges tensors that are equal.
        y = torch.randn_like(net(x))
    start = {key: value.clone() for key, value in net.state_dict().items()}
    how = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False, "dynamo": False}
    torch.onnx.export(net, (x,), file, input_names=["X"], dynamic_axes={"X": [0]}, opset_version=17, **how)
    net.load_state_dict(start)
    trainer = ow.Trainer(with_initializers(file.getvalue(), start), optimizer=getattr(ow, name)(0.003, **settings))
    optimizer = getattr(optim, name)(net.parameters(), 0.003, **settings)
    for _ in range(STEPS):
        trainer.step(x, y)
        optimizer.zero_grad()
        F.mse_loss(net(x), y).backward()
        optimizer.step()
    expected = {key: value.numpy() for key, value in net.state_dict().items() if value.is_floating_point()}
    if variance := next((key for key in expected if key.endswith("running_var")), None):
        # ONNX keeps the biased variance, and torch the unbiased one.
        count, first = 6 * 6 * 6, start[variance].numpy() * 0.9**STEPS
        expected[variance] = first + (expected[variance] - first) * (count - 1) / count
    assert trainer.weights.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(trainer.weights[key], value, rtol=1e-4, atol=2e-5, err_msg=key)


def with_initializers(model, state):
    """Exporting runs the network once, which moves its running statistics."""
    model = onnx.load_from_string(model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(state[tensor.name].numpy(), tensor.name))
    return model
