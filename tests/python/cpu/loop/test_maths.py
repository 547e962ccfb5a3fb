"""The accuracy of the maths functions and of reductions, on every executor and SIMD target."""

import ctypes

import numpy as np
import pytest
import scipy.special

import onnxweld as ow
from support import Const, node_model, normal, parse, run_node

pytestmark = pytest.mark.usefixtures("executor")


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result of the plain type to a Python float."""


def from_libm(name):
    """A function of the C library in long double, since scipy has it only in float64."""
    function = ctypes.CFUNCTYPE(LongDouble, LongDouble)((name, ctypes.CDLL("libm.so.6")))

    def of_array(x):
        results = (function(LongDouble.from_buffer_copy(value.tobytes())) for value in x)
        return np.frombuffer(b"".join(map(bytes, results)), np.longdouble)

    return of_array


# Each is computed in long double.
EXACT = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Sin": np.sin,
    "Cos": np.cos,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": from_libm("erfl"),
    "Gelu": lambda x: x * from_libm("erfcl")(-x / np.sqrt(np.longdouble(2))) / 2,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Log1p": np.log1p,
    "Expm1": np.expm1,
}


def arguments(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(random.bytes(20_000 * limits.bits // 8), dtype)
    ranges = [random.uniform(-width, width, 20_000) for width in (1.5, 20, 110, 760, 2e4)]
    turns = np.arange(-2000, 2000) * np.pi / 2
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.tiny, limits.smallest_subnormal]
    return random.permutation(np.concatenate([any_bits, *(np.asarray(x, dtype) for x in (*ranges, turns, special))]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op_type", EXACT)
def test_is_within_four_ulp_over_the_whole_range(op_type, dtype):
    with np.errstate(all="ignore"):
        x = arguments(dtype)
        exact = EXACT[op_type](x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        got = run_node(op_type, [x], opset=29)
        finite = np.isfinite(rounded)
        ulps = np.abs(got - exact)[finite] / np.spacing(np.minimum(np.abs(rounded[finite]), np.finfo(dtype).max / 2))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert ulps.max() <= 4, f"at {x[finite][ulps.argmax()]!r}"
    signed = (x == 0) & ~np.isnan(rounded)  # A NaN's sign is the processor's own.
    np.testing.assert_array_equal(np.signbit(got[signed]), np.signbit(rounded[signed]))


def test_special_values_from_the_manual():
    np.testing.assert_allclose(run_node("Sigmoid", [np.float32(-18)]), 1.523e-8, rtol=1e-4)
    assert np.isnan(run_node("Max", [np.float32("nan"), np.float32(10)]))
    assert np.isnan(run_node("Max", [np.float32(10), np.float32("nan")]))
    assert run_node("Pow", [np.float32(-3), np.float32(2)]) == 9
    assert run_node("Pow", [np.float32(-3), Const(2, np.float32)]) == 9


@pytest.mark.parametrize("op_type", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_nan_survives_a_reduction_wherever_it_sits(op_type):
    for length in (2, 3, 4, 5, 16, 70, 1100):
        x = np.where(np.eye(length + 1, length), np.nan, normal(length + 1, length)).astype(np.float32)
        by_row = run_node(op_type, [x, Const([1])], opset=18, keepdims=0)
        np.testing.assert_array_equal(np.isnan(by_row), np.arange(length + 1) < length)
        assert np.isnan(run_node(op_type, [x, Const([0])], opset=18)).all()


@pytest.mark.parametrize(("shape", "axis"), [((10_000_000,), 0), ((10_000_000, 2), 0), ((2, 10_000_000), 1)])
def test_ten_million_tenths_sum_to_a_million(shape, axis):
    np.testing.assert_allclose(run_node("ReduceSum", [np.full(shape, 0.1, np.float32), Const([axis])]), 1e6, rtol=1e-6)


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_a_sum_has_the_same_bits_at_any_thread_count(axes):
    model, feeds = node_model("ReduceSum", [normal(30_001, 67), Const(axes)])
    one, many = (ow.InferenceSession(model, threads=threads).run(None, feeds)[0] for threads in (1, 8))
    assert one.tobytes() == many.tobytes()


@pytest.mark.parametrize("shape", [(3, 50_000), (50_000, 3), (1, 9000), (700, 700)])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_is_right_when_a_row_spans_many_tiles(shape, axis):
    x = 5 * normal(*shape)
    expected = scipy.special.softmax(x.astype(np.float64), axis)
    np.testing.assert_allclose(run_node("Softmax", [x], axis=axis), expected, rtol=1e-5)


@pytest.mark.parametrize("bound", [0.5, 0.0, np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_bound_keeps_nan_on_either_side(bound, dtype):
    x = np.tile(np.array([np.nan, -np.inf, -1, 0, 1, np.inf, -np.nan], dtype), 11)
    for op_type, oracle in (("Min", np.minimum), ("Max", np.maximum)):
        for inputs in ([x, Const(np.array(bound, dtype))], [Const(np.array(bound, dtype)), x]):
            np.testing.assert_array_equal(run_node(op_type, inputs), oracle(x, bound))


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
@pytest.mark.parametrize("shape", [(3, 7), (40, 130), (9000, 10)])
def test_a_sum_of_negated_terms(shape, axes):
    x = np.round(3 * normal(*shape))
    body = "n = Neg(X) Y = ReduceSum(n, axes) Z = Sub(n, Y)"
    for outputs in ("Y", "Y, Z"):
        model = parse(f"g (float[N,M] X) => ({outputs}) <int64[{len(axes)}] axes = {set(axes)}> {{ {body} }}")
        total = (-x).sum(tuple(axes), keepdims=True)
        for got, expected in zip(ow.InferenceSession(model).run(None, {"X": x}), (total, -x - total), strict=False):
            np.testing.assert_array_equal(got, expected)
