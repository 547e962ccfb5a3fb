"""The kernel for a few queries, against numpy in float64."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import onnxweld as ow
from support import declare, kernels_of, normal, parse

pytestmark = pytest.mark.usefixtures("simd_target")

LEAST = np.finfo(np.float32).min
SCORES = "t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, t)"
PLAIN = f"{SCORES} p = Softmax(s) y = MatMul(p, v)"
ADDED = f"{SCORES} a = Add(s, m) p = Softmax(a) y = MatMul(p, v)"


def attend(q, k, v, change=lambda scores: scores):
    with np.errstate(all="ignore"):
        scores = change((q.astype(np.float64) @ k.astype(np.float64).swapaxes(2, 3)).astype(np.float32))
        weights = np.exp(scores.astype(np.float64) - scores.max(-1, keepdims=True))
        weights = (weights / weights.sum(-1, keepdims=True)).astype(np.float32).astype(np.float64)
        return (weights[..., None] * v.astype(np.float64)[..., None, :, :]).sum(-2)


def run(body, **feeds):
    """The result of a model that is one step of attention, and gives the same bits on any threads."""
    constants = f"float zero = {{0}}, float least = {{{LEAST:.9e}}}, int64[1] one = {{1}}, int64[1] two = {{2}}"
    model = parse(f"g () => (y) <{constants}, int64[1] last = {{-1}}, int64[1] far = {{9999}}> {{ {body} }}")
    model.graph.input.extend(declare(name, x) for name, x in feeds.items())
    sessions = [ow.InferenceSession(model, threads=n) for n in (1, 2)]
    if sessions[0].device == "cpu":  # A GPU takes a few queries in ordinary steps.
        assert kernels_of(model, feeds) <= {"Attention", "Attention+Fused"}
    [alone], [shared] = (session.run(None, feeds) for session in sessions)
    np.testing.assert_array_equal(alone, shared)
    return alone


def operands(keys, *, heads=2, group=3, queries=1, depth=8, width=5):
    return {
        "q": normal(heads, group, queries, depth),
        "k": normal(heads, 1, keys, depth, seed=1),
        "v": normal(heads, 1, keys, width, seed=2),
    }


def whole_operands(keys, **sizes):
    """Whole scores lose nothing when a mask's fill is added."""
    return {name: np.round(x) for name, x in operands(keys, **sizes).items()}


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("heads", "group", "queries", "keys"),
    [(1, 1, 1, 1), (3, 3, 1, 700), (2, 1, 2, 128), (2, 7, 5, 129), (25, 1, 1, 400)],
)
@pytest.mark.parametrize(("depth", "width"), [(1, 1), (33, 86)])
def test_every_edge_of_a_block_a_team_and_a_chunk(heads, group, queries, keys, depth, width):
    given = operands(keys, heads=heads, group=group, queries=queries, depth=depth, width=width)
    assert_close(run(PLAIN, **given), attend(*given.values()))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("queries", [1, 20])
def test_a_half_precision_cache_with_spare_rows_is_read_where_it_lies(dtype, queries):
    q, k, v = operands(200, queries=queries, depth=19, width=70).values()
    k, v = k.astype(dtype), v.astype(dtype)
    v[0, 0, 5, :3] = np.inf, np.nan, 1e-6
    k[:, :, -1] = v[:, :, -1] = np.nan
    wide = helper.np_dtype_to_tensor_dtype(q.dtype)
    read = " ".join(f"{x}s = Slice({x}h, one, last, two) {x} = Cast <to = {wide}> ({x}s)" for x in "kv")
    assert_close(run(f"{read} {PLAIN}", q=q, kh=k, vh=v), attend(q, k[:, :, 1:-1], v[:, :, 1:-1]))


def test_keys_and_values_may_be_stored_transposed_or_with_gaps():
    q, k, v = operands(150, depth=18, width=6).values()
    stored = {"t": k.swapaxes(2, 3).copy(), "u": v.swapaxes(2, 3).copy()}
    body = "s = MatMul(q, t) p = Softmax(s) v = Transpose <perm = [0, 1, 3, 2]> (u) y = MatMul(p, v)"
    assert_close(run(body, q=q, **stored), attend(q, k, v))
    odd = " ".join(f"{x} = Slice({x}g, one, far, last, two)" for x in "qkv")
    assert_close(run(f"{odd} {PLAIN}", qg=q, kg=k, vg=v), attend(q[..., 1::2], k[..., 1::2], v[..., 1::2]))


def test_the_result_takes_an_epilogue():
    given, r = operands(300, queries=2), normal(2, 2, 3, 5)
    body = f"{SCORES} p = Softmax(s) o = MatMul(p, v) u = Transpose <perm = [0, 2, 1, 3]> (o) y = Add(u, r)"
    assert_close(run(body, **given, r=r), attend(*given.values()).swapaxes(1, 2) + r)


VISIBLE = {
    "window": np.arange(300) >= np.array([[260], [261]]),
    "padding": np.arange(300) < np.array([30, 200]).reshape(2, 1, 1, 1),
    "by query": np.array([[True], [False]]),
    "by head": normal(3, 2, 300) > 0,
}


@pytest.mark.parametrize("kind", VISIBLE)
def test_masks(kind):
    given, visible = whole_operands(300, queries=2), VISIBLE[kind]
    for fill in (-np.inf, LEAST, -3):
        mask = np.where(visible, 0, fill).astype(np.float32)
        assert_close(run(ADDED, **given, m=mask), attend(*given.values(), lambda scores, mask=mask: scores + mask))
    given["k"][0, 0, 100, 3] = np.nan
    got = run(f"{SCORES} a = Where(m, s, least) p = Softmax(a) y = MatMul(p, v)", **given, m=visible)
    assert_close(got, attend(*given.values(), lambda scores: np.where(visible, scores, LEAST)))


@pytest.mark.parametrize(("name", "value"), [("k", np.nan), ("k", 1e6), ("k", np.inf), ("v", np.inf), ("m", np.nan)])
def test_a_masked_key_still_counts_if_it_would_change_the_result(name, value):
    given = whole_operands(300) | {"m": np.where(np.arange(300) < 100, 0, -10_000).astype(np.float32)}
    given[name][(..., -1) if name == "m" else (..., -1, 0)] = value
    expected = attend(given["q"], given["k"], given["v"], lambda scores: scores + given["m"])
    assert_close(run(ADDED, **given), expected)


def test_torchs_test_for_nan_gives_a_blind_query_zeros():
    given, mask = operands(300, queries=2), np.array([[0], [-np.inf]], np.float32)
    body = f"{SCORES} a = Add(s, m) p = Softmax(a) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
    expected = attend(*given.values()) * [[1], [0]]
    given["v"][..., 200, 2], expected[..., 2] = np.nan, np.nan
    assert_close(run(body, **given, m=mask), expected)
