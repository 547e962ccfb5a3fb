"""The gradients of operators that resample or rearrange an image."""

import numpy as np
import pytest

import onnxweld as ow
from gradients import check_gradient
from support import Const, assert_same, ints, node_model, normal

TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
BY_SCALES = [None, Const([1, 1, 1.75, 0.75], np.float32)]
BY_SIZES = [None, None, Const(ints(1, 2, 7, 3))]


def check_resize(inputs, **options):
    check_gradient("Resize", inputs, opset=19, **options)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("target", [BY_SCALES, BY_SIZES], ids=["scales", "sizes"])
def test_resize(target, mode, transform):
    check_resize([normal(1, 2, 4, 4), *target], mode=mode, coordinate_transformation_mode=transform)


@pytest.mark.parametrize(
    "options",
    [{"nearest_mode": "floor"}, {"mode": "linear", "antialias": 1}, {"mode": "cubic", "exclude_outside": 1}],
    ids=str,
)
def test_resize_along_listed_axes(options):
    check_resize([normal(1, 1, 3, 7), None, None, Const(ints(3, 5))], axes=[3, 2], **options)


def test_what_is_filled_in_outside_a_crop_sends_nothing_back():
    roi = Const([0, 0, -0.3, 0.2, 1, 1, 0.9, 1.4], np.float32)
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 5.0}
    check_resize([normal(1, 2, 4, 4), roi, *BY_SIZES[1:]], mode="linear", **options)


def test_resize_to_sizes_that_are_fed():
    check_resize([normal(2, 1, 5), None, None, ints(2, 1, 8)], mode="linear")


@pytest.mark.parametrize("op_type", ["Upsample", "Resize"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_first_forms(op_type, mode):
    scales = Const([1, 1, 2, 1.5], np.float32)
    check_gradient(op_type, [normal(1, 1, 3, 4), scales], opset=9 if op_type == "Upsample" else 10, mode=mode)


@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_at_whole_scales(transform, rounding):
    inputs = [normal(1, 1, 2, 3), None, Const([1, 1, 2, 3], np.float32)]
    check_resize(inputs, coordinate_transformation_mode=transform, nearest_mode=rounding)


def test_repeating_a_long_signal_takes_no_matrix():
    model, feeds = node_model("Resize", [normal(1, 1, 10**6), None, Const([1, 1, 4], np.float32)])
    (gradient,) = ow.InferenceSession(ow.grad(model, loss_output="y0")).run(["x0_grad"], feeds)
    assert_same(gradient, np.full((1, 1, 10**6), 4, np.float32))


@pytest.mark.parametrize(
    ("roi", "options", "message"),
    [
        (None, {"keep_aspect_ratio_policy": "not_larger"}, "keeps the aspect"),
        (np.float32([0, 0, 1, 1]), {"coordinate_transformation_mode": "tf_crop_and_resize"}, "its roi"),
    ],
)
def test_what_resize_has_no_gradient_for_is_refused(roi, options, message):
    model, _ = node_model("Resize", [normal(3, 4), roi, None, Const(ints(6, 20))], opset=19, mode="linear", **options)
    with pytest.raises(ow.UnsupportedError, match=message):
        ow.grad(model)


@pytest.mark.parametrize(
    ("op_type", "shape", "options"),
    [
        ("DepthToSpace", (1, 8, 2, 1), {}),
        ("DepthToSpace", (1, 8, 2, 1), {"mode": "CRD"}),
        ("SpaceToDepth", (1, 2, 4, 2), {}),
    ],
)
def test_blocks(op_type, shape, options):
    check_gradient(op_type, [normal(*shape)], blocksize=2, **options)


def test_grid_sample_is_refused_by_name():
    model, _ = node_model("GridSample", [normal(1, 1, 3, 3), normal(1, 2, 2, 2)], opset=20)
    with pytest.raises(ow.UnsupportedError, match=r"'node'.*GridSample has no gradient"):
        ow.grad(model)
