"""Convolutions with constant weights, which lay images with their channels last, against torch in float64."""

import itertools

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional

import onnxweld as ow
from support import Const, assert_close_to_largest, normal, on_onnxruntime, parse, run_node, steps_of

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
def test_patches_are_exact_at_every_edge(channels, filters):
    windows = [((1, 1), 1, 0, 1), ((1, 1), 2, 1, 1), ((3, 3), 2, 1, 1), ((2, 3), 1, 3, 2)]
    for size, (taps, stride, pad, dilation) in itertools.product([(1, 1), (5, 7), (2, 50)], windows):
        x, w = whole(2, channels, *size), whole(filters, channels, *taps, seed=1)
        got = run_node("Conv", [x, Const(w)], strides=[stride] * 2, pads=[pad] * 4, dilations=[dilation] * 2)
        expected = in_torch(functional.conv2d, x, w, stride=stride, padding=pad, dilation=dilation)
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(("channels", "filters"), [(32, 32), (37, 70), (130, 65)])
def test_winograd_is_within_2e_5_of_the_largest_result(channels, filters):
    for shape, pad in [((1, 12, 12), 1), ((3, 13, 15), 1), ((2, 3, 150), 0), ((1, 1, 140), 5)]:
        x, w = normal(shape[0], channels, *shape[1:]), normal(filters, channels, 3, 3, seed=1)
        expected = in_torch(functional.conv2d, x, w, padding=pad)
        got = run_node("Conv", [x, Const(w)], pads=[pad] * 4)
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True)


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
