"""Convolutions with constant weights, which run in NHWC, against torch in float64."""

import functools
import io
import itertools
import re

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional

import onnxweld as ow
from onnxweld.bench._suites._networks import mobilenet_v2
from support import Const, assert_close_to_largest, kernels_of, normal, on_onnxruntime, parse, run_node, steps_of

pytestmark = pytest.mark.usefixtures("executor")


def whole(*shape, seed=0):
    """Sums of products of these are exact, in any order."""
    return np.round(3 * normal(*shape, seed=seed))


def in_torch(function, *arrays, **options):
    return function(*(torch.tensor(x, dtype=torch.float64) for x in arrays), **options).float().numpy()


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


@pytest.mark.parametrize(("channels", "filters"), [(3, 13), (17, 64), (20, 1100), (130, 520)])
def test_im2col_is_exact_at_every_edge(channels, filters):
    windows = [((1, 1), 1, 0, 1), ((1, 1), 2, 1, 1), ((3, 3), 2, 1, 1), ((2, 3), 1, 3, 2)]
    for size, (taps, stride, pad, dilation) in itertools.product([(1, 1), (5, 7), (2, 50)], windows):
        x, w = whole(2, channels, *size), whole(filters, channels, *taps, seed=1)
        got = run_node("Conv", [x, Const(w)], strides=[stride] * 2, pads=[pad] * 4, dilations=[dilation] * 2)
        expected = in_torch(functional.conv2d, x, w, stride=stride, padding=pad, dilation=dilation)
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(("channels", "filters"), [(16, 16), (32, 32), (37, 70), (130, 65)])
def test_winograd_is_within_2e_5_of_the_largest_result(channels, filters):
    for shape, pad in [((1, 12, 12), 1), ((3, 13, 15), 1), ((2, 3, 150), 0), ((1, 1, 140), 5)]:
        x, w = normal(shape[0], channels, *shape[1:]), normal(filters, channels, 3, 3, seed=1)
        expected = in_torch(functional.conv2d, x, w, padding=pad)
        got = run_node("Conv", [x, Const(w)], pads=[pad] * 4)
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("dilations", [(2, 2), (1, 3), (4, 1), (8, 6)])
def test_dilated_tiles_of_winograd_interleave(dilations):
    for shape, pads in [((3, 33, 29), dilations), ((1, 50, 41), (0, 1))]:
        x, w = normal(shape[0], 20, *shape[1:]), normal(70, 20, 3, 3, seed=1)
        x[0, 3, 17, 16] = np.inf
        expected = in_torch(functional.conv2d, x, w, padding=pads, dilation=dilations)
        got = run_node("Conv", [x, Const(w)], pads=[*pads, *pads], dilations=list(dilations))
        bound = 2e-5 * np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(got, expected, rtol=0, atol=bound, strict=True)


def test_winograd_spreads_an_infinity_or_a_nan_no_further_than_its_window():
    x, w = normal(1, 32, 14, 14), normal(40, 32, 3, 3, seed=1)
    x[0, 3, 5, 5], x[0, 9, 13, 0] = np.inf, np.nan
    expected = in_torch(functional.conv2d, x, w, padding=1)
    assert (~np.isfinite(expected[0, 0])).sum() == 9 + 4
    np.testing.assert_allclose(run_node("Conv", [x, Const(w)], pads=[1] * 4), expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("channels", [13, 48, 1030])
def test_depthwise_convolutions_and_max_pools_keep_the_layout_and_are_exact(channels):
    for size, taps, stride, dilation in [((9, 23), 3, 1, 1), ((8, 8), 5, 2, 1), ((1, 2), 3, 1, 2), ((3, 40), 3, 3, 1)]:
        pad, window = taps // 2 * dilation, f"strides = [{stride}, {stride}]"
        x, w, d = whole(2, 2, *size), whole(channels, 2, 1, 1, seed=1), whole(channels, 1, taps, taps, seed=2)
        x[1, 0, 0, 1] = np.nan
        model = with_weights(
            f"""g (float[N, 2, H, W] x) => (float[N, C, A, B] y, float[N, C, E, F] p) {{
                c = Conv(x, w)
                y = Conv <group = {channels}, {window}, pads = {[pad] * 4}, dilations = {[dilation] * 2}> (c, d)
                p = MaxPool <kernel_shape = [3, 3], {window}, pads = [1, 1, 1, 1], ceil_mode = 1> (c) }}""",
            w=w,
            d=d,
        )
        y, p = ow.InferenceSession(model).run(None, {"x": x})
        c = in_torch(functional.conv2d, x, w)
        options = {"stride": stride, "padding": pad, "dilation": dilation, "groups": channels}
        np.testing.assert_array_equal(y, in_torch(functional.conv2d, c, d, **options), strict=True)
        pooled = in_torch(functional.max_pool2d, c, kernel_size=3, stride=stride, padding=1, ceil_mode=True)
        np.testing.assert_array_equal(p, pooled, strict=True)


BLOCK = """g (float[N, 32, H, W] x, float[N, 1, H, 1] z) => (float[N, K] y, float[N, 32, H, W] r) {
    a = Conv <pads = [1, 1, 1, 1]> (x, u, b)
    s = Mul(a, z)
    t = Relu(s)
    c = Conv(t, v)
    d = Add(c, t)
    r = Sigmoid(d)
    m = GlobalAveragePool(d)
    e = Mul(d, m)
    both = Concat <axis = 1> (e, x)
    smaller = AveragePool <kernel_shape = [1, 1], strides = [2, 2]> (both)
    f = Conv(smaller, k)
    y = Flatten(f) }"""


def block():
    return with_weights(
        BLOCK, u=normal(32, 32, 3, 3) / 17, b=normal(32), v=normal(32, 32, 1, 1) / 6, k=normal(16, 64, 1, 1)
    )


def test_the_layout_meets_other_operators_at_any_size_and_thread_count():
    one, many = (ow.InferenceSession(block(), threads=threads) for threads in (1, 4))
    for batch, height, width in [(1, 16, 16), (3, 5, 4), (1, 1, 1), (9, 40, 41), (2, 1, 200)]:
        feeds = {"x": normal(batch, 32, height, width), "z": normal(batch, 1, height, 1)}
        got = one.run(None, feeds)
        assert_close_to_largest(got, on_onnxruntime(block(), feeds))
        assert [x.tobytes() for x in got] == [x.tobytes() for x in many.run(None, feeds)]
    assert one.run(["r"], {"x": normal(0, 32, 4, 4), "z": normal(0, 1, 4, 1)})[0].shape == (0, 32, 4, 4)


def test_bias_activation_and_residual_are_epilogues():
    steps = steps_of(ow.extract(block(), ["r"]), {"x": normal(1, 32, 16, 16), "z": normal(1, 1, 16, 1)})
    assert ["a", "s", "t"] in steps
    assert any({"c", "d", "r"} <= set(step) for step in steps)


@pytest.mark.parametrize(("channels", "filters"), [(1, 12), (3, 32), (4, 150)])
def test_a_first_layer_reads_its_planes_without_a_copy_and_is_exact(channels, filters):
    windows = [((3, 3), 2, 1, 1), ((7, 6), 1, 3, 1), ((1, 1), 4, 200, 1), ((2, 3), 3, 5, 4)]
    for size, (taps, stride, pad, dilation) in itertools.product([(1, 16), (4, 301)], windows):
        x, w = whole(2, channels, *size), whole(filters, channels, *taps, seed=1)
        got = run_node("Conv", [x, Const(w)], strides=[stride] * 2, pads=[pad] * 4, dilations=[dilation] * 2)
        expected = in_torch(functional.conv2d, x, w, stride=stride, padding=pad, dilation=dilation)
        np.testing.assert_array_equal(got, expected, strict=True)
    text = "g (float[N, C, H, W] x) => (float[N, F, 1, 1] y) { c = Conv(x, w) y = GlobalMaxPool(c) }"
    assert [step for step in steps_of(with_weights(text, w=w), {"x": x}) if step != ["y"]] == [["c"]]


ENDINGS = {
    "e = Identity(c)": lambda c, b, t: c,
    "a = Add(b, c) e = Relu(a)": lambda c, b, t: np.maximum(c + b, 0),
    "a = Add(c, b) s = Add(t, a) e = Clip(s, low, high)": lambda c, b, t: np.clip(c + b + t, -20, 30),
    "s = Add(c, t) e = Min(s, high)": lambda c, b, t: np.minimum(c + t, 30),
    # The rest only look like a bias, a residual and a clip.
    "a = Min(c, high) e = Max(a, higher)": lambda c, b, t: np.maximum(np.minimum(c, 30), 40),
    "a = Relu(c) e = Add(a, t)": lambda c, b, t: np.maximum(c, 0) + t,
    "e = Max(c, b)": lambda c, b, t: np.maximum(c, b),
    "e = Max(c, nothing)": lambda c, b, t: c * np.nan,
    "e = Add(c, c)": lambda c, b, t: c + c,
    "e = Add(c, low)": lambda c, b, t: c - 20,
}
BOUNDS = {"low": np.float32(-20), "high": np.float32(30), "higher": np.float32(40), "nothing": np.float32("nan")}


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_follows_a_product_or_a_depthwise_convolution_is_exact_and_keeps_a_nan(ending):
    x, u, b = whole(2, 5, 5, 7), whole(21, 5, 1, 1, seed=1), whole(21, 1, 1, seed=2)
    x[1, 2, 0, 3] = np.nan
    t = in_torch(functional.conv2d, x, u)
    for w, groups in [(whole(21, 21, 3, 3), 1), (whole(21, 1, 3, 3), 21)]:
        text = f"""g (float[N, 5, H, W] x) => (float[N, 21, H, W] y, float[N, 21, 1, 1] other) {{
            t = Conv(x, u)
            other = GlobalMaxPool(t)
            c = Conv <group = {groups}, pads = [1, 1, 1, 1]> (t, w)
            {ending}
            y = MaxPool <kernel_shape = [1, 1]> (e) }}"""
        y, _ = ow.InferenceSession(with_weights(text, u=u, w=w, b=b, **BOUNDS)).run(None, {"x": x})
        expected = ENDINGS[ending](in_torch(functional.conv2d, t, w, padding=1, groups=groups), b, t)
        np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("kept", ["c", "a"])
def test_a_clip_between_equal_bounds_still_stores_what_comes_before_it(kept):
    x, u = whole(2, 5, 5, 7), whole(21, 5, 1, 1, seed=1)
    text = f"""g (float[N, 5, H, W] x) => (float[N, 21, H, W] y, float[N, 21, H, W] before) {{
        c = Conv(x, u)
        a = Max(c, high)
        e = Min(a, high)
        y = MaxPool <kernel_shape = [1, 1]> (e)
        before = MaxPool <kernel_shape = [1, 1]> ({kept}) }}"""
    y, before = ow.InferenceSession(with_weights(text, u=u, **BOUNDS)).run(None, {"x": x})
    c = in_torch(functional.conv2d, x, u)
    np.testing.assert_array_equal(before, c if kept == "c" else np.maximum(c, 30), strict=True)
    np.testing.assert_array_equal(y, np.full_like(c, 30), strict=True)


def inverted_block(channels, wide, ending, stride=1, pads=(1, 1, 1, 1), outputs=""):
    """A model of an expansion and a depthwise convolution, and the same as a function."""
    u, b, w = whole(wide, channels, 1, 1, seed=1), whole(wide, 1, 1, seed=2), whole(wide, 1, 3, 3, seed=3)
    text = f"""g (float[N, C, H, W] x) => (float[N, F, A, B] y {outputs}) {{
        c = Conv(x, u)
        {ending}
        d = Conv <group = {wide}, strides = {[stride] * 2}, pads = {list(pads)}> (e, w)
        r = Relu(d)
        y = MaxPool <kernel_shape = [1, 1]> (r) }}"""

    def expected(x):
        e = ENDINGS.get(ending, lambda c, b, t: np.clip(c + b, -20, 30))(in_torch(functional.conv2d, x, u), b, None)
        padded = np.pad(e, [(0, 0), (0, 0), pads[::2], pads[1::2]])
        return np.maximum(in_torch(functional.conv2d, padded, w, stride=stride, groups=wide), 0)

    return with_weights(text, u=u, b=b, w=w, **BOUNDS), expected


CLIPPED = "a = Add(c, b) e = Clip(a, low, high)"


@pytest.mark.parametrize("is_apart", [False, True])
@pytest.mark.parametrize(("channels", "wide", "longest"), [(3, 13, 40), (16, 96, 60), (190, 1030, 17)])
def test_an_expansion_and_its_depthwise_convolution_are_exact_at_every_edge(channels, wide, longest, is_apart):
    for stride, pads in [(1, (1, 1, 1, 1)), (2, (1, 1, 1, 1)), (2, (0, 0, 2, 2)), (1, (6, 4, 5, 0))]:
        model, expected = inverted_block(channels, wide, CLIPPED, stride, pads, ", float[N, F, H, W] e" * is_apart)
        session = ow.InferenceSession(model, threads=3)
        for batch, height, width in [(1, 1, 1), (2, 7, 6), (1, longest + 1, longest)]:
            x = whole(batch, channels, height, width)
            x[0, 0, -1, 0] = np.nan if height > 1 else 1
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected(x), strict=True)
    assert any({"c", "d"} <= set(step) for step in steps_of(model, {"x": x})) != is_apart


@pytest.mark.parametrize("ending", [ending for ending in ENDINGS if "t" not in re.findall(r"\w+", ending)])
def test_anything_may_lie_between_an_expansion_and_its_depthwise_convolution(ending):
    (model, expected), x = inverted_block(5, 21, ending), whole(2, 5, 6, 7)
    np.testing.assert_array_equal(ow.InferenceSession(model).run(None, {"x": x})[0], expected(x), strict=True)


@pytest.mark.parametrize("counts_padding", [False, True])
def test_average_pools_and_concat_keep_the_layout(counts_padding):
    x, u, v = whole(2, 5, 9, 24), whole(21, 5, 1, 1, seed=1), whole(12, 42, 1, 1, seed=2)
    c = in_torch(functional.conv2d, x, u)
    for taps, stride, pad in [(3, 1, 1), (3, 2, 1), (2, 2, 0), (5, 3, 2)]:
        text = f"""g (float[N, 5, H, W] x) => (float[N, 12, A, B] y) {{
            c = Conv(x, u)
            r = Relu(c)
            both = Concat <axis = 1> (c, r)
            p = AveragePool <kernel_shape = {[taps] * 2}, strides = {[stride] * 2}, pads = {[pad] * 4}, ceil_mode = 1,
                             count_include_pad = {int(counts_padding)}> (both)
            y = Conv(p, v) }}"""
        model = with_weights(text, u=u, v=v)
        options = {"stride": stride, "padding": pad, "ceil_mode": True, "count_include_pad": counts_padding}
        pooled = in_torch(functional.avg_pool2d, np.hstack([c, np.maximum(c, 0)]), kernel_size=taps, **options)
        expected = in_torch(functional.conv2d, pooled, v)
        got = ow.InferenceSession(model).run(None, {"x": x})[0]
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6 * np.abs(expected).max(), strict=True)
    assert steps_of(model, {"x": x}) == [["c", "r"], ["both"], ["p"], ["y"]]


def test_a_max_pool_far_larger_than_its_image_takes_no_memory_for_the_padding():
    side, x, u = 2_000_001, whole(1, 5, 3, 4), whole(21, 5, 1, 1, seed=1)
    text = f"""g (float[N, 5, H, W] x) => (float[N, 21, H, W] y) {{
        c = Conv(x, u)
        y = MaxPool <kernel_shape = {[side] * 2}, pads = {[side // 2] * 4}> (c) }}"""
    [y] = ow.InferenceSession(with_weights(text, u=u)).run(None, {"x": x})
    largest = in_torch(functional.conv2d, x, u).max(axis=(2, 3), keepdims=True)
    np.testing.assert_array_equal(y, np.broadcast_to(largest, (1, 21, 3, 4)), strict=True)


@functools.cache
def calibrated_mobilenet():
    """MobileNetV2's export, some small images, and torch's results for them in float64.

    With the statistics that batch norms start with, the signal fades at each layer, and only the last bias shows.
    """
    torch.manual_seed(0)
    network, exported = mobilenet_v2(), io.BytesIO()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.5, 2)
            torch.nn.init.normal_(layer.bias, 2, 0.5)
    x = torch.randn(3, 3, 72, 64)
    with torch.no_grad():
        network(torch.randn(16, 3, 72, 64))
        torch.onnx.export(network.eval(), (x,), exported, input_names=["x"], dynamo=False)
        return exported.getvalue(), x.numpy(), network.double()(x.double()).float().numpy()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_calibrated_mobilenet_matches_torch_and_depends_on_its_input():
    model, x, expected = calibrated_mobilenet()
    [got] = ow.InferenceSession(model, threads=2).run(None, {"x": x})
    assert_close_to_largest([got], [expected])
    for first, second in itertools.combinations(got, 2):
        assert np.abs(first - second).max() > 0.1 * np.abs(expected).max()
    assert got.tobytes() == ow.InferenceSession(model, threads=1).run(None, {"x": x})[0].tobytes()


def after_a_convolution(body, x, channels, **weights):
    """Runs a body on `c`, which is in NHWC, and holds `y` to onnxruntime's. The body's result goes through a Relu."""
    text = f"g (float[N, 2, H, W] x) => (float[A, B, C, D] y) {{ c = Conv(x, u) {body} y = Relu(r) }}"
    model = with_weights(text, u=whole(channels, 2, 1, 1, seed=1), **weights)
    assert_close_to_largest(ow.InferenceSession(model).run(None, {"x": x}), on_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 1), (1, 2), (40, 1)])
def test_a_sliding_window_of_any_width_is_exact(stride, dilation):
    for taps, width in itertools.product([(1, 2), (4, 4), (5, 5), (7, 7), (2, 9), (3, 13)], [3, 8, 27]):
        x, w, b = whole(2, 21, 6, width), whole(21, 1, *taps, seed=1), whole(21, seed=2)
        pads = [dilation * (side // 2) for side in taps]
        options = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads * 2, "group": 21}
        expected = in_torch(functional.conv2d, x, w, b, stride=stride, padding=pads, dilation=dilation, groups=21)
        np.testing.assert_array_equal(run_node("Conv", [x, Const(w), Const(b)], **options), expected, strict=True)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (9, 1), (8, 3), (13, 2)])
def test_a_pool_of_any_width_is_exact(taps, stride):
    x, options = whole(2, 19, 14, 23), {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [taps // 2] * 4}
    x[1, 4, 7, 9] = np.nan
    window = {"kernel_size": taps, "stride": stride, "padding": taps // 2}
    np.testing.assert_array_equal(run_node("MaxPool", [x], **options), in_torch(functional.max_pool2d, x, **window))
    for counts_padding in (False, True):
        expected = in_torch(functional.avg_pool2d, x, count_include_pad=counts_padding, **window)
        np.testing.assert_array_equal(
            run_node("AveragePool", [x], count_include_pad=counts_padding, **options), expected
        )


@pytest.mark.parametrize(("groups", "channels", "filters"), [(2, 1, 13), (3, 4, 16), (5, 17, 70), (8, 16, 12)])
def test_a_grouped_convolution_keeps_the_layout(groups, channels, filters):
    for taps, stride in [(1, 1), (3, 1), (3, 2)]:
        body = f"r = Conv <group = {groups}, strides = {[stride] * 2}, pads = {[taps // 2] * 4}> (c, w, b)"
        weights = {"w": whole(groups * filters, channels, taps, taps), "b": whole(groups * filters)}
        after_a_convolution(body, whole(2, 2, 13, 17), groups * channels, **weights)


@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("r = Pad(c, k)", np.int64([0, 1, 2, 0, 1, 3, -1, 4])),
        ('r = Pad <mode = "reflect"> (c, k)', np.int64([0, 0, 2, 1, 0, 0, 1, 3])),
        ('r = Resize(c, "", k)', np.float32([1, 1, 2, 3])),
        ('r = Resize(c, "", k)', np.float32([1, 0.5, 1, 2])),
        ('r = Resize <mode = "linear"> (c, "", k)', np.float32([1, 1, 0.5, 2])),
        ('r = Resize <mode = "cubic"> (c, "", "", k)', np.int64([2, 40, 11, 4])),
        ('a, b = Split <axis = 1> (c, k) s = Resize(b, "", twice) r = Concat <axis = 1> (s, s)', np.int64([15, 25])),
        ("r = InstanceNormalization(c, k, k)", normal(40)),
    ],
)
def test_the_layout_passes_through_pads_resizes_splits_and_norms(body, constant):
    after_a_convolution(body, normal(2, 2, 7, 9), 40, k=constant, twice=np.float32([1, 1, 2, 2]))


@pytest.mark.parametrize(
    ("pad", "pads", "is_absorbed"),
    [
        ("Pad(x, k)", [0, 0, 0, 2, 0, 0, 1, 3], True),
        ("Pad(x, k, zero)", [0, 0, 4, 0, 0, 0, 0, 0], True),
        ("Pad(x, k, one)", [0, 0, 1, 1, 0, 0, 1, 1], False),
        ('Pad <mode = "edge"> (x, k)', [0, 0, 1, 1, 0, 0, 1, 1], False),
        ("Pad(x, k)", [0, 0, -1, 1, 0, 0, 1, 1], False),
        ("Pad(x, k)", [1, 0, 1, 1, 0, 0, 1, 1], False),
    ],
)
@pytest.mark.parametrize("groups", [1, 20])
def test_a_convolution_absorbs_only_a_pad_of_zeros_around_its_images(pad, pads, is_absorbed, groups):
    text = f"""g (float[N, 20, H, W] x) => (float[A, B, C, D] y) <float zero = {{0}}, float one = {{1}}> {{
        p = {pad} y = Conv <auto_pad = "VALID", group = {groups}, strides = [2, 2]> (p, w) }}"""
    model, feeds = with_weights(text, k=np.int64(pads), w=whole(20, 20 // groups, 3, 3)), {"x": whole(2, 20, 7, 9)}
    np.testing.assert_array_equal(ow.InferenceSession(model).run(None, feeds), on_onnxruntime(model, feeds))
    assert ("Pad" not in kernels_of(model, feeds)) == is_absorbed
