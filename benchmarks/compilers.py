"""Time the `kernels` workloads on one thread: onnxweld against numba and `jax.jit`.

Both peers are checked to agree with onnxweld, and then the three race as in run.py. Each call allocates its outputs.
Compiling is not timed. JAX's inputs are on its device already, and its results are waited for but not copied back.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numba
import numpy as np

import jax_kernels
import numba_kernels
import onnxweld
import workloads
from onnxweld._cli.terminal import print_table
from onnxweld._text import duration
from run import Caller, check_agreement, race, running

#: One thread cannot use more than a second of CPU time a second. The rest allows for the clocks.
MOST_CPUS = 1.05
WATCH_SECONDS = 0.1


@dataclass
class Result:
    """Seconds a call, for one case."""

    name: str
    size: int
    ours: float
    of_numba: float
    of_jax: float

    @property
    def ratio(self) -> float:
        """Our time over the faster peer's."""
        return self.ours / min(self.of_numba, self.of_jax)


def configure_jax() -> None:
    """Make JAX compute on one CPU, with the models' own dtypes. Call it before JAX's first computation."""
    # XLA sizes its thread pools by the CPUs allowed. Its own settings still leave it two threads for a large copy.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", True)


def expect_one_thread(name: str, caller: Caller) -> None:
    """Stop if the calls keep more than one CPU busy."""
    start, cpu_start = time.perf_counter(), time.process_time()
    while time.perf_counter() - start < WATCH_SECONDS:
        caller(1)
    cpus = (time.process_time() - cpu_start) / (time.perf_counter() - start)
    if cpus > MOST_CPUS:
        sys.exit(f"{name} kept {cpus:.2f} CPUs busy, and should use one")


def calling(kernel: Callable[..., Any], arguments: Sequence[Any]) -> Caller:
    """Call a function."""

    def call(times: int) -> None:
        for _ in range(times):
            kernel(*arguments)

    return call


def calling_jax(kernel: jax_kernels.Kernel, arguments: Sequence[Any]) -> Caller:
    """Call a JAX function, and wait for its results. They become ready together."""

    def call(times: int) -> None:
        for _ in range(times):
            kernel(*arguments)[0].block_until_ready()

    return call


def compare(workload: workloads.Workload) -> Iterator[Result]:
    """Time the three at each of a workload's sizes."""
    session = onnxweld.InferenceSession(workload.model, threads=1)
    of_numba, of_jax = numba_kernels.KERNELS[workload.name], jax_kernels.KERNELS[workload.name]
    for size in workload.sizes:
        feeds = workload.feeds(size)
        arrays = tuple(feeds.values())
        on_device = jax.block_until_ready(jax.device_put(arrays))
        check_agreement(session.run(None, feeds), of_numba(*arrays))
        check_agreement(session.run(None, feeds), [np.asarray(result) for result in of_jax(*on_device)])
        callers = running(session, [feeds]), calling(of_numba, arrays), calling_jax(of_jax, on_device)
        expect_one_thread(f"jax.jit of {workload.name} at {size:,} rows", callers[-1])
        yield Result(workload.name, size, *race(*callers, threads=1))


def main() -> None:
    """Time the workloads, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", default=[], choices=numba_kernels.KERNELS, metavar="WORKLOAD")
    only = parser.parse_args().only
    configure_jax()
    chosen = [workload for workload in workloads.kernels() if not only or workload.name in only]
    results = [result for workload in chosen for result in compare(workload)]
    print(f"\nkernels, 1 thread, numba {numba.__version__}, jax {jax.__version__}\n")
    columns = ["workload", "size", "onnxweld", "numba", "jax.jit", "ours / faster"]
    rows = [[r.name, f"{r.size:,}", *map(duration, (r.ours, r.of_numba, r.of_jax)), f"{r.ratio:.2f}x"] for r in results]
    print_table(columns, rows, right=columns[1:])
    worst = max(results, key=lambda result: result.ratio)
    print(f"\nWorst of {len(results)} cases: {worst.ratio:.2f}x, {worst.name} at size {worst.size:,}")


if __name__ == "__main__":
    main()
