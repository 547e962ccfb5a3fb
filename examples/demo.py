"""Train a scikit-learn model, convert it, check it, profile it, and time it beside onnxruntime.

python demo.py [REPORT]      # by default, build/report.html
"""

import tempfile
from pathlib import Path
from subprocess import run
from sys import argv, executable

import numpy as np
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

report = Path(argv[1] if len(argv) > 1 else "build/report.html").absolute()
report.parent.mkdir(parents=True, exist_ok=True)
command = "profile mlp.onnx --input rows.npy --batch-sizes auto --threads 1 --runtime onnxweld --runtime onnxruntime"
print(f"\n$ onnxweld {command} --output {report.name}\n", flush=True)
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "mlp.onnx").write_bytes(model)
    np.save(Path(folder, "rows.npy"), test_x)
    run([executable, "-m", "onnxweld", *command.split(), "--output", report], cwd=folder, check=True)
print(f"\nThe report is at {report.as_uri()}")
