"""Time boosted trees on one thread: onnxweld against onnxruntime, the libraries' own predictors, and lleaves.

The LightGBM model is the `lightgbm` workload, and the XGBoost model is trained on the same data. Each peer is checked
to agree with onnxweld, and then races it as in run.py. lleaves compiles a model to machine code, which is slow,
so its result is kept under build/.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import lleaves
import llvmlite.binding
import numpy as np
import onnx
import onnxruntime
import xgboost
from sklearn import datasets

import onnxweld
import workloads
from onnxweld._cli.terminal import print_table
from onnxweld._text import duration
from run import Caller, batches_of, check_agreement, open_peer, race, running

CACHE = Path(__file__).parents[1] / "build" / "lleaves"
TREES, LEAVES = 500, 31


@dataclass
class Peer:
    """A predictor, and the dtype that it takes without a copy."""

    name: str
    predict: Callable[[np.ndarray], Any]
    dtype: type = np.float32


def predicting(peer: Peer, batches: list[workloads.Feeds]) -> Caller:
    """Call the peer on each batch in turn."""
    arrays: list[np.ndarray] = [feeds["X"].astype(peer.dtype) for feeds in batches]
    rotation, predict = itertools.cycle(arrays), peer.predict

    def call(times: int) -> None:
        for x in itertools.islice(rotation, times):
            predict(x)

    return call


def compile_with_lleaves(booster: lightgbm.Booster) -> Peer:
    """Compile a model, or load what an earlier run compiled, and print how long compiling took."""
    text = booster.model_to_string()
    key = f"{text} {llvmlite.__version__} {llvmlite.binding.get_host_cpu_features().flatten()}"
    stem = CACHE / hashlib.sha256(key.encode()).hexdigest()[:16]
    source, code, seconds = (stem.with_suffix(suffix) for suffix in (".txt", ".o", ".seconds"))
    CACHE.mkdir(parents=True, exist_ok=True)
    source.write_text(text)
    was_compiled = code.exists() and seconds.exists()
    if not was_compiled:
        code.unlink(missing_ok=True)
    model, start = lleaves.Model(source), time.perf_counter()
    model.compile(cache=code)
    if not was_compiled:
        seconds.write_text(str(time.perf_counter() - start))
    print(f"lleaves: compiled in {duration(float(seconds.read_text()))}{', in an earlier run' * was_compiled}")
    return Peer("lleaves", functools.partial(model.predict, n_jobs=1), np.float64)


def compare(workload: workloads.Workload, model: onnx.ModelProto, peers: list[Peer]) -> Iterator[list[str]]:
    """Give a row of the table for each size and peer."""
    contents, start = model.SerializeToString(), time.perf_counter()
    ours = onnxweld.InferenceSession(contents, threads=1)
    ours.run(None, workload.feeds(1))
    print(f"onnxweld: loaded and first run in {duration(time.perf_counter() - start)}\n")
    runtime = open_peer(contents, threads=1)
    for size in workload.sizes:
        batches = batches_of("tabular", workload, size)
        everything = np.concatenate([feeds["X"] for feeds in batches])
        results = ours.run(None, {"X": everything})
        check_agreement(results, runtime.run(None, {"X": everything}))
        rivals = {f"onnxruntime {onnxruntime.__version__}": running(runtime, batches)}
        for peer in peers:
            check_agreement(results, [peer.predict(everything.astype(peer.dtype)).astype(np.float32)[:, None]])
            rivals[peer.name] = predicting(peer, batches)
        for name, rival in rivals.items():
            mine, theirs = race(running(ours, batches), rival, threads=1)
            yield [f"{size:,}", name, duration(mine), duration(theirs), f"{theirs / mine:.2f}x"]


def report(workload: workloads.Workload, model: onnx.ModelProto, peers: list[Peer]) -> None:
    """Print the table for one model."""
    columns = ["rows", "peer", "onnxweld", "the peer", "ratio"]
    print_table(columns, list(compare(workload, model, peers)), right=[columns[0], *columns[2:]])


def main() -> None:
    """Train both models, and time them."""
    warnings.simplefilter("ignore")
    workload = next(workload for workload in workloads.tabular() if workload.name == "lightgbm")
    # The workload keeps only its ONNX model. The checks of agreement show that this booster is the same.
    x, y = datasets.make_friedman1(20_000, 30, noise=1.0, random_state=0)
    x = x.astype(np.float32)
    light = lightgbm.LGBMRegressor(n_estimators=TREES, num_leaves=LEAVES, random_state=0, verbose=-1).fit(x, y).booster_
    extreme = xgboost.XGBRegressor(n_estimators=TREES, learning_rate=0.1, random_state=0).fit(x, y).get_booster()
    extreme.set_param({"nthread": 1})

    print(f"\nLightGBM, {TREES} trees of {LEAVES} leaves, 1 thread\n")
    peers = [
        Peer(f"LightGBM {lightgbm.__version__}", functools.partial(light.predict, num_threads=1)),
        compile_with_lleaves(light),
    ]
    report(workload, workload.model, peers)

    print(f"\nXGBoost, {TREES} trees of depth 6, 1 thread\n")
    predict = functools.partial(extreme.inplace_predict, validate_features=False)
    report(workload, onnxweld.to_onnx(extreme, x), [Peer(f"XGBoost {xgboost.__version__}", predict)])


if __name__ == "__main__":
    main()
