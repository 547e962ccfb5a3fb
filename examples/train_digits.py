"""Train a classifier of scikit-learn's digits from random weights, save it, and score it here and on onnxruntime."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import onnxweld as ow

NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
digits (float[N, 64] pixels) => (float[N, 10] logits) {
    sums = Gemm(pixels, W1, b1)
    hidden = Relu(sums)
    logits = Gemm(hidden, W2, b2)
}
"""
HIDDEN_UNITS = 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, nargs="?", default="digits.onnx", help="where to save it")
path = parser.parse_args().model

pixels, digits = load_digits(return_X_y=True)
pixels = (pixels / 16).astype(np.float32)
train_x, test_x, train_y, test_y = train_test_split(pixels, digits, stratify=digits, random_state=0)

model = onnx.parser.parse_model(NETWORK)
random = np.random.default_rng(0)
for layer, (inputs, outputs) in enumerate([(64, HIDDEN_UNITS), (HIDDEN_UNITS, 10)], start=1):
    weights = random.normal(0, np.sqrt(2 / inputs), (inputs, outputs)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"W{layer}"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(outputs, np.float32), f"b{layer}"))

trainer = ow.Trainer(model, loss="cross_entropy", optimizer=ow.AdamW(3e-3))
trainer.fit(train_x, train_y, epochs=100, batch_size=32, validation=0.1, patience=10)
trainer.to_onnx(path=path)
print(f"{path}: trained on {len(train_x):,} images for {len(trainer.history)} epochs")

for runtime in (ow, onnxruntime):
    logits: NDArray[np.float32] = runtime.InferenceSession(str(path)).run(None, {"pixels": test_x})[0]
    accuracy = np.mean(logits.argmax(axis=1) == test_y)
    print(f"{runtime.__name__:>12}: {accuracy:.2%} of {len(test_y)} held-out images are right")
