"""Time a traced loss against numpy on one thread, with numba, `jax.jit` and onnxruntime beside it, and plot them.

All five are checked to agree, and then race as in run.py. Tracing and compiling are not timed. onnxruntime runs the
traced function's export. numba has a loop of its own, as its users would write.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from matplotlib.figure import Figure

import onnxweld
from compilers import calling, configure_jax
from onnxweld._cli.terminal import print_table
from onnxweld._text import duration
from run import Caller, check_agreement, open_peer, race, running

SIZES = [10**power for power in range(6)]


def loss(x: Any, y: Any) -> Any:
    """Give an absolute error in the first column, plus a square one in the second."""
    return abs(x[:, 0] - y[:, 0]).sum() + ((x[:, 1] - y[:, 1]) ** 2).sum()


def loss_as_a_loop(x: Any, y: Any) -> Any:
    """Give the same, for numba."""
    total = np.float32(0)
    for row in range(len(x)):
        second = x[row, 1] - y[row, 1]
        total += abs(x[row, 0] - y[row, 0]) + second * second
    return total


def time_all() -> dict[str, list[float]]:
    """Give each side's seconds a call, at each size."""
    ours, of_jax = onnxweld.jit(loss, threads=1), jax.jit(loss)
    of_numba: Callable[..., Any] = numba.njit(fastmath={"reassoc"})(loss_as_a_loop)
    times: dict[str, list[float]] = {}
    for size in SIZES:
        x, y = np.random.default_rng(size).standard_normal((2, size, 2), dtype=np.float32)
        exported = ours.to_onnx(x, y)
        assert exported is not None
        peer, on_device = open_peer(exported.SerializeToString(), 1), jax.device_put((x, y))
        for result in (ours(x, y), of_numba(x, y), of_jax(*on_device), peer.run(None, {"x": x, "y": y})[0]):
            check_agreement([np.asarray(result, np.float32)], [np.asarray(loss(x, y))])
        callers: dict[str, Caller] = {
            "onnxweld": calling(ours, (x, y)),
            "numpy": calling(loss, (x, y)),
            "numba": calling(of_numba, (x, y)),
            "jax.jit": calling(lambda *arrays: of_jax(*arrays).block_until_ready(), on_device),
            "onnxruntime": running(peer, [{"x": x, "y": y}]),
        }
        for name, seconds in zip(callers, race(*callers.values(), threads=1), strict=True):
            times.setdefault(name, []).append(seconds)
    return times


def plot(times: dict[str, list[float]], path: Path) -> None:
    """Draw time against size, on logarithmic axes."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, seconds in times.items():
        axes.loglog(
            SIZES, np.array(seconds) * 1e6, marker="o", label=name, linewidth=2.5 if name == "onnxweld" else 1.2
        )
    axes.set(xlabel="rows", ylabel="µs a call", title="A loss over two float32 columns, on one thread")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print the table, and write the plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("build/traced.png"))
    path = parser.parse_args().plot
    configure_jax()
    times = time_all()
    columns = ["rows", *times, "numpy / ours"]
    rows = [
        [f"{size:,}", *map(duration, seconds), f"{seconds[1] / seconds[0]:.2f}x"]
        for size, *seconds in zip(SIZES, *times.values(), strict=True)
    ]
    print_table(columns, rows, right=columns)
    plot(times, path)
    print(f"\nThe plot is in {path}")


if __name__ == "__main__":
    main()
