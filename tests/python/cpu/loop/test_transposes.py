"""A transposed operand is read and written in squares of whole vectors, with part of one at each edge."""

import itertools

import numpy as np
import pytest

import onnxweld as ow
from support import parse, run_node

pytestmark = pytest.mark.usefixtures("executor")
SIDES = [3, 5, 16, 17, 33, 70]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_a_transpose_moves_every_element(dtype):
    for shape in itertools.product([2], [2, 4, *SIDES], [9, *SIDES]):
        x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        np.testing.assert_array_equal(run_node("Transpose", [x], perm=[0, 2, 1]), x.transpose(0, 2, 1), strict=True)


def test_an_epilogue_reads_and_writes_transposed_operands():
    body = "p = MatMul(a, b) t = Transpose(p) y = Add(t, c) z = Neg(p)"
    session = ow.InferenceSession(parse(f"g (float[M, K] a, float[K, N] b, float[N, M] c) => (y, z) {{ {body} }}"))
    for rows, columns in itertools.product([*SIDES, 300], repeat=2):
        a, b, c = (np.arange(m * n, dtype="f").reshape(m, n) % 7 for m, n in [(rows, 3), (3, columns), (columns, rows)])
        y, z = session.run(None, {"a": a, "b": b, "c": c})
        np.testing.assert_array_equal(y, (a @ b).T + c, strict=True)
        np.testing.assert_array_equal(z, -(a @ b), strict=True)
