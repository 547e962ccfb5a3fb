"""Each way that a kernel may share its work, at sizes that take several warps, blocks or launches."""

import ml_dtypes
import numpy as np
import pytest

import onnxweld as ow
from against_cpu import check, check_node
from support import Const, assert_same, ints, node_model, normal, parse
from support.forests import Branch, by_ids, forest_model, grow, leaf

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 3e38, -1.5, 2.5, 65520, 2**31, -(2**63), 1e19, 6e-8]
NUMBERS = [np.float32, np.float64, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def whole(*shape, high=5, dtype=np.int64):
    return np.random.default_rng(shape).integers(-high if np.dtype(dtype).kind != "u" else 0, high, shape).astype(dtype)


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_casts_of_special_values_are_the_cpus_bit_for_bit(source):
    targets = {"float16": 10, "bfloat16": 16, "int8": 3, "uint8": 2, "int32": 6, "uint32": 12, "int64": 7, "uint64": 13}
    body = " ".join(f"y{code} = Cast<to={code}>(x)" for code in targets.values())
    outputs = ", ".join(f"{name}[N] y{code}" for name, code in targets.items())
    model = parse(f"g ({'float' if source == np.float32 else 'double'}[N] x) => ({outputs}) {{ {body} }}")
    near_ties = (1 + np.arange(1, 64) * 2.0**-11)[:, None] + [-(2.0**-40), 0, 2.0**-40]
    check(model, {"x": np.concatenate([SPECIAL, near_ties.ravel()]).astype(source)}, tolerance=0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_is_read_exactly(dtype):
    with np.errstate(invalid="ignore"):
        check_node("Cast", [np.arange(2**16, dtype=np.uint16).view(dtype)], to=1, tolerance=0)


def test_gelu_keeps_its_digits_far_into_the_tail():
    model, feeds = node_model("Gelu", [np.float32([*np.linspace(-12, 6, 999), np.inf, -np.inf, np.nan])], opset=20)
    on_gpu, on_cpu = (ow.InferenceSession(model, device=device).run(None, feeds) for device in ("cuda", "cpu"))
    assert_same(on_gpu, on_cpu, rtol=10 * np.finfo(np.float32).eps, atol=0)


@pytest.mark.parametrize("dtype", NUMBERS[2:])
def test_integers_wrap_and_divide_as_on_the_cpu(dtype):
    limits = np.iinfo(dtype)
    values = np.array(
        [limits.min, limits.max, limits.max // 3, 1, 7, -1 % (limits.max + 1) if limits.min == 0 else -1], dtype
    )
    name = np.dtype(dtype).name
    model = parse(
        f"g ({name}[N,1] a, {name}[M] b) => (s, p, q, m, t) "
        "{ s = Sub(a, b) p = Mul(a, b) q = Div(a, b) m = Mod(a, b) t = Mod<fmod=1>(a, b) }"
    )
    check(model, {"a": values[:, None], "b": values[values != 0]})


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3000, 5), [1]),
        ((9, 700), [1]),
        ((700, 70), [0]),
        ((70_000,), [0]),
        ((30_000, 3), [0]),
        ((20, 3, 1100), [0, 2]),
        ((4, 0), [1]),
    ],
    ids=str,
)
def test_reductions_and_what_spreads_them(shape, axes):
    model = parse(
        f"g (x) => (y, deviation, top) <int64[{len(axes)}] axes = {{{str(axes)[1:-1]}}}> {{"
        "mean = ReduceMean(x, axes) centred = Sub(x, mean) squares = Mul(centred, centred) "
        "variance = ReduceMean(squares, axes) deviation = Sqrt(variance) y = Div(centred, deviation) "
        "top = ReduceMax(x, axes) }",
        opset=18,
    )
    check(model, {"x": normal(*shape) + 3})


def test_a_long_sum_of_float32_loses_nothing():
    model, feeds = node_model("ReduceSum", [np.full(3_000_000, 0.1, np.float32)])
    assert ow.InferenceSession(model, device="cuda").run(None, feeds)[0] == pytest.approx(300_000, rel=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("left", "right", "body"),
    [
        ((70, 33), (33, 90), "y = MatMul(a, b)"),
        ((33, 70), (90, 33), "y = Gemm<transA=1, transB=1>(a, b)"),
        ((2, 3, 7, 5), (5, 1), "y = MatMul(a, b)"),
        ((7, 5), (4, 5, 3), "y = MatMul(a, b)"),
        ((3, 7, 4, 5), (3, 1, 5, 6), "t = Transpose<perm=[0,2,1,3]>(a) y = MatMul(t, b)"),
        ((12, 70, 2, 5), (12, 1, 5, 66), "t = Transpose<perm=[0,2,1,3]>(a) y = MatMul(t, b)"),
        ((9, 8), (7, 5), "s = Slice(a, one, end, one) y = MatMul(s, b)"),
        ((9, 8), (4, 5), "s = Slice(a, one, end, one, two) y = MatMul(s, b)"),
        ((4, 0), (0, 5), "y = MatMul(a, b)"),
    ],
    ids=str,
)
def test_products_of_any_strides(left, right, body, dtype):
    model = parse(f"g (a, b) => (y) <int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] end = {{99}}> {{ {body} }}")
    check(model, {"a": normal(*left, dtype=dtype), "b": normal(*right, dtype=dtype)})


def test_a_product_of_bytes_takes_off_a_zero_point_for_each_row_and_column():
    left, right = whole(70, 40, high=255, dtype=np.uint8), whole(40, 67, high=127, dtype=np.int8)
    check_node("MatMulInteger", [left, right, left[:, 0], right[0]])


@pytest.mark.parametrize(
    ("op_type", "images", "weights", "attributes"),
    [
        ("Conv", (2, 5, 9, 11), (70, 5, 3, 2), {"pads": [1, 0, 2, 1], "strides": [1, 2], "dilations": [2, 1]}),
        ("Conv", (1, 6, 40), (20, 3, 13), {"group": 2}),
        ("Conv", (1, 2, 4, 5, 6), (9, 2, 2, 3, 1), {"auto_pad": "SAME_LOWER"}),
        ("Conv", (2, 6, 9, 9), (6, 1, 3, 3), {"group": 6}),
        ("Conv", (2, 9, 33, 33), (8, 9, 31, 31), {}),
        ("Conv", (2, 50, 4, 5), (18, 25, 3, 3), {"group": 2}),
        ("ConvTranspose", (1, 40, 3, 3), (40, 9, 2, 2), {"strides": [2, 1]}),
        ("Conv", (1, 1, 3), (1, 1, 2), {"dilations": [2**30], "pads": [2**30, 0]}),
        ("ConvTranspose", (2, 4, 5, 6), (4, 9, 3, 2), {"strides": [2, 3], "pads": [1, 0, 0, 1], "group": 2}),
        ("ConvTranspose", (1, 3, 7), (3, 2, 4), {"strides": [2], "output_padding": [1], "dilations": [2]}),
    ],
    ids=str,
)
def test_convolutions(op_type, images, weights, attributes):
    check_node(op_type, [normal(*images), normal(*weights)], **attributes)


def test_an_infinite_weight_of_a_transposed_convolution_reaches_only_where_its_tap_lands():
    weights = normal(2, 8, 2, 2)
    weights[0, 0, 0, 0] = np.inf
    check_node("ConvTranspose", [normal(1, 2, 3, 3), weights], strides=[2, 2])


@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("MaxPool", {"outputs": 2, "storage_order": 1, "dilations": [2, 1]}),
        ("AveragePool", {"count_include_pad": 1}),
        ("AveragePool", {}),
        ("LpPool", {"p": 3}),
    ],
    ids=str,
)
def test_pools(op_type, options):
    images = normal(2, 3, 12, 14)
    images[0, 0, 4, 4] = np.nan
    window = {"kernel_shape": [3, 4], "pads": [1, 2, 1, 0], "strides": [2, 3], "ceil_mode": 1}
    check_node(op_type, [images], opset=19, **window, **options)


@pytest.mark.parametrize("options", [{}, {"is_causal": 1}, {"mask": "float"}, {"mask": "bool"}], ids=str)
def test_attention_is_one_kernel(options):
    options = dict(options)
    hides_a_query = (normal(70, 150) > 0) & (np.arange(70) != 3)[:, None]
    masks = {None: [], "float": [normal(2, 1, 1, 150)], "bool": [hides_a_query]}[options.pop("mask", None)]
    inputs = [normal(2, 4, 70, 20), normal(2, 2, 150, 20), normal(2, 2, 150, 72), *masks]
    model, feeds = node_model("Attention", inputs, opset=23, **options)
    check(model, feeds)
    names = " ".join(row["name"] for row in ow.profile(model, feeds, device="cuda", repeat=1, number=1).rows)
    assert "(Attention)" in names
    assert "(MatMul)" not in names


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_repeated_updates_apply_in_order(reduction):
    options = {"reduction": reduction, "opset": 18, "tolerance": 0}
    check_node("ScatterND", [normal(9, 5), whole(300, 1, high=9), normal(300, 5)], **options)
    check_node("ScatterElements", [normal(3, 9, 2), whole(2, 200, 2, high=9), normal(2, 200, 2)], axis=1, **options)


def test_gathers():
    check_node("Gather", [normal(3, 9, 40), whole(5, 7, high=9, dtype=np.int32)], axis=1)
    check_node("GatherElements", [normal(4, 9, 40), whole(3, 20, 40, high=9)], axis=1)
    check_node("GatherND", [normal(3, 5, 6, 7), whole(3, 30, 2)], batch_dims=1)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("shape", "axis", "k"), [((5, 900), 1, 4), ((300, 7), 0, 16), ((3, 200, 2), 1, 200)], ids=str)
def test_top_k_breaks_ties_and_orders_nan(shape, axis, k, largest):
    x = whole(*shape, high=20).astype(np.float32)
    x[x == 7], x[x == 8] = np.nan, -0.0
    check_node("TopK", [x, Const(ints(k))], outputs=2, axis=axis, largest=largest)
    check_node("ArgMax" if largest else "ArgMin", [x], axis=axis, select_last_index=k % 3 == 1)


def test_the_whole_order_of_a_long_axis_is_left_to_the_cpu():
    check_node("TopK", [normal(9000), Const(ints(9000))], outputs=2, on_cpu=["TopK"])


@pytest.mark.parametrize(("shape", "axis"), [((3, 3000), 1), ((500, 6), 0), ((400, 3), 1)], ids=str)
def test_running_totals(shape, axis):
    check_node("CumSum", [whole(*shape), Const(axis)], exclusive=1, reverse=1)
    check_node("CumSum", [normal(*shape), Const(axis)])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(mode):
    check_node("Pad", [normal(4, 5, 6), ints(0, 7, -1, 2, -1, 9)], mode=mode, opset=19)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizes(mode):
    x = normal(2, 3, 9, 11)
    check_node("Resize", [x, None, Const([1, 1, 1.7, 0.6], np.float32)], mode=mode)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "axes": [2, 3]}
    check_node("Resize", [x, Const([-0.2, 0, 0.9, 1.3], np.float32), None, ints(5, 20)], mode=mode, opset=19, **crop)


@pytest.mark.parametrize("aggregate", ["SUM", "MIN", "MAX"])
@pytest.mark.parametrize(
    ("rows", "features", "targets"), [(1, 6, 1), (700, 6, 3), (5, 6, 40), (700, 100, 1), (70, 500, 1)]
)
def test_trees(rows, features, targets, aggregate):
    rng = np.random.default_rng(0)

    def branch(yes, no):
        mode = rng.choice(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
        return Branch(mode, int(rng.integers(features)), float(rng.integers(-4, 4)), yes, no, rng.random() < 0.5)

    trees = [grow(rng, 20, branch, lambda: leaf(rng.standard_normal(), int(rng.integers(targets)))) for _ in range(50)]
    x = whole(rows, features).astype(np.float32)
    x[x == 4] = np.nan
    check(*forest_model("TreeEnsembleRegressor", x, n_targets=targets, aggregate_function=aggregate, **by_ids(trees)))
