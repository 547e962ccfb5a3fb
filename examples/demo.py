"""Train a scikit-learn model, convert it, check it, profile it, and time it beside onnxruntime."""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import run
from sys import executable

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import onnxweld as ow

features, labels = load_breast_cancer(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(features.astype(np.float32), labels, random_state=0)
pipeline = make_pipeline(StandardScaler(), MLPClassifier((64, 32), max_iter=500, random_state=0)).fit(train_x, train_y)
model = to_onnx(pipeline, train_x[:1], options={"zipmap": False}, target_opset=17).SerializeToString()
print("Trained a scaler and an MLP on the Wisconsin breast cancer data that comes with scikit-learn.")

ours = ow.InferenceSession(model, threads=1)
predicted, probabilities = ours.run(None, {"X": test_x})
np.testing.assert_array_equal(predicted, pipeline.predict(test_x))
np.testing.assert_allclose(probabilities, pipeline.predict_proba(test_x), atol=1e-5)
print(f"All {len(test_x)} held-out predictions match scikit-learn's; {np.mean(predicted == test_y):.1%} are right.")

print("\n$ onnxweld profile model.onnx --dim N=100 --threads 1\n", flush=True)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model.onnx")
    path.write_bytes(model)
    run([executable, "-m", "onnxweld", "profile", str(path), "--dim", "N=100", "--threads", "1"], check=True)

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
theirs = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
print(f"\n{'rows':>6} {'onnxweld':>12} {'onnxruntime':>12}   on one thread")
for rows, calls in [(1, 2000), (100, 500), (10_000, 10)]:
    feeds = {"X": np.resize(test_x, (rows, test_x.shape[1]))}
    timers = [timeit.Timer(partial(session.run, None, feeds)) for session in (ours, theirs)]
    rounds = [[timer.timeit(calls) / calls * 1e6 for timer in timers] for _ in range(9)]
    mine, peer = (median(side) for side in zip(*rounds, strict=True))
    print(f"{rows:>6} {mine:>9.1f} µs {peer:>9.1f} µs   {peer / mine:.1f}x")
