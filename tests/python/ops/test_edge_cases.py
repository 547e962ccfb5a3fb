"""Empty inputs, loops that never run, and the ends of integer ranges."""

import numpy as np
import pytest

import onnxweld as ow
from support import Const, assert_same, check_node, ints, normal, parse, run_node


def empty(*shape, dtype=np.float32):
    return np.empty(shape, dtype)


def loop_over_rows(output, body):
    return parse(f"""g (float[N,M] X, int64 Count) => (Y) {{
        Y = Loop (Count, "") <body = b (int64 i, bool c) => (bool d, {output}) {{
            d = Identity (c)
            row = Gather (X, i)
            {body}
        }}>
    }}""")


@pytest.mark.parametrize("output", ["item", "float[M] item", "float[7,7] item"], ids=["untyped", "open", "wrong"])
def test_a_loop_with_no_iterations_keeps_the_shape_of_its_items(output):
    session = ow.InferenceSession(loop_over_rows(output, "item = Neg (row)"))
    for x in (normal(2, 3), empty(0, 3), empty(0, 5), normal(1, 4)):
        assert_same(session.run(None, {"X": x, "Count": np.array(len(x))}), [-x])


@pytest.mark.parametrize(
    ("output", "body", "expected"),
    [
        ("item", "item = NonZero (row)", empty(0, 1, 0, dtype=np.int64)),
        ("int64[1,2] item", "item = NonZero (row)", empty(0, 1, 2, dtype=np.int64)),
        ("float[4] item", "item = Add (row, i)", empty(0, 4)),
    ],
    ids=["open", "declared", "body cannot run"],
)
def test_what_cannot_be_foreseen_of_an_item_is_as_declared(output, body, expected):
    session = ow.InferenceSession(loop_over_rows(output, body))
    assert_same(session.run(None, {"X": empty(0, 3), "Count": np.array(0)}), [expected])


def test_an_item_that_is_neither_foreseen_nor_declared_is_an_error():
    model = loop_over_rows("item", "items = SequenceConstruct (row) item = SequenceAt (items, i)")
    with pytest.raises(ow.ModelError, match="'item' must declare its type"):
        ow.InferenceSession(model).run(None, {"X": empty(0, 3), "Count": np.array(0)})


def test_a_scan_of_no_steps_keeps_the_shape_of_its_items():
    session = ow.InferenceSession(
        parse("""g (float[M] Start, float[M,N] X) => (Last, Rows, Columns) {
            Last, Rows, Columns = Scan (Start, X) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [0, -1],
                body = b (float[M] total, float[M] x) => (float[M] next, float[M] row, column) {
                    next = Add (total, x)
                    row = Identity (next)
                    column = Identity (next)
                }>
        }""")
    )
    for x in (normal(3, 2), empty(3, 0), empty(5, 0)):
        start = normal(len(x))
        totals = start[:, None] + x.cumsum(1)
        assert_same(session.run(None, {"Start": start, "X": x}), [start + x.sum(1), totals.T, totals])


def test_a_batched_scan_takes_an_empty_batch():
    model = parse(
        """g (float[B,M] Start, float[B,N,M] X) => (Last, Totals) {
            Last, Totals = Scan ("", Start, X) <
                num_scan_inputs = 1,
                body = b (float[M] total, float[M] x) => (float[M] next, float[M] item) {
                    next = Add (total, x)
                    item = Identity (next)
                }>
        }""",
        opset=8,
    )
    results = ow.InferenceSession(model).run(None, {"Start": empty(0, 2), "X": empty(0, 3, 2)})
    assert_same(results, [empty(0, 2), empty(0, 3, 2)])


def test_empty_weights_take_no_time_however_many_columns_they_have():
    columns = 2**50
    assert run_node("MatMul", [empty(0, 0), Const(empty(0, columns))]).shape == (0, columns)


@pytest.mark.parametrize("bounds", [(-(2**31), 2**31 - 1, 2**30), (2**31 - 1, -(2**31), -(2**30))])
def test_a_range_may_span_its_whole_type(bounds):
    expected = np.arange(*ints(*bounds)).astype(np.int32)
    check_node("Range", [np.array(bound, np.int32) for bound in bounds], oracle=lambda *_: [expected])


def test_an_empty_input_that_concat_leaves_out_does_not_decide_the_shape():
    model = parse("""g (float[0,0] Nothing, float[N,M] X) => (Y, Extents) {
        Y = Concat <axis = 0> (Nothing, X)
        Extents = Shape <start = 1> (Y)
    }""")
    x = normal(2, 3)
    assert_same(ow.InferenceSession(model).run(None, {"Nothing": empty(0, 0), "X": x}), [x, ints(3)])


def test_concat_refuses_an_empty_misfit_that_would_lengthen_the_axis():
    with pytest.raises(ow.InputError, match="cannot be joined on axis 1"):
        run_node("Concat", [normal(4, 8), empty(0, 5)], axis=1)
