"""Time a step of SGD against eager torch, on one thread, and print the ratios.

Every side starts from the same weights, and must have eager torch's after 200 steps. Rounds then alternate between
each side and eager torch, and each figure is the median round. Batches rotate through the rows.
"""

from __future__ import annotations

import argparse
import copy
import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import onnxweld
from onnxweld._cli.terminal import print_table
from onnxweld._text import duration
from run import Caller, race

ROWS, FEATURES = 1500, 100
SMALL_BATCH = 32
STEPS = 200
LEARNING_RATE = 0.01
#: Of how far each weight has moved at most, so that a side that trains nothing cannot pass.
TOLERANCE = 2e-3

Array = NDArray[np.float32]
Batches = list[tuple[Array, Array]]

NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mlp": lambda: nn.Sequential(
        nn.Linear(FEATURES, 50), nn.Sigmoid(), nn.Linear(50, 10), nn.Sigmoid(), nn.Linear(10, 1)
    ),
    "linear": lambda: nn.Sequential(nn.Linear(FEATURES, 1)),
}


@dataclass
class Side:
    """One way to train a network."""

    train: Caller
    weights: Callable[[], dict[str, Array]]


def batches_of(size: int) -> Batches:
    """Cut a noisy linear problem into whole batches."""
    random = np.random.default_rng(0)
    x = random.standard_normal((ROWS, FEATURES), dtype=np.float32)
    y = x @ random.normal(0, FEATURES**-0.5, (FEATURES, 1)) + random.normal(1, 0.1, (ROWS, 1))
    return [(x[i : i + size], y[i : i + size].astype(np.float32)) for i in range(0, ROWS - size + 1, size)]


def weights_of(network: nn.Module) -> dict[str, Array]:
    """Give a network's parameters, by name."""
    return {name: weight.detach().numpy() for name, weight in network.named_parameters()}


def in_torch(start: nn.Module, batches: Batches, wrap: Callable[[nn.Module], Any] = lambda network: network) -> Side:
    """Train a copy of a network through `wrap`, under torch's own loss and optimizer."""
    network = copy.deepcopy(start)
    forward, loss = wrap(network), nn.MSELoss()
    optimizer = torch.optim.SGD(network.parameters(), lr=LEARNING_RATE)
    rotation = itertools.cycle([(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches])

    def train(steps: int) -> None:
        for x, y in itertools.islice(rotation, steps):
            optimizer.zero_grad()
            loss(forward(x), y).backward()
            optimizer.step()

    return Side(train, lambda: weights_of(network))


def in_trainer(start: nn.Module, batches: Batches) -> Side:
    """Train a network's export with `Trainer.step`."""
    model, example = io.BytesIO(), torch.from_numpy(batches[0][0])
    torch.onnx.export(start, (example,), model, input_names=["X"], dynamic_axes={"X": {0: "N"}}, dynamo=False)
    trainer = onnxweld.Trainer(model.getvalue(), loss="square", optimizer=onnxweld.SGD(LEARNING_RATE), threads=1)
    rotation = itertools.cycle(batches)

    def train(steps: int) -> None:
        for x, y in itertools.islice(rotation, steps):
            trainer.step(x, y)

    return Side(train, lambda: trainer.weights)


def sides(start: nn.Module, size: int, options: argparse.Namespace) -> Iterator[tuple[str, Side]]:
    """Give each side that is set against eager torch."""
    batches = batches_of(size)
    yield "Trainer.step", in_trainer(start, batches)
    if size == ROWS and not options.no_module:
        from onnxweld.torch import Module

        yield "Module", in_torch(start, batches, lambda network: Module(network, threads=1))
    if not options.no_compile:
        yield "torch.compile", in_torch(start, batches, lambda network: torch.compile(network, dynamic=False))


def check_agreement(name: str, side: Side, eager: Side, start: nn.Module) -> None:
    """Train both, and stop unless their weights have moved alike."""
    side.train(STEPS)
    eager.train(STEPS)
    got, expected = side.weights(), eager.weights()
    for weight, initial in weights_of(start).items():
        tolerance = TOLERANCE * np.abs(expected[weight] - initial).max()
        np.testing.assert_allclose(got[weight], expected[weight], rtol=0, atol=tolerance, err_msg=f"{name}: {weight}")


def main() -> None:
    """Time the networks named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=NETWORKS, help="time one network")
    parser.add_argument("--no-module", action="store_true", help="leave out onnxweld.torch.Module")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rows = []
    for network, size in itertools.product([options.only] if options.only else NETWORKS, (ROWS, SMALL_BATCH)):
        torch.manual_seed(0)
        start = NETWORKS[network]()
        for name, side in sides(start, size, options):
            eager = in_torch(start, batches_of(size))
            check_agreement(name, side, eager, start)
            ours, theirs = race(side.train, eager.train, threads=1)
            rows.append([network, name, f"{size:,}", duration(ours), duration(theirs), f"{theirs / ours:.2f}x"])
    print(f"\n{ROWS:,} rows of {FEATURES} features, SGD, 1 thread, torch {torch.__version__}\n")
    columns = ["network", "side", "batch", "a step", "eager torch", "ratio"]
    print_table(columns, rows, right=columns[2:])


if __name__ == "__main__":
    main()
