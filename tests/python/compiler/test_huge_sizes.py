"""Sizes near the end of int64 give the right result or a clear error, and never wrap round."""

import numpy as np
import pytest

import onnxweld as ow
from support import assert_same, ints, normal, parse

LEAST, MOST = -(2**63), 2**63 - 1


def sessions(signature, body, **constants):
    """With the constants fed, so that they are symbols, and then with them fixed; each optimised and as written."""
    declared = {name: f"int64[{len(values)}] {name}" for name, values in constants.items()}
    fixed = ", ".join(f"{declared[name]} = {{{', '.join(map(str, constants[name]))}}}" for name in constants)
    for optimize in (True, False):
        model = parse(f"g ({signature}, {', '.join(declared.values())}) => (Y) {{ {body} }}")
        yield model, optimize, {name: ints(*values) for name, values in constants.items()}
        yield parse(f"g ({signature}) => (Y) <{fixed}> {{ {body} }}"), optimize, {}


def check(body, x, expected, **constants):
    """`expected` is a result, or None for a refusal."""
    for model, optimize, feeds in sessions(f"float[{','.join('?' * x.ndim)}] X", body, **constants):
        if expected is not None:
            assert_same(ow.InferenceSession(model, optimize=optimize).run(None, {"X": x, **feeds}), [expected])
            continue
        with pytest.raises(ow.Error, match="too large"):
            ow.InferenceSession(model, optimize=optimize).run(None, {"X": x, **feeds})


@pytest.mark.parametrize(
    "shape", [(2**62, 2**62, 0), (0, 2**62, 2**62), (2**62, 0, 2**62), (2**32, 2**32, 1), (2**62, 1, 1)]
)
@pytest.mark.parametrize("reader", ["Y = ReduceSum(e)", "Y = Relu(e)", "t = Transpose(e) Y = ArgMax<axis=1>(t)"])
def test_extents_whose_product_overflows_are_refused_even_if_another_is_zero(shape, reader):
    check(f"e = Expand(X, S) {reader}", normal(1), None, S=shape)


@pytest.mark.parametrize("shape", [(2**59, 0), (0, 2**59), (2**30, 0, 2**29)])
def test_an_empty_tensor_may_have_huge_extents(shape):
    x = np.empty(shape, np.float32)
    check("e = Exp(X) s = Softmax(e) Y = Transpose(s)", x, x.T, S=[0])
    check("e = Exp(X) Y = ReduceSum<keepdims=0>(e)", x, np.float32(0), S=[0])
    check("e = Exp(X) Y = Slice(e, S, E)", x, x[2**29 :], S=[2**29], E=[MOST])
    check("e = Exp(X) Y = Reshape<allowzero=1>(e, S)", x, x.reshape(0, 2**58, 2), S=[0, 2**58, 2])


def test_a_sum_of_extents_that_overflows_is_refused():
    body = "e = Expand(X, S) b = Cast<to=9>(e) Y = Concat<axis=0>(b, b, b, b, b, b, b, b)"
    check(body, normal(1), None, S=[2**60, 0])


def test_temporaries_that_overflow_only_together_are_refused():
    each = " ".join(f"t{i} = CumSum({f't{i - 1}' if i else 'e'}, A)" for i in range(8))
    body = f"e = Expand(X, S) {each} s = Sum(t7, t6, t5, t4, t3, t2, t1, t0) Y = ReduceSum(s)"
    check(body, normal(1), None, S=[2**59], A=[0])


@pytest.mark.parametrize(("start", "end", "step"), [(0, MOST, MOST), (MOST, LEAST, LEAST), (LEAST, MOST, 2**62)])
def test_a_slice_may_take_the_longest_step(start, end, step):
    x = normal(3, 4)
    check("s = Slice(X, S, E, A, D) Y = Neg(s)", x, -x[start:end:step], S=[start], E=[end], A=[0], D=[step])


@pytest.mark.parametrize(
    ("op", "right", "expected"), [("Div", -1, LEAST), ("Mod", -1, 0), ("Add", -1, MOST), ("Mul", 2, 0)]
)
def test_integers_made_from_sizes_wrap_round_as_any_others_do(op, right, expected):
    check(f"n = Shape(X) a = Mul(n, L) Y = {op}(a, R)", normal(2), ints(expected), L=[LEAST // 2], R=[right])


def test_a_structure_does_not_serve_sizes_at_which_its_arithmetic_overflows():
    session = ow.InferenceSession(
        parse(f"g (float[N] X) => (Y) <int64 k = {{{2**61}}}> {{ n = Size(X) Y = Mul(n, k) }}")
    )
    assert [session.run(None, {"X": normal(n)})[0] for n in (3, 4, 8, 2)] == [3 * 2**61, LEAST, 0, 2**62]
