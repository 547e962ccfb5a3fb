import numpy as np
import pytest

import onnxweld as ow
from support import assert_same, normal, on_onnxruntime, parse, steps_of

AXES = "<int64[1] last = {-1}, int64[1] first = {0}, float two = {2.0}>"


def steps_checked(body, signature="(float[N,C] X, float[N,C] Z) => (Y)", **feeds):
    model = parse(f"g {signature} {AXES} {{ {body} }}")
    feeds = feeds or {"X": normal(37, 21), "Z": normal(37, 21, seed=1)}
    assert_same(ow.InferenceSession(model).run(None, feeds), on_onnxruntime(model, feeds), rtol=1e-4, atol=1e-5)
    return steps_of(model, feeds)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("a = Exp(X) b = Tanh(Z) Y = Add(a, b)", id="two branches"),
        pytest.param("a = Mul(X, two) b = Transpose(a) c = Transpose(Z) Y = Add(b, c)", id="transposes"),
        pytest.param("a = Add(X, Z) Y = Softmax(a)", id="reductions that divide the loop"),
        pytest.param("a = Add(X, Z) Y = Softmax<axis=0>(a)", id="down the columns"),
        pytest.param("a = ReduceSum(X, last) b = ReduceMax<axes=[1]>(X) Y = Div(a, b)", id="two readers of one input"),
        pytest.param("m = ReduceMean<axes=[1]>(X) d = Sub(X, m) v = ReduceL2<axes=[1]>(d) Y = Div(d, v)", id="a norm"),
        pytest.param("a = Abs(X) b = Unsqueeze(a, first) c = Sqrt(b) Y = Flatten(c)", id="reshapes"),
    ],
)
def test_is_one_step(body):
    assert len(steps_checked(body)) == 1


def test_a_cheap_broadcast_value_is_recomputed_but_a_costly_one_is_not():
    signature = "(float[N,C] X, float[C] B) => (Y)"
    feeds = {"X": normal(9, 5), "B": normal(5)}
    assert steps_checked("a = Neg(B) Y = Add(X, a)", signature, **feeds) == [["a", "Y"]]
    assert steps_checked("a = Exp(B) Y = Add(X, a)", signature, **feeds) == [["a"], ["Y"]]


def test_a_value_read_at_other_places_goes_through_memory():
    x = normal(6, 6)
    assert len(steps_checked("a = Exp(X) b = Transpose(a) Y = Add(a, b)", X=x, Z=x)) == 2


def test_regions_stay_apart_when_a_kernel_runs_between_them():
    x = normal(6, 6)
    assert steps_checked("a = Tanh(X) b = MatMul(a, Z) Y = Add(a, b)", X=x, Z=x) == [["a"], ["b", "Y"]]


def test_matmul_takes_its_bias_and_activation_as_an_epilogue():
    signature = "(float[N,K] X, float[C,K] W, float[C] B) => (Y, p)"
    body = "t = Transpose(W) p = MatMul(X, t) q = Add(p, B) Y = Relu(q)"
    steps = steps_checked(body, signature, X=normal(200, 150), W=normal(70, 150), B=normal(70))
    assert steps == [["t", "p", "q", "Y"]]


def test_without_optimisation_every_node_is_its_own_step():
    model = parse("g (float[N,C] X) => (Y) { a = Exp(X) b = Transpose(a) c = Exp(X) d = Softmax(b) Y = MatMul(c, d) }")
    assert steps_of(model, {"X": normal(3, 4)}, optimize=False) == [["a"], ["b"], ["c"], ["d"], ["Y"]]


def test_equal_nodes_merge_and_both_keep_their_names():
    model = parse("g (float[N] X) => (Y) { a = Exp(X) b = Exp(X) Y = Add(a, b) }")
    [row] = ow.profile(model, {"X": normal(100)}, repeat=1, number=1).rows
    assert (row["nodes"], row["flops"]) == (["a", "b", "Y"], 200)


def test_shape_arithmetic_costs_no_step():
    body = "s = Shape(X) n = Gather(s, first) t = Concat<axis=0>(last, n) a = Exp(X) Y = Reshape(a, t)"
    assert steps_checked(body) == [["a", "Y"]]


def test_constants_fold_but_parameters_do_not():
    constant = parse("g (float[2] X) => (Y) <float[2] W = {1, 2}> { e = Exp(W) Y = Mul(X, e) }")
    parameter = parse("g (float[2] X, float[2] W) => (Y) <float[2] W = {1, 2}> { e = Exp(W) Y = Mul(X, e) }")
    x = normal(2)
    assert steps_of(constant, {"X": x}) == steps_of(parameter, {"X": x}) == [["Y"]]
    assert steps_of(parameter, {"X": x, "W": x}) == [["e", "Y"]]


def test_a_long_chain_is_cut_into_regions_and_stays_right():
    body = " ".join(f"v{i + 1} = Add(v{i}, X)" for i in range(999))
    session = ow.InferenceSession(parse(f"g (float[N] X) => (v999) {{ v0 = Identity(X) {body} }}"))
    np.testing.assert_array_equal(session.run(None, {"X": np.float32([1, 2])})[0], [1000, 2000])
