"""Measure how the cost of a graph grows with its length or width.

Each line has the process's CPU seconds for one kind of graph at one size, on a thread with a stack of 512 KB. Where the
cost is linear, four times the nodes take about four times as long.
"""

from __future__ import annotations

import argparse
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import onnxweld as ow

STACK_BYTES = 512 << 10
X = np.array([[1, 2, 3, 4], [8, 7, 6, 5]], np.float32)
ROTATION = np.roll(np.eye(4, dtype=np.float32), 1, axis=1)

Array = NDArray[Any]


class Draft:
    """A graph that is being written, with its feeds and the results that it must give."""

    def __init__(self) -> None:
        self.graph = helper.make_graph([], "long", [], [])
        self.feeds: dict[str, Array] = {}
        self.expected: list[Array] = []

    def input(self, value: Array) -> str:
        """Add an input whose first axis has a name of its own."""
        name = f"x{len(self.feeds)}"
        self.feeds[name] = value
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [f"{name}_rows", 4]))
        return name

    def constant(self, value: Any) -> str:
        """Add an initializer."""
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one result."""
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def output(self, name: str, expected: Array) -> None:
        """Make a value an output."""
        self.graph.output.append(helper.make_empty_tensor_value_info(name))
        self.expected.append(expected)

    def to_bytes(self) -> bytes:
        """Give the model."""
        model = helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
        return bytes(model.SerializeToString())


def element_wise(g: Draft, nodes: int) -> None:
    """Write a chain that could all be one loop."""
    value = x = g.input(X)
    for _ in range(nodes):
        value = g.node("Add", value, x)
    g.output(value, X * (nodes + 1))


def reverse_order(g: Draft, nodes: int) -> None:
    """Store the same chain from its last node to its first."""
    element_wise(g, nodes)
    g.graph.node.reverse()


def constants(g: Draft, nodes: int) -> None:
    """Give each node an initializer of its own."""
    value = g.input(X)
    for i in range(nodes):
        value = g.node("Max", value, g.constant(np.array([i, -i, i, -i], np.float32)))
    g.output(value, np.maximum(X, np.array([nodes - 1, 0, nodes - 1, 0], np.float32)))


def products(g: Draft, nodes: int) -> None:
    """Write a chain of many steps."""
    value, expected, weights = g.input(X), X.astype(np.float64), g.constant(8 * ROTATION)
    for _ in range(nodes // 2):
        value = g.node("Softmax", g.node("MatMul", value, weights))
        powers = np.exp(expected @ (8 * ROTATION))
        expected = powers / powers.sum(1, keepdims=True)
    g.output(value, expected.astype(np.float32))


def views(g: Draft, nodes: int) -> None:
    """Write a chain that needs no step, and read it all along."""
    total = value = g.input(X)
    shape, backwards = g.constant([4, -1]), [g.constant([bound]) for bound in (-1, -99, 1, -1)]
    expected_total = expected = X
    for _ in range(nodes // 5):
        value = g.node("Transpose", g.node("Reshape", g.node("Transpose", g.node("Slice", value, *backwards)), shape))
        total = g.node("Add", total, value)
        expected = expected[:, ::-1]
        expected_total = expected_total + expected
    g.output(total, expected_total)


def sizes(g: Draft, nodes: int) -> None:
    """Make each size an expression over the one before."""
    value = g.input(X)
    one, zero, four = g.constant([1]), g.constant([0]), g.constant([4])
    expected = X
    for _ in range(nodes // 7):
        rows = g.node("Shape", value, end=1)
        longer = g.node("Concat", value, g.node("Slice", value, zero, one), axis=0)
        value = g.node("Slice", longer, one, g.node("Add", rows, one))
        value = g.node("Reshape", value, g.node("Concat", rows, four, axis=0))
        expected = np.roll(expected, -1, axis=0)
    g.output(value, expected)


def folding(g: Draft, nodes: int) -> None:
    """Write a chain that is all worked out at load."""
    value = step = g.constant(X)
    for _ in range(nodes):
        value = g.node("Add", value, step)
    g.output(g.node("Add", g.input(X), value), X * (nodes + 2))


def stages(g: Draft, nodes: int) -> None:
    """Make every fifth size depend on the data."""
    value = x = g.input(X)
    first, axes = g.constant([0]), g.constant([1])
    for _ in range(nodes // 5):
        rows = g.node("NonZero", g.node("ReduceSum", value, axes, keepdims=0))
        value = g.node("Add", g.node("Gather", value, g.node("Squeeze", rows, first)), x)
    g.output(value, X * (nodes // 5 + 1))


def inputs(g: Draft, count: int) -> None:
    """Give one node many inputs."""
    g.output(g.node("Concat", *(g.input(X + i) for i in range(count)), axis=0), np.vstack(list(g.feeds.values())))


def outputs(g: Draft, count: int) -> None:
    """Make every value of a chain an output."""
    value = x = g.input(X)
    for i in range(count):
        value = g.node("Add", value, x)
        g.output(value, X * (i + 2))


def initializers(g: Draft, count: int) -> None:
    """Give one node many initializers."""
    g.output(
        g.node("Sum", g.input(X), *(g.constant(np.array([i % 2] * 4, np.float32)) for i in range(count))),
        X + count // 2,
    )


CHAINS = (element_wise, reverse_order, constants, products, views, sizes, folding, stages)
KINDS = {write.__name__: write for write in (*CHAINS, inputs, outputs, initializers)}


def draft_of(kind: str, size: int) -> Draft:
    """Write a graph of one of the kinds."""
    draft = Draft()
    KINDS[kind](draft, size)
    return draft


def on_small_stack(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on a thread with a small stack."""
    usual = threading.stack_size(STACK_BYTES)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work, *arguments).result()
    finally:
        threading.stack_size(usual)


def phases(model: bytes, draft: Draft, task: str) -> Iterator[str]:
    """Do one thing after another, and name each when it is done."""
    if task == "tools":
        ow.to_text(model)
        yield "to_text"
        ow.to_dot(model)
        yield "to_dot"
        ow.grad(model)
        yield "grad"
        ow.extract(model, [output.name for output in draft.graph.output])
        yield "extract"
        ow.profile(model, draft.feeds, repeat=1, number=1, threads=1)
        yield "profile"
        return
    session = ow.InferenceSession(model, threads=1, optimize=task == "optimized")
    yield "load"
    session.run(None, draft.feeds)
    yield "first call"
    session.run(None, draft.feeds)
    yield "next call"
    del session
    yield "free"


def measure(draft: Draft, task: str) -> str:
    """Give the seconds of each phase."""
    model, cells = draft.to_bytes(), []
    start = time.process_time()
    for phase in phases(model, draft, task):
        cells.append(f"{phase} {time.process_time() - start:6.3f}")
        start = time.process_time()
    return "   ".join(cells)


def main(arguments: Sequence[str] | None = None) -> None:
    """Print a line for each kind, task and size."""
    tasks = ("optimized", "as-written", "tools")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--sizes", nargs="+", type=int, default=[25_000, 100_000])
    options = parser.parse_args(arguments)
    for kind in options.kinds:
        drafts = {size: draft_of(kind, size) for size in options.sizes}
        for task in options.tasks:
            for size, draft in drafts.items():
                print(f"{kind:14}{task:11}{size:8,}   {on_small_stack(measure, draft, task)}", flush=True)


if __name__ == "__main__":
    main()
