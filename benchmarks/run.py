"""Time onnxweld against onnxruntime on the reference workloads, and print the ratios.

Both run in this process, on the same number of threads, through their ordinary Python calls, after their results are
checked to agree. Rounds alternate between the two, and each figure is the median round.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

import onnxweld
import workloads
from onnxweld._cli.terminal import print_table
from onnxweld._text import duration

ROUNDS = 15
ROUND_SECONDS = 0.02
#: onnxruntime's threads spin for a while after a call, and would take a core from whoever is timed next.
SPIN_SECONDS = 0.15
#: Small batches rotate through this many rows, since one repeated row would train the branch predictor.
ROTATED_ROWS = 1000

#: Makes a number of calls.
Caller = Callable[[int], None]


@dataclass
class Result:
    """Seconds a call, for one case."""

    name: str
    size: int
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        """How many times faster onnxweld is."""
        return self.theirs / self.ours


def open_peer(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Load a model in onnxruntime, with its default optimisations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def check_agreement(ours: Sequence[Any], theirs: Sequence[Any]) -> None:
    """Stop unless results agree within 1e-4 of the largest. Sums of a million float32 differ that much by order."""
    for got, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, list):
            got, expected = (np.array([list(row.values()) for row in rows]) for rows in (got, expected))
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)


def race(*callers: Caller, threads: int) -> list[float]:
    """Give the median seconds a call of each."""

    def seconds_a_call(caller: Caller, calls: int) -> float:
        start = time.perf_counter()
        caller(calls)
        return (time.perf_counter() - start) / calls

    def calls_in_round(caller: Caller) -> int:
        caller(2)
        calls = 1
        while (seconds := seconds_a_call(caller, calls)) * calls < ROUND_SECONDS / 4:
            calls *= 4
        return max(1, round(ROUND_SECONDS / seconds))

    sides = [(caller, calls_in_round(caller), list[float]()) for caller in callers]
    for _ in range(ROUNDS):
        time.sleep(SPIN_SECONDS if threads > 1 else 0)
        for caller, calls, rounds in sides:
            rounds.append(seconds_a_call(caller, calls))
    return [statistics.median(rounds) for _, _, rounds in sides]


def running(session: Any, batches: list[workloads.Feeds]) -> Caller:
    """Call `run` on each batch in turn."""
    rotation = itertools.cycle(batches)

    def call(times: int) -> None:
        for feeds in itertools.islice(rotation, times):
            session.run(None, feeds)

    return call


def batches_of(suite: str, workload: workloads.Workload, size: int) -> list[workloads.Feeds]:
    """Give the inputs to rotate through."""
    count = max(1, ROTATED_ROWS // size) if suite == "tabular" else 1
    feeds = workload.feeds(size * count)
    if count == 1:
        return [feeds]
    return [{name: x[i * size : (i + 1) * size].copy() for name, x in feeds.items()} for i in range(count)]


def time_runs(suite: str, workload: workloads.Workload, threads: int) -> Iterator[Result]:
    """Time `run` at each of a workload's sizes."""
    model = workload.model.SerializeToString()
    ours, theirs = onnxweld.InferenceSession(model, threads=threads), open_peer(model, threads)
    for size in workload.sizes:
        batches = batches_of(suite, workload, size)
        check_agreement(ours.run(None, batches[0]), theirs.run(None, batches[0]))
        yield Result(workload.name, size, *race(running(ours, batches), running(theirs, batches), threads=threads))


def time_bound(workload: workloads.Workload, threads: int) -> Result:
    """Time a bound call on one row against `run_with_iobinding`, with the outputs allocated ahead on both sides."""
    model, feeds = workload.model.SerializeToString(), workload.feeds(1)
    binding = onnxweld.InferenceSession(model, threads=threads).bind(feeds)
    peer = open_peer(model, threads)
    peer_binding = peer.io_binding()
    peer_outputs = {name: np.empty_like(array) for name, array in binding.outputs.items()}
    for name, array in feeds.items():
        peer_binding.bind_cpu_input(name, array)
    for name, array in peer_outputs.items():
        peer_binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def ours(times: int) -> None:
        for _ in range(times):
            binding.run()

    def theirs(times: int) -> None:
        for _ in range(times):
            peer.run_with_iobinding(peer_binding)

    ours(1)
    theirs(1)
    check_agreement(list(binding.outputs.values()), list(peer_outputs.values()))
    return Result(f"{workload.name}, bound", 1, *race(ours, theirs, threads=threads))


def time_zip_map(zipped: workloads.Workload, plain: workloads.Workload, threads: int) -> str:
    """Time a model that ends in ZipMap against our own run of the same model without it."""
    size = plain.sizes[-1]
    sessions = (onnxweld.InferenceSession(workload.model, threads=threads) for workload in (zipped, plain))
    with_it, without = (running(session, [plain.feeds(size)]) for session in sessions)
    slower, faster = race(with_it, without, threads=threads)
    return f"{zipped.name} takes {slower / faster:.2f}x the time of our own {plain.name}, at {size:,} rows"


def run_suite(suite: str, only: list[str], threads: int) -> None:
    """Time a suite, and print its table."""
    chosen = {workload.name: workload for workload in workloads.SUITES[suite]() if not only or workload.name in only}
    results = [result for workload in chosen.values() for result in time_runs(suite, workload, threads)]
    bound = [time_bound(chosen["axpy"], threads)] if "axpy" in chosen else []
    print(f"\n{suite}, {threads} thread{'s' * (threads > 1)}, onnxruntime {onnxruntime.__version__}\n")
    columns = ["workload", "size", "onnxweld", "onnxruntime", "ratio"]
    rows = [[r.name, f"{r.size:,}", duration(r.ours), duration(r.theirs), f"{r.ratio:.2f}x"] for r in results + bound]
    print_table(columns, rows, right=columns[1:])
    # onnxruntime builds a dict for each row of a ZipMap and we do not, which would flatter the mean.
    if ratios := [result.ratio for result in results if result.name != "logistic_zipmap"]:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{len(ratios)} cases of `run` without ZipMap: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    if chosen.keys() >= {"logistic_zipmap", "logistic"}:
        print(time_zip_map(chosen["logistic_zipmap"], chosen["logistic"], threads))


def main() -> None:
    """Run the suites named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {', '.join(workloads.SUITES)} (default: all)")
    parser.add_argument("--only", action="append", default=[], metavar="WORKLOAD")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(workloads.SUITES):
        parser.error(f"there is no suite '{unknown.pop()}'")
    warnings.simplefilter("ignore")
    for suite in options.suites or workloads.SUITES:
        run_suite(suite, options.only, options.threads)


if __name__ == "__main__":
    main()
