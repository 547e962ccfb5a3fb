"""Reductions along an outer axis, and of many short rows, are taken a strip of columns at a time."""

import numpy as np
import pytest

import onnxweld as ow
from onnxweld import _core
from support import assert_same, normal, parse

NORM = "m = ReduceMean(x, axes) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, axes) s = Sqrt(v) y = Div(d, s)"


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


CASES = {
    NORM: lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
    "y = Softmax<axis = 1>(x)": softmax,
    "y = ReduceMin(x, axes)": lambda x: x.min(1, keepdims=True),
}


def model_of(body, rank):
    return parse(f"g (float[{','.join('?' * rank)}] x) => (y) <int64[1] axes = {{1}}> {{ {body} }}", opset=18)


@pytest.mark.usefixtures("executor")
@pytest.mark.parametrize("body", CASES)
@pytest.mark.parametrize("shape", [(2, 5, 9), (1, 150, 65), (2, 40, 1000), (1, 9, 70_001), (16, 5), (1001, 37)])
def test_each_column_or_short_row_has_its_own_result(body, shape):
    x = normal(*shape)
    x[0, 1] = np.nan
    x[1:, 1] += 3
    for data in (normal(*shape), x):
        [got] = ow.InferenceSession(model_of(body, len(shape))).run(None, {"x": data})
        assert_same(got, np.float32(CASES[body](np.float64(data))), atol=1e-5)


@pytest.mark.skipif(_core.simd_target() not in ("avx2", "avx512"), reason="only those have a JIT")
@pytest.mark.parametrize("body", CASES)
@pytest.mark.parametrize("shape", [(1, 32, 4096), (4096, 10)])
def test_they_are_not_interpreted(body, shape):
    rows = ow.profile(model_of(body, len(shape)), {"x": normal(*shape)}, repeat=1, number=1).rows
    assert [row["executor"] for row in rows] == ["emitted"]
