import numpy as np
import onnx
import pytest

import onnxweld as ow
from support import assert_same, normal, parse

NET = parse("""net (float[N,4] X) => (float[N,3] Y, int64[N] label)
    <float[4,3] W = {1, 2, 3, -1, -2, -3, 0.5, 0, 1, 2, 0, -1}, float[3] B = {1, 0, -1}, float two = {2}> {
    a = MatMul(X, W)  b = Add(a, B)  c = Mul(b, two)  d = Sin(c)  e = Exp(d)  Y = Sigmoid(e)
    label = ArgMax<axis=1, keepdims=0>(Y) }""")


def expected_for(x, seed):
    results = ow.InferenceSession(ow.grad(NET)).run(None, {"X": x, "Y_grad": seed})
    return dict(zip(["X", "W", "B"], results[2:], strict=True))


def test_a_gradient_model_names_its_inputs_and_outputs_and_keeps_its_weights():
    model = ow.grad(NET)
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == ["X", "Y_grad"]
    assert [value.name for value in model.graph.output] == ["Y", "label", "X_grad", "W_grad", "B_grad"]
    assert model.graph.input[1].type.tensor_type.shape.dim[0].dim_param == "N"
    assert ow.parameters(model) == ow.parameters(NET) == ["W", "B"]
    assert [value.name for value in ow.grad(NET, wrt="B", loss_output="Y").graph.input] == ["X"]


def test_a_seed_is_not_broadcast():
    with pytest.raises(ow.InputError, match="cannot be reshaped"):
        expected_for(normal(5, 4), normal(1, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.grad(ow.grad(NET)), "needs another suffix"),
        (lambda: ow.grad(NET, wrt="a"), "no input or initializer 'a'"),
        (lambda: ow.grad(NET, wrt=["W", "W"]), "listed twice"),
        (lambda: ow.grad(NET, loss_output="label"), "it holds int64"),
        (lambda: ow.grad(NET, loss_output="Z"), "no output 'Z'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ow.InputError, match=message):
        call()


def test_parameters_leave_out_statistics_settings_and_scalars_but_not_a_single_bias():
    model = parse("""g (float[N,2] X) => (float[N,1] Y) <float[2] scale = {1, 1}, float[2] shift = {0, 0},
        float[2] mean = {0, 0}, float[2] variance = {1, 1}, float[2,1] W = {1, 2}, float[1] B = {3},
        float[1] half = {0.5}, float[2] unused = {1, 2}> {
        n = BatchNormalization(X, scale, shift, mean, variance)  p = MatMul(n, W)  s = Add(p, B)  Y = Mul(s, half) }""")
    assert ow.parameters(model) == ["scale", "shift", "W", "B"]


@pytest.mark.parametrize("recompute", [False, True])
def test_several_passes_may_be_outstanding_and_their_arrays_changed(recompute):
    passes = ow.ForwardBackward(NET, recompute=recompute)
    batches = [normal(rows, 4) for rows in (5, 1, 7, 0)]
    outstanding = []
    for x in batches:
        given = x.copy()
        outputs, saved = passes.forward({"X": given})
        assert_same(outputs, ow.InferenceSession(NET).run(None, {"X": x}))
        given[:] = outputs[0][:] = np.nan
        outstanding.append(saved)
    for x, saved in zip(batches, outstanding, strict=True):
        seed = normal(len(x), 3)
        for grads in (passes.backward(saved, [seed]), passes.backward(saved, [seed, None])):
            assert list(grads) == ["X", "W", "B"]
            assert_same(list(grads.values()), list(expected_for(x, seed).values()), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "floats_a_row"), [({}, 4 + 3), ({"wrt": ["X"]}, 3), ({"wrt": ["B"]}, 3), ({"recompute": True}, 4)]
)
def test_only_what_the_way_back_needs_is_saved(options, floats_a_row):
    assert ow.ForwardBackward(NET, **options).forward({"X": normal(100, 4)})[1].nbytes == 100 * 4 * floats_a_row


def test_a_value_that_is_needed_only_for_its_shape_is_not_saved():
    model = parse("g (float[N,M] X) => (float Y) { Y = ReduceMean<keepdims=0>(X) }")
    passes = ow.ForwardBackward(model)
    _, saved = passes.forward({"X": normal(50, 2)})
    assert saved.nbytes <= 4
    assert_same(passes.backward(saved, [np.float32(1)])["X"], np.full((50, 2), 0.01, np.float32))


@pytest.mark.parametrize("recompute", [False, True])
def test_the_way_back_uses_the_same_dropout_mask(recompute):
    model = parse("g (float[N] X) => (float[N] Y) <float p = {0.5}, bool on = {1}> { Y = Dropout(X, p, on) }")
    passes, ones = ow.ForwardBackward(model, recompute=recompute), np.ones(1000, np.float32)
    [y], saved = passes.forward({"X": ones})
    np.testing.assert_array_equal(passes.backward(saved, [ones])["X"], y)
    assert saved.nbytes <= 1000


def test_a_weight_may_be_fed():
    passes = ow.ForwardBackward(parse("g (float[2] X) => (float[2] Y) <float[2] W = {1, 2}> { Y = Mul(X, W) }"))
    ones = np.ones(2, np.float32)
    for feeds, expected in [({}, [1, 2]), ({"W": 5 * ones}, [5, 5])]:
        assert passes.backward(passes.forward({"X": ones, **feeds})[1], [ones])["X"].tolist() == expected


def test_backward_checks_what_it_is_given():
    passes = ow.ForwardBackward(NET)
    _, saved = passes.forward({"X": normal(5, 4)})
    with pytest.raises(ow.InputError, match=r"must have shape \(5, 3\), not \(1, 3\)"):
        passes.backward(saved, [normal(1, 3)])
    with pytest.raises(ow.InputError, match="this object's forward"):
        ow.ForwardBackward(NET).backward(saved, [normal(5, 3)])
    assert not passes.backward(saved, [None])["W"].any()
