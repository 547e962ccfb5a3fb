"""Whose memory is whose, on every path."""

import numpy as np
import pytest

from support import assert_same, ints, normal, parse


def test_strides_byte_order_and_a_read_only_flag_change_no_bit(on_every_path):
    session = on_every_path(parse("g (float[N,M] X) => (Y) { e = Exp(X) Y = ReduceSum(e) }"))
    x = np.tile(normal(1, 70), (300, 1))
    frozen = x.copy()
    frozen.flags.writeable = False
    expected = session.run(None, {"X": x})
    assert_same(expected, [np.float32([[np.exp(x.astype(np.float64)).sum()]])])
    for given in (x.T.copy().T, x.astype(">f4"), frozen, np.broadcast_to(x[0], x.shape)):
        assert_same(session.run(None, {"X": given}), expected, rtol=0, atol=0)


@pytest.mark.parametrize("size", [3, 10_000])
def test_no_result_shares_memory_with_an_input_a_weight_or_another_result(on_every_path, size):
    body = "V = Reshape(X, flat) K = Neg(W) P = Identity(W) Y = Add(X, W) Z = Add(X, W)"
    constants = "<float[1] W = {5}, int64[1] flat = {-1}>"
    session = on_every_path(parse(f"g (float[N] X) => (X, W, V, K, P, Y, Z) {constants} {{ {body} }}"))
    x, w = normal(size), np.float32([5])
    first = session.run(None, {"X": x})
    for result in session.run(None, {"X": x}):
        result[...] = 0
    for results in (first, session.run(None, {"X": x})):
        assert_same(results, [normal(size), w, x, -w, w, x + w, x + w])
    assert not any(np.shares_memory(a, b) for i, a in enumerate([x, *first]) for b in first[i:])


@pytest.mark.parametrize(
    ("body", "meaning"), [("Y = MatMul(X, X)", lambda x: x @ x), ("Y = Transpose(X)", np.transpose)], ids=["@", ".T"]
)
def test_a_run_bound_in_place_reads_all_its_input_first(on_every_path, body, meaning):
    session = on_every_path(parse(f"g (float[N,N] X) => (Y) {{ {body} }}"))
    for side in (3, 200):
        x = np.round(3 * normal(side, side))
        expected = meaning(x.copy())
        session.bind({"X": x}, outputs={"Y": x}).run()
        np.testing.assert_array_equal(x, expected)


def test_an_input_that_dies_is_not_written_over(on_every_path):
    body = "a = Neg(X) b = ScatterElements(X, I, U) Y = Add(a, b)"
    session = on_every_path(parse(f"g (float[N] X, int64[1] I, float[1] U) => (Y) {{ {body} }}"))
    x = np.ones(10_000, np.float32)
    [y] = session.run(None, {"X": x, "I": ints(7), "U": np.float32([4])})
    assert (y[7], y.sum()) == (3, 3)
    assert (x == 1).all()
