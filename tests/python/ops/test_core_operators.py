"""Each case runs through `check_node`, so it also tries the operator's decomposition with every dim unknown."""

import numpy as np
import pytest

import onnxweld as ow
from support import ML, Const, assert_same, check_node, ints, normal, on_reference, run_node

X = normal(3, 4, 5)
Z = normal(4, 1, seed=1)
ROWS = normal(7, 3)
WHOLE = np.arange(-6, 6).reshape(3, 4)
BITS = np.arange(12, dtype=np.uint8).reshape(3, 4)
WORDS = np.array([["a", "é"], ["", "b\0c"]], object)
LINEAR = {"domain": ML, "coefficients": normal(9).tolist(), "intercepts": [0.1, -0.2, 0.3]}


def case(op_type, *inputs, **options):
    return pytest.param(op_type, inputs, options, id=op_type)


def f32(value):
    return Const(value, np.float32)


ACTIVATIONS = ["Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "HardSigmoid", "HardSwish", "Softplus"]
ACTIVATIONS += ["Softsign", "Mish", "Gelu", "Shrink", "Reciprocal", "Identity"]
REDUCTIONS = ["Sum", "Min", "Max", "Prod", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]

CASES = [
    *(case(name, 3 * X, opset=20) for name in ACTIVATIONS),
    case("Gelu", 3 * X, opset=20, approximate="tanh"),
    case("Swish", X, opset=24, alpha=0.7, oracle=on_reference),
    case("Elu", X, alpha=0.3),
    case("Shrink", X, bias=0.2, lambd=1.0),
    case("PRelu", X, Z),
    *(case(name, X, Z) for name in ["Add", "Sub", "Mul", "Div", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]),
    case("Add", X, Z[:, 0], opset=6, broadcast=1, axis=1, oracle=lambda *_: [X + Z]),
    *(case(name, X, Z, X[0]) for name in ["Min", "Max", "Sum", "Mean"]),
    case("Max", X),
    *(case(name, X > 0, Z > 0) for name in ["And", "Or", "Xor", "Equal"]),
    *(case(name, WHOLE, ints(5), opset=18) for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"]),
    case("Not", X > 0),
    case("BitwiseNot", BITS, opset=18),
    case("Mod", X, Z, fmod=1),
    *(case("BitShift", BITS, BITS % 4, direction=direction) for direction in ["LEFT", "RIGHT"]),
    *(case("Pow", np.abs(X), f32(exponent)) for exponent in [1, 2, 3, 0.5, -1.5]),
    case("Pow", X, f32([[[[2]]]])),
    case("Pow", X, ints(2)),
    case("Pow", np.abs(X), Z[:, 0], opset=6, broadcast=1, axis=1, oracle=lambda *_: [np.abs(X) ** Z]),
    case("And", np.uint8([2, 255, 0]).view(bool), np.ones(3, bool)),
    case("Clip", np.float32([np.inf, -1]), opset=10, min=0.0),
    case("Hardmax", normal(2, 0)),
    case("Hardmax", WHOLE % 3 * np.ones(1, np.float32), oracle=on_reference),
    case("Split", X, Const(ints()), outputs=2, axis=1),
    case("Concat", Const(normal(0, 0)), Const(ROWS), ROWS, axis=0, oracle=lambda *_: [np.vstack([ROWS, ROWS])]),
    case("ReduceMean", np.full(4, 2**30, np.int32)),
    case(
        "ReduceMean",
        ints(2**62, 2**62, 4, -1, -4, 1, -3, -2).reshape(4, 2),
        axes=[1],
        keepdims=0,
        oracle=lambda *_: [ints(2**62, 1, -1, -2)],
    ),
    case("Pow", WHOLE, np.float32(2)),
    case("Clip", X, f32(-0.5), np.float32(0.7)),
    case("Clip", X, None, f32(0.1)),
    case("Clip", X, opset=9, min=-0.1),
    case("Where", X > 0, X, Z),
    case("Where", np.array([True, False]), WORDS, WORDS[:1, :1]),
    case("Equal", WORDS, WORDS[0], opset=19),
    *(case(name, np.float32([np.nan, -np.inf, np.inf, 1])) for name in ["IsNaN", "IsInf"]),
    case("IsInf", np.float32([-np.inf, np.inf]), detect_positive=0),
    case("CastLike", X, WHOLE),
    case("Cast", X, to=1),
    *(case(f"Reduce{name}", np.abs(X), Const([0, -1]), opset=18, keepdims=0) for name in REDUCTIONS),
    *(case(f"Reduce{name}", np.abs(X), opset=11, axes=[1]) for name in REDUCTIONS),
    *(case(f"Reduce{name}", normal(2, 0), Const([1]), opset=18) for name in REDUCTIONS if name != "Mean"),
    case("ReduceSum", X, Const(ints()), noop_with_empty_axes=1),
    case("ReduceSum", X, ints(2)),
    case("ReduceMean", WHOLE.astype(np.int32), axes=[1]),
    case("ReduceMax", X > 2, Const([1]), opset=20),
    *(case(name, WHOLE % 3 * 1.0, axis=1, select_last_index=last) for name in ["ArgMax", "ArgMin"] for last in (0, 1)),
    case("ArgMax", X, axis=1, keepdims=0),
    *(case(name, X, opset=opset, axis=1) for name in ["Softmax", "LogSoftmax", "Hardmax"] for opset in (11, 13)),
    case("Softmax", normal(0, 3)),
    case("MatMul", X, normal(5)),
    case("MatMul", WHOLE, WHOLE.T),
    case("Gemm", ROWS, normal(5, 7), normal(5), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Reshape", X, Const([0, -1, 2])),
    case("Reshape", normal(0, 3), Const([3, 0]), allowzero=1),
    case("Reshape", WORDS, ints(4)),
    *(case("Flatten", X, axis=axis) for axis in (0, -1, 3)),
    case("Squeeze", Z),
    case("Squeeze", Z, opset=11, axes=[-1]),
    case("Unsqueeze", Z, Const([3, 0])),
    case("Transpose", X),
    case("Transpose", WORDS, perm=[1, 0]),
    case("Expand", Z, Const([2, 1, 3])),
    case("Tile", X, Const([2, 1, 3])),
    case("Tile", Z, ints(0, 2)),
    case("Slice", X, Const([1, -1]), Const([2**63 - 1, -(2**63)]), Const([0, 2]), Const([1, -2])),
    case("Slice", X, ints(-100, 3), ints(2, 1)),
    case("Slice", X, opset=9, starts=[1], ends=[-1], axes=[2]),
    case("Split", X, Const([1, 0, 3]), outputs=3, axis=1),
    case("Split", X, outputs=2, axis=2, opset=18, num_outputs=2),
    case("Concat", X, X[:, :0], X[:, :1], axis=-2),
    case("Concat", WORDS, WORDS, axis=1),
    case("Concat", X, axis=0),
    case("Gather", X, np.int32([[0, -1], [2, 2]]), axis=1),
    case("Gather", X, Const(-1), axis=2),
    case("Gather", WORDS, ints(1, 1, 0), oracle=lambda *_: [WORDS[[1, 1, 0]]]),
    case("Shape", X, start=1, end=-1),
    case("Size", X),
    case("Constant", value_floats=[1.0, 2.5]),
    case("ConstantOfShape", ints(2, 0, 3)),
    case("Range", np.int64(10), np.int64(3), np.int64(-3)),
    case("Range", np.float32(0), np.float32(1), f32(0.3)),
    case("Scaler", ROWS, domain=ML, offset=[1.0, 2.0, 3.0], scale=[0.5, 1.5, 2.0]),
    *(case("Normalizer", ROWS * (ROWS[:, :1] > 0), domain=ML, norm=norm) for norm in ["MAX", "L1", "L2"]),
    case("ArrayFeatureExtractor", ROWS, ints(2, 0), domain=ML),
    case("ArrayFeatureExtractor", WORDS[0], ints(1, 0, 1)[:, None], domain=ML),
    case("LinearRegressor", ROWS, targets=3, **LINEAR),
    *(
        case("LinearClassifier", ROWS, outputs=2, classlabels_ints=[5, 6, 7], post_transform=transform, **LINEAR)
        for transform in ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
    ),
    *(
        case(
            "LinearClassifier",
            ROWS,
            outputs=2,
            domain=ML,
            classlabels_strings=["no", "yes"],
            coefficients=[1.0, -2.0, 0.5],
            intercepts=[0.1],
            post_transform=transform,
        )
        for transform in ["NONE", "LOGISTIC"]
    ),
    case(
        "LinearRegressor",
        ROWS / 9,
        domain=ML,
        coefficients=[1.0, 0, 0],
        intercepts=[0.5],
        post_transform="PROBIT",
        atol=1e-4,
    ),
    case("ZipMap", ROWS, domain=ML, classlabels_strings=["a", "b", "c"]),
]


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES)
def test_agrees_with_its_oracle(op_type, inputs, options):
    check_node(op_type, inputs, **options)


def test_an_empty_sum_is_zero():
    assert_same(run_node("ReduceSum", [normal(0)], keepdims=0), np.float32(0))


@pytest.mark.parametrize("index", [ints(3), ints(-4), ints(0, 2**62), Const(3)])
def test_an_index_out_of_range_is_an_input_error(index):
    with pytest.raises(ow.InputError, match=r"'node' \(Gather\).*out of range for an axis of size 3"):
        run_node("Gather", [X, index])


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("Reshape", [X, ints(2**32, 2**32)], {}, "too large"),
        ("Reshape", [X, Const([2**32, 2**32])], {}, "too large"),
        ("Split", [X, Const([2**63 - 1, 2**63 - 1, 5])], {"outputs": 3}, "too large"),
        ("Split", [X], {"outputs": 2, "opset": 18, "num_outputs": 3}, "num_outputs is 3"),
        ("Expand", [np.float32(1), ints(0, 2**61, 2)], {}, "too large"),
        ("Gemm", [ROWS[:1], ROWS.T, normal(3, 7)], {}, r"\[3,7\] does not broadcast to \[1,7\]"),
        ("Scaler", [ROWS[:, :1]], {"domain": ML, "scale": [1.0, 2.0]}, r"\[2\] does not broadcast to \[7,1\]"),
        ("LeakyRelu", [WHOLE], {}, "must have a float dtype"),
    ],
)
def test_what_has_no_meaning_is_refused(op_type, inputs, options, message):
    with pytest.raises(ow.Error, match=message):
        run_node(op_type, inputs, **options)


def test_integers_that_are_not_sizes_may_wrap():
    assert_same(run_node("Mul", [Const([2**62]), Const([6])]), ints(-(2**63)))


def test_nothing_is_done_for_an_empty_result():
    assert run_node("ArgMax", [np.empty((2**50, 1, 0), np.float32)], axis=1).shape == (2**50, 1, 0)


def test_nan_is_the_largest_as_in_numpy():
    assert_same(run_node("ArgMax", [np.float32([1, np.nan, 5, np.nan])], keepdims=0), np.int64(1))
