import signal
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxweld as ow
from onnxweld import _core
from support import Const, assert_same, check_node, ints, node_model, normal, on_onnxruntime, parse, steps_of

X = normal(4, 3)


def check(model, *feed_sets):
    """It agrees with onnxruntime on each set of inputs in turn: fused, unfused, and written out again."""
    loaded = _core.Model.from_bytes(model.SerializeToString())
    written = [loaded.to_bytes(), loaded.exported().to_bytes(), loaded.decomposed().to_bytes()]
    sessions = [ow.InferenceSession(model, optimize=False), *map(ow.InferenceSession, [model, *written])]
    for feeds in feed_sets:
        expected = on_onnxruntime(model, feeds)
        for session in sessions:
            assert_same(session.run(None, feeds), expected)
        for again in written:
            assert_same(on_onnxruntime(again, feeds), expected)


def test_a_branch_reads_outer_values_that_no_outer_node_uses():
    model = parse("""g (bool C, float[N,3] X) => (float[N,3] Y) <float[3] W = {1, 2, 3}> {
        e = Exp(X)
        y = If<then_branch = a () => (float[N,3] p) { p = Mul(X, W) },
               else_branch = b () => (float[N,3] q) {
                   n = Not(C)
                   q = If<then_branch = c () => (float[N,3] r) { r = Add(e, W) },
                          else_branch = d () => (float[N,3] s) { s = Identity(X) }>(n) }>(C)
        Y = Neg(y) }""")
    check(model, *({"C": np.array(c), "X": x} for c in (True, False) for x in (X, X[:1])))


@pytest.mark.parametrize(("condition", "place"), [("C", ""), ("computed", r"'Y' \(If\): ")])
def test_a_branch_that_is_not_taken_cannot_fail(condition, place):
    branches = "then_branch = a () => (p) { p = Neg(X) }, else_branch = b () => (q) { q = Div(zero, zero) }"
    model = parse(f"""g (bool C, int64[1] X) => (Y) <int64[1] zero = {{0}}> {{
        positive = Greater(X, zero)  computed = And(C, positive)  Y = If<{branches}>({condition}) }}""")
    session = ow.InferenceSession(model)
    assert_same(session.run(None, {"C": np.array(True), "X": ints(2)}), [ints(-2)])
    with pytest.raises(ow.InputError, match=place + r"node 'q' \(Div\).*divided by zero"):
        session.run(None, {"C": np.array(False), "X": ints(2)})


def test_a_condition_that_is_an_input_is_true_for_any_byte_but_zero():
    branches = "then_branch = a () => (p) { p = Neg(X) }, else_branch = b () => (q) { q = Identity(X) }"
    session = ow.InferenceSession(
        parse(f"g (bool[1] C, int64[1] X) => (Y, Z) {{ Y = If<{branches}>(C)  Z = Cast<to = 7>(C) }}")
    )
    for byte in (255, 0, 1, 2):
        got = session.run(None, {"C": np.uint8([byte]).view(bool), "X": ints(5)})
        assert_same(got, [ints(-5 if byte else 5), ints(byte != 0)])


def test_a_condition_on_sizes_costs_no_step():
    model = parse("""g (float[N,3] X) => (float[N,3] Y) <int64 nine = {9}> {
        e = Exp(X) n = Size(X) c = Less(n, nine)
        Y = If<then_branch = a () => (float[N,3] p) { p = Neg(e) },
               else_branch = b () => (float[N,3] q) { q = Sqrt(e) }>(c) }""")
    check(model, {"X": X}, {"X": X[:2]}, {"X": X[:3]})
    assert steps_of(model, {"X": X}) == [["e", "q"]]


LOOP = parse("""g (int64 M, bool C, float[N,3] X) => (float[K,3] Y, float[T,3] S) <float limit = {11}> {
    Y, S = Loop<body = b (int64 i, bool go, float[K,3] rows) => (bool more, float[J,3] longer, float[3] sum) {
        f = Cast<to=1>(i) scaled = Mul(X, f) longer = Concat<axis=0>(rows, scaled)
        sum = ReduceMean<axes=[0], keepdims=0>(longer)
        more = Less(f, limit) }>(M, C, X) }""")


def test_a_loop_stops_at_its_count_or_its_condition_while_its_state_grows():
    check(
        LOOP, *({"M": np.array(m), "C": np.array(c), "X": X} for m, c in [(3, True), (99, True), (0, True), (5, False)])
    )


def test_a_profile_adds_up_each_step_of_a_body_over_the_iterations():
    few, many = (
        ow.profile(LOOP, {"M": np.array(m), "C": np.array(True), "X": X}, repeat=2, number=1).rows for m in (2, 8)
    )
    assert [(row["op_type"], row["depth"]) for row in few[:1]] == [("Loop", 0)]
    assert [row["nodes"] for row in few] == [row["nodes"] for row in many]
    assert {node for row in many[1:] if row["depth"] == 1 for node in row["nodes"]} == {
        "f",
        "scaled",
        "longer",
        "sum",
        "more",
    }


def test_a_signal_stops_an_endless_loop():
    endless = parse("""g (float X) => (Y) { Y = Loop<body = b (i, go, x) => (go, y) { y = Neg(x) }>("", "", X) }""")
    session = ow.InferenceSession(endless)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"X": np.float32(1)})


SUMMING = onnx.parser.parse_graph(
    "b (float[3] s, float[3] x) => (float[3] t, float[3] y) { t = Add(s, x) y = Mul(t, x) }"
)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {}),
        (X.T, {"scan_input_axes": [-1], "scan_input_directions": [1]}),
        (X, {"scan_output_axes": [1], "scan_output_directions": [1]}),
    ],
)
def test_scan_walks_any_axis_either_way(x, options):
    check_node("Scan", [normal(3), x], outputs=2, body=SUMMING, num_scan_inputs=1, **options)


def test_scan_of_opset_8_takes_a_batch_of_lengths():
    inputs = [ints(4, 2), normal(2, 3), normal(2, 4, 3)]
    model, feeds = node_model("Scan", inputs, outputs=2, opset=8, body=SUMMING, num_scan_inputs=1, directions=[1])
    assert_same(ow.InferenceSession(model).run(None, feeds), on_onnxruntime(model, feeds))


def test_scanning_nothing_gives_the_state_and_an_empty_stack():
    model, feeds = node_model("Scan", [normal(3), X[:0]], outputs=2, body=SUMMING, num_scan_inputs=1)
    assert_same(ow.InferenceSession(model).run(None, feeds), [normal(3), X[:0]])


@pytest.mark.parametrize(
    ("inputs", "options"),
    [([X], {"keepdims": 0, "axis": 1}), ([X, np.int64(3)], {}), ([X, Const([2, 0, 1])], {"axis": -1})],
)
def test_split_to_sequence(inputs, options):
    check_node("SplitToSequence", inputs, **options)


def test_sequences_go_in_and_out_and_own_their_memory():
    model = parse("""g (seq(float[N]) S, float[M] X, int64 P) => (seq(float[N]) T, float[K] Y, int64 L) {
        a = SequenceInsert(S, X, P) b = SequenceMap<body = m (float[N] x) => (float[N] y) { y = Abs(x) }>(a)
        T = SequenceErase(a) Y = ConcatFromSequence<axis=0>(b) L = SequenceLength(T) }""")
    feeds = {"S": [normal(2), normal(3)], "X": normal(1), "P": np.array(-1)}
    check(model, feeds, {**feeds, "P": np.array(2)})
    session = ow.InferenceSession(model)
    assert not np.shares_memory(session.run(None, feeds)[0][0], feeds["S"][0])
    with pytest.raises(ow.InputError, match="position 3 is out of range for a sequence of 2"):
        session.run(None, {**feeds, "P": np.array(3)})
    with pytest.raises(ow.InputError, match=r"input 'S': expected seq\(tensor\(float\)\)"):
        session.run(None, {**feeds, "S": [ints(1)]})


def test_an_optional_input_may_be_left_out():
    session = ow.InferenceSession(
        parse("""g (optional(float[N]) X) => (Y) { c = OptionalHasElement(X)
        Y = If<then_branch = a () => (p) { x = OptionalGetElement(X) p = Neg(x) },
               else_branch = b () => (q) { q = Constant<value_floats=[7.0]>() }>(c) }""")
    )
    assert_same(session.run(None, {"X": X[0]}), [-X[0]])
    for feeds in ({}, {"X": None}):
        assert_same(session.run(None, feeds), [np.float32([7])])


def test_a_sequence_where_a_tensor_belongs_is_a_model_error():
    with pytest.raises(ow.ModelError, match="'s' is not a tensor"):
        ow.InferenceSession(parse("g (float[N] X) => (Y) { s = SequenceConstruct(X) Y = Neg(s) }")).run(
            None, {"X": X[0]}
        )


FUNCTIONS = """<ir_version: 10, opset_import: ["" : 17, "local" : 1]>
    g (float[N,3] X) => (float[N,3] Y) { a = local.Twice<slope=0.5>(X) Y = local.Leak(a) }
    <domain: "local", opset_import: ["" : 17, "local" : 1]>
    Twice <slope> (x) => (y) { h = local.Leak<alpha: float = @slope>(x) y = Add(h, h) }
    <domain: "local", opset_import: ["" : 17]>
    Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }"""


def test_functions_are_inlined_with_their_attributes_and_keep_their_names():
    model = onnx.parser.parse_model(FUNCTIONS)
    check(model, {"X": X})
    assert steps_of(model, {"X": X}) == [["a/h/y", "a/y", "Y/y"]]


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(ow.ModelError, match="calls itself"):
        ow.InferenceSession(onnx.parser.parse_model(FUNCTIONS.replace("h = local.Leak", "h = local.Twice")))


@pytest.mark.parametrize("indices", [ints(1, 5), ints(0, 1, 1, 2).reshape(2, 2)])
def test_a_sparse_initializer_is_made_dense(indices):
    model = parse("g (float[2,3] X) => (Y) { Y = Add(X, W) }")
    values = numpy_helper.from_array(np.float32([7, 9]), "W")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3]))
    assert_same(ow.InferenceSession(model).run(None, {"X": X[:2]}), [X[:2] + np.float32([[0, 7, 0], [0, 0, 9]])])


def test_a_loops_condition_of_unknown_shape_is_not_taken_for_a_scalar():
    model = parse("""g (int64 n, bool[1] given, float x) => (int64[R] s) <int64 first = {0}> {
        all = SequenceConstruct(given)
        go = SequenceAt(all, first)
        y = Loop(n, go) <body = b (int64 i, c) => (d, item) { d = Identity(c) item = Where(c, x, x) }>
        s = Shape <start = 1> (y) }""")
    feeds = {"n": np.array(3), "given": np.array([True]), "x": np.array(1, np.float32)}
    assert ow.InferenceSession(model).run(None, feeds)[0].tolist() == [1]
