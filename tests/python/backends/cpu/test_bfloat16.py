"""precision="bfloat16" rounds the operands of large matmuls and convolutions where the processor gains by it."""

import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import onnxweld as ow
from onnxweld import _core
from support import Const, node_model, normal, on_onnxruntime, parse


def has_bfloat16():
    return _core.simd_target() == "avx512" and re.search(r"\bavx512_bf16\b", Path("/proc/cpuinfo").read_text())


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True)


CASES = [
    ("MatMul", (1, 64), (64, 16), {}),
    ("MatMul", (3, 37, 450), (450, 150), {}),
    ("MatMul", (600, 96), (96, 128), {}),
    ("Gemm", (64, 50), (80, 64), {"transA": 1, "transB": 1}),
    ("Conv", (2, 34, 9, 9), (70, 34, 1, 1), {}),
    ("Conv", (1, 32, 19, 21), (64, 16, 3, 3), {"pads": [1] * 4, "strides": [2, 1], "group": 2}),
    ("Conv", (2, 70, 6, 7), (90, 70, 3, 3), {"pads": [1] * 4}),
    ("Conv", (1, 4, 19, 21), (20, 4, 5, 5), {"pads": [2] * 4, "strides": [2, 2]}),
    ("Conv", (1, 16, 300), (48, 16, 7), {"dilations": [3]}),
    ("ConvTranspose", (2, 64, 7, 9), (64, 32, 3, 3), {"strides": [2, 2]}),
]


@pytest.mark.usefixtures("executor")
@pytest.mark.parametrize(("op_type", "shape", "weights", "attributes"), CASES)
def test_the_operands_are_rounded_and_the_sums_are_not(op_type, shape, weights, attributes):
    x, w = normal(*shape), normal(*weights, seed=1)
    model, feeds = node_model(op_type, [x, Const(w)], **attributes)
    [got] = ow.InferenceSession(model, precision="bfloat16").run(None, feeds)
    narrow = rounded if has_bfloat16() else np.asarray
    assert_close(got, on_onnxruntime(*node_model(op_type, [narrow(x), Const(narrow(w))], **attributes))[0])
    assert_close(ow.InferenceSession(model).run(None, feeds)[0], on_onnxruntime(model, feeds)[0])


@pytest.mark.parametrize(("shape", "weights"), [((9, 65), (65, 64)), ((9, 8), (8, 64)), ((9, 64), (64, 1))])
def test_an_odd_or_small_matmul_stays_in_float32(shape, weights):
    model, feeds = node_model("MatMul", [normal(*shape), Const(normal(*weights))])
    assert_close(ow.InferenceSession(model, precision="bfloat16").run(None, feeds)[0], on_onnxruntime(model, feeds)[0])


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "channels"), [(70, 201, 64, 40), (13, 17, 6, 1), (130, 96, 9, 64)]
)
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_rounds_its_operands_and_its_weights(queries, keys, depth, channels, is_causal):
    shapes = (2, 4, queries, depth), (2, 2, keys, depth), (2, 2, keys, channels)
    given = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    model, feeds = node_model("Attention", given, opset=23, is_causal=is_causal, scale=0.25)
    [got] = ow.InferenceSession(model, precision="bfloat16").run(None, feeds)
    [full] = on_onnxruntime(model, feeds)
    if not has_bfloat16() or depth % 2:
        assert_close(got, full)
        return
    q, k, v = map(rounded, given)
    [expected], [bound] = (on_onnxruntime(model, dict(zip(feeds, [q, k, x], strict=True))) for x in (v, abs(v)))
    np.testing.assert_array_less(abs(got - expected), 2**-8 * bound)
    assert np.linalg.norm(got - expected) < np.linalg.norm(got - full)


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("batch", [1, 7])
def test_a_recurrent_layer_rounds_the_operands_of_its_matmuls(op_type, gates, batch):
    weights = [Const(normal(2, gates * 48, depth, seed=depth) / 16) for depth in (34, 48)]
    model, feeds = node_model(op_type, [normal(9, batch, 34), *weights], hidden_size=48, direction="bidirectional")
    [got], [full] = ow.InferenceSession(model, precision="bfloat16").run(None, feeds), on_onnxruntime(model, feeds)
    error = np.linalg.norm(got - full) / np.linalg.norm(full)
    assert 2**-12 < error < 2**-8 if has_bfloat16() else error < 1e-6


def test_a_pickled_session_keeps_its_precision_and_its_whole_weights():
    w = normal(64, 64)
    model, feeds = node_model("MatMul", [normal(5, 64, seed=1), Const(w)])
    session = ow.InferenceSession(model, precision="bfloat16")
    [before] = session.run(None, feeds)
    saved = pickle.dumps(session)
    assert w.tobytes() in saved
    np.testing.assert_array_equal(pickle.loads(saved).run(None, feeds)[0], before)


def test_any_other_precision_is_refused():
    with pytest.raises(ow.InputError, match="precision must be 'full' or 'bfloat16', not 'bf16'"):
        ow.InferenceSession(parse("g (float[1] x) => (y) { y = Neg(x) }"), precision="bf16")
