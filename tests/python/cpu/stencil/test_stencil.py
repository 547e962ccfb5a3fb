"""Depthwise convolutions and small pools in NCHW, at sizes around each edge of a vector and of a band of lines."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from support import normal, run_node

pytestmark = pytest.mark.usefixtures("simd_target")


def random_window(seed, most_taps):
    random = np.random.default_rng(seed)
    rank = 1 + seed % 3
    taps, strides = random.integers(1, most_taps[rank - 1] + 1, rank), random.choice([1, 1, 2, 3], rank)
    dilations, pads = random.choice([1, 1, 2, 5], rank), random.integers(0, taps, (2, rank))
    image = (taps - 1) * dilations + random.integers(1, [[400], [30, 50], [4, 14, 20]][rank - 1])
    x = np.round(3 * normal(2, 3, *image, seed=seed))
    options = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads.ravel()}
    return x, {name: value.tolist() for name, value in options.items()}


def padded(x, options, value):
    pads = np.reshape(options["pads"], (2, -1)).T[::-1]
    return F.pad(torch.tensor(x), pads.ravel().tolist(), value=value)


def convolved(x, w, options):
    convolve = [F.conv1d, F.conv2d, F.conv3d][x.ndim - 3]
    return convolve(x, torch.tensor(w), None, options["strides"], 0, options["dilations"], x.shape[1]).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_depthwise_sums_are_exact(dtype):
    for seed in range(45):
        x, options = random_window(seed, [20, 13, 3])
        x, w = x.astype(dtype), np.round(3 * normal(6, 1, *options["kernel_shape"])).astype(dtype)
        got = run_node("Conv", [x, w], group=3, **options)
        np.testing.assert_array_equal(got, convolved(padded(x, options, 0), w, options), strict=True)


def test_a_maximum_ignores_the_padding_and_keeps_a_nan():
    for seed in range(45):
        x, options = random_window(seed, [9, 5, 3])
        x -= 20
        x[1, 1].flat[seed % x[1, 1].size] = np.nan
        pool = [F.max_pool1d, F.max_pool2d, F.max_pool3d][x.ndim - 3]
        expected = pool(
            padded(x, options, -np.inf), options["kernel_shape"], options["strides"], 0, options["dilations"]
        )
        np.testing.assert_array_equal(run_node("MaxPool", [x], **options), expected.numpy(), strict=True)


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_a_mean_divides_by_the_taps_that_count(counts_padding):
    for seed in range(45):
        x, options = random_window(seed, [9, 5, 3])
        ones = np.ones((3, 1, *options["kernel_shape"]), np.float32)
        sums = convolved(padded(x, options, 0), ones, options)
        counts = convolved(padded(np.ones_like(x), options, counts_padding), ones, options)
        with np.errstate(invalid="ignore"):
            expected = sums / counts
        got = run_node("AveragePool", [x], count_include_pad=counts_padding, **options)
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-6)
