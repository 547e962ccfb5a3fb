"""Profile a logistic regression and a Gaussian process across batch sizes and runtimes, and write a report of each."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ExpSineSquared
from sklearn.linear_model import LogisticRegression

import onnxweld as ow

RUNTIMES = ("onnxweld", "onnxruntime", "reference")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the models and their reports")
parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 10, 100, 1_000, 10_000])
parser.add_argument("--repeat", type=int, help="rounds to time")
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)

flowers, species = load_iris(return_X_y=True)
times = 15 * np.random.default_rng(0).random((100, 1))
process = GaussianProcessRegressor(ExpSineSquared(1.0, 5.0), alpha=1.0, optimizer=None)
fitted = {
    "logistic_regression": (LogisticRegression(max_iter=500).fit(flowers, species), flowers.astype(np.float32)),
    "gaussian_process": (process.fit(times, np.sin(times).ravel()), times),
}

for name, (estimator, x) in fitted.items():
    model = options.folder / f"{name}.onnx"
    ow.to_onnx(estimator, x, path=model)
    ours, *others = profiles = [
        ow.profile(model, {"X": x}, runtime=runtime, batch_sizes=options.batch_sizes, repeat=options.repeat, threads=1)
        for runtime in RUNTIMES
    ]
    ours.save(model.with_suffix(".html"), against=others)

    print(f"\n{model.with_suffix('.html')}: µs a call\n{'rows':>8}", *(f"{runtime:>12}" for runtime in RUNTIMES))
    for size in ours.wall:
        print(f"{size:>8,}", *(f"{profile.wall[size]['median'] * 1e6:>12,.1f}" for profile in profiles))
