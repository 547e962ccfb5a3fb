"""Whichever layout a network's layers get, they give what ONNX's reference or onnxruntime does."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import onnxweld as ow
from onnxweld import _core
from support import assert_close_to_largest, kernels_of, normal, on_onnxruntime, parse

pytestmark = pytest.mark.usefixtures("executor")


def network(body, rank, outputs="y", **constants):
    """`body` starts from `c`, which is 32 channels in NHWC. Each constant is an array, or the shape of weights."""
    model = parse(
        f"""g (float[N, 5, {",".join("?" * rank)}] x) => ({outputs}) {{
            c = Conv <pads = {[1] * 2 * rank}> (x, first) {body} }}""",
        opset=19,
    )
    for seed, (name, given) in enumerate(({"first": (32, 5, *[3] * rank)} | constants).items()):
        array = normal(*given, seed=seed) if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def check(model, *shapes):
    sessions = [ow.InferenceSession(model, threads=threads) for threads in (1, 2)]
    for shape in shapes:
        feeds = {"x": normal(*shape)}
        alone, shared = (session.run(None, feeds) for session in sessions)
        assert_close_to_largest(alone, on_onnxruntime(model, feeds))
        for one, other in zip(alone, shared, strict=True):
            np.testing.assert_array_equal(one, other)
    return feeds


IMAGES = {1: [(2, 5, 11), (1, 5, 1100)], 2: [(2, 5, 9, 10), (1, 5, 37, 70)], 3: [(2, 5, 9, 9, 10)]}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("groups", "filters"), [(1, 40), (2, 32), (8, 40), (32, 32)])
def test_convolutions_of_any_rank_and_groups(rank, groups, filters):
    for taps, stride, dilation in [(1, 1, 1), (3, 2, 1), (2, 1, 12), (5, 3, 1)]:
        window = f"strides = {[stride] * rank}, dilations = {[dilation] * rank}, pads = {[2 * dilation] * 2 * rank}"
        body = f"d = Conv <group = {groups}, {window}> (c, w, b) r = Relu(d) y = Conv(r, last)"
        weights = {"w": (filters, 32 // groups, *[taps] * rank), "b": (filters,), "last": (20, filters, *[1] * rank)}
        check(network(body, rank, **weights), *IMAGES[rank])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolutions_run_phase_by_phase(rank):
    for taps, stride, dilation, pad in [
        (2, 2, 1, 0),
        (3, 2, 1, 1),
        (4, 2, 1, 1),
        (1, 3, 1, 0),
        (3, 2, 2, 0),
        (3, 3, 2, 2),
        (2, 1, 1, 0),
    ]:
        window = f"strides = {[stride] * rank}, dilations = {[dilation] * rank}, pads = {[pad] * 2 * rank}"
        extra = [stride - 1] * rank
        body = f"d = ConvTranspose <{window}, output_padding = {extra}> (c, w, b) r = Relu(d) y = Conv(r, last)"
        weights = {"w": (32, 20, *[taps] * rank), "b": (20,), "last": (16, 20, *[1] * rank)}
        check(network(body, rank, "y, r", **weights), IMAGES[rank][0], (1, 5, *[1 + 2 * pad] * rank))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("pool", ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1,"])
def test_pools_of_any_rank_take_an_epilogue(rank, pool):
    for taps, stride in itertools.product([2, 3, 5], [1, 2, 3]):
        window = f"kernel_shape = {[taps] * rank}, strides = {[stride] * rank}, pads = {[taps // 2] * 2 * rank}"
        model = network(f"p = {pool} {window}> (c) r = Tanh(p) y = Conv(r, last)", rank, last=(16, 32, *[1] * rank))
        assert any(kernel.endswith("Pool+Fused") for kernel in kernels_of(model, check(model, *IMAGES[rank])))


CONCATS = {
    "nested": "a = Conv(c, w) i = Concat <axis = 1> (c, a) r = Relu(a) j = Concat <axis = 1> (i, r) y = Conv(j, of96)",
    "repeated": "a = Conv(c, w) j = Concat <axis = 1> (a, c, a) y = Conv(j, of96)",
    "in two": """a = Conv(c, w) i = Concat <axis = 1> (c, a, c) j = Concat <axis = 1> (a, c, c)
        s = Add(i, j) y = Conv(s, of96)""",
    "rejoined": """l, r = Split <axis = 1, num_outputs = 2> (c) n = Neg(r) a = Conv(c, w)
        j = Concat <axis = 1> (l, r, n, a, l) y = Conv(j, of96)""",
    "swapped": """l, r = Split <axis = 1, num_outputs = 2> (c) a = Conv(c, w)
        j = Concat <axis = 1> (r, l, a, c) y = Conv(j, of96)""",
    "read by every method": """d = Conv <group = 32, pads = [1, 1, 1, 1]> (c, depthwise)
        p = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (d) a = Conv <pads = [1, 1, 1, 1]> (p, winograd)
        e = Add(a, c) j = Concat <axis = 1> (c, d, p) k = Concat <axis = 1> (e, a, a)
        s = Add(j, k) y = Conv(s, of96)""",
    "resized": """p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c) s = Shape(c) u = Resize(p, "", "", s)
        v = Resize <mode = "linear"> (p, "", "", s) j = Concat <axis = 1> (u, c, v) y = Conv(j, of96)""",
    "an output": """a = Conv(c, w) r = Relu(a) j = Concat <axis = 1> (c, a, r)
        k = Conv(j, of96) y = Concat <axis = 1> (k, j)""",
}


@pytest.mark.parametrize("body", CONCATS.values(), ids=CONCATS)
def test_a_concats_inputs_may_be_computed_in_its_result(body):
    weights = {"w": (32, 32, 1, 1), "of96": (16, 96, 1, 1), "depthwise": (32, 1, 3, 3), "winograd": (32, 32, 3, 3)}
    check(network(body, 2, **weights), (1, 5, 2, 2), (1, 5, 14, 30), (40, 5, 14, 14))


def test_an_update_of_a_concat_spares_a_part_that_is_read_later():
    body = """p = Conv(c, w) q = Conv(c, v) j = Concat <axis = 1> (p, q) t = Transpose <perm = [0, 2, 3, 1]> (j)
        y = ScatterND(t, place, update) m = ReduceMax(y) scaled = Mul(p, m) z = Conv(scaled, w)"""
    weights = {"w": (32, 32, 3, 3), "v": (32, 32, 3, 3), "place": [[0, 1]], "update": (1, 8, 64)}
    check(network(body, 2, "y, z", **weights), (1, 5, 10, 10))


def test_a_concat_in_place_needs_no_memory_for_its_inputs():
    model = network("r = Relu(c) j = Concat <axis = 1> (c, r) y = Conv(j, last)", 2, last=(16, 64, 3, 3))
    [arena] = ow.profile(model, {"x": normal(1, 5, 64, 64)}, repeat=1, number=1).arena.values()
    assert arena < 1.2 * 64 * 64 * 64 * 4


@pytest.mark.parametrize(
    ("shuffle", "channels"),
    [
        ("g = Reshape(c, grouped) t = Transpose <perm = [0, 2, 1, 3, 4]> (g) f = Shape(c) s = Reshape(t, f)", 32),
        ('s = DepthToSpace <blocksize = 2, mode = "CRD"> (c)', 8),
        ("s = DepthToSpace <blocksize = 2> (c)", 8),
        ("s = SpaceToDepth <blocksize = 2> (c)", 128),
    ],
)
def test_a_shuffle_is_one_copy(shuffle, channels):
    model = network(f"{shuffle} y = Conv(s, last)", 2, grouped=[-1, 4, 8, 12, 20], last=(32, channels, 3, 3))
    steps = _core.Listing.laid_out(ow.InferenceSession(model), check(model, (2, 5, 12, 20))).to_dict()["nodes"]
    assert (
        sum(not step["op_type"].startswith("Conv") for step in steps) <= 3
    )  # The input's, this one, and the output's.


def test_a_lone_pointwise_convolution_is_not_worth_two_transposes():
    model = parse("g (float[1, 16, 64, 64] x) => (y) { y = Conv(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(normal(150, 16, 1, 1), "w"))
    assert kernels_of(model, {"x": normal(1, 16, 64, 64)}) == {"Conv"}
