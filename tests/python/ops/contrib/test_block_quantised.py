"""MatMulNBits, MatMulBnb4 and GatherBlockQuantized, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxweld as ow
from onnxweld import _core
from resident import resident_bytes
from support import Const, assert_same, check_node, ints, node_model, normal, on_onnxruntime, run_node, steps_of
from support.gradients import declared

MICROSOFT = "com.microsoft"


def random_bytes(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def nbits(depth=64, columns=6, bits=4, block_size=16, dtype=np.float32):
    """The weights, scales and packed zero points of a MatMulNBits, and its attributes. Real weights are below 1."""
    blocks = -(-depth // block_size)
    weights = random_bytes(columns, blocks, block_size * bits // 8)
    scales = (np.tanh(normal(columns, blocks)) / 2**bits).astype(dtype)
    zero_points = random_bytes(columns, -(-blocks * bits // 8), seed=1)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size, "domain": MICROSOFT}
    return weights, scales, zero_points, attributes


def constants(*arrays):
    return [None if array is None else Const(array) for array in arrays]


def on_float32(model, feeds):
    """onnxruntime's float32 result for a float16 node, rounded once. Its own float16 kernels round on the way."""
    wide = onnx.load_from_string(model.SerializeToString())
    for port in wide.graph.input:
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for tensor in wide.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    results = on_onnxruntime(wide, {name: x.astype(np.float32) for name, x in feeds.items()})
    return [result.astype(np.float16) for result in results]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("depth", "block_size"), [(64, 16), (96, 32), (37, 16), (20, 128)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_nbits(bits, depth, block_size, has_zero_points):
    weights, scales, zero_points, attributes = nbits(depth, 5, bits, block_size)
    inputs = constants(weights, scales, zero_points if has_zero_points else None)
    check_node("MatMulNBits", [normal(2, 3, depth), *inputs], atol=1e-5, **attributes)


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("depth", [64, 37])
def test_nbits_with_float_zero_points(bits, depth):
    weights, scales, _, attributes = nbits(depth, bits=bits)
    zero_points = normal(*scales.shape, seed=1) + 2 ** (bits - 1)
    check_node("MatMulNBits", [normal(3, depth), *constants(weights, scales, zero_points)], atol=1e-5, **attributes)


@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
def test_nbits_with_group_indices(zero_points):
    weights, scales, packed, attributes = nbits()
    given = {"none": None, "packed": packed, "float": normal(*scales.shape) + 8}[zero_points]
    groups = np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 16)
    # Beside g_idx, onnxruntime ignores packed zero points, so it is given the same ones as floats.
    unpacked = np.stack([packed & 15, packed >> 4], -1).reshape(scales.shape).astype(np.float32)
    theirs = [normal(3, 64), *constants(weights, scales, unpacked if given is packed else given, groups)]
    expected = on_onnxruntime(*node_model("MatMulNBits", theirs, **attributes))
    inputs = [normal(3, 64), *constants(weights, scales, given, groups)]
    check_node("MatMulNBits", inputs, oracle=lambda *_: expected, atol=1e-5, **attributes)


@pytest.mark.parametrize("rows", [(), (0,), (1,), (2, 1, 3)])
def test_nbits_with_bias(rows):
    weights, scales, zero_points, attributes = nbits()
    inputs = constants(weights, scales, zero_points, None, normal(6))
    check_node("MatMulNBits", [normal(*rows, 64), *inputs], atol=1e-5, **attributes)


def test_nbits_with_flat_scales_and_zero_points():
    weights, scales, zero_points, attributes = nbits(48)
    inputs = constants(weights, scales.ravel(), zero_points.ravel())
    check_node("MatMulNBits", [normal(3, 48), *inputs], atol=1e-5, **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_nbits_with_weights_that_are_fed(bits):
    *inputs, attributes = nbits(40, bits=bits)
    check_node("MatMulNBits", [normal(3, 40), *inputs], atol=1e-5, **attributes)


@pytest.mark.parametrize("float_zero_points", [False, True])
def test_nbits_in_float16(float_zero_points):
    weights, scales, packed, attributes = nbits(dtype=np.float16)
    zero_points = normal(*scales.shape, dtype=np.float16) + 8 if float_zero_points else packed
    inputs = [normal(3, 64, dtype=np.float16), *constants(weights, scales, zero_points, None, scales[:, 0])]
    check_node("MatMulNBits", inputs, oracle=on_float32, rtol=1e-3, **attributes)


@pytest.mark.parametrize("level", range(5))
def test_a_small_nbits_computes_in_float32_at_any_accuracy_level(level):
    weights, scales, _, attributes = nbits()
    inputs = [normal(3, 64), *constants(weights, scales)]
    exact = on_onnxruntime(*node_model("MatMulNBits", inputs, accuracy_level=1, **attributes))
    check_node("MatMulNBits", inputs, oracle=lambda *_: exact, accuracy_level=level, atol=1e-5, **attributes)


@pytest.mark.parametrize("bias", [None, normal(6)])
def test_nbits_with_empty_weights_gives_the_bias(bias):
    weights, scales, _, attributes = nbits()
    check_node("MatMulNBits", [normal(3, 64), *constants(weights[:0], scales[:0], None, None, bias)], **attributes)


@pytest.mark.parametrize(
    ("bits", "depth", "extra"),
    [
        (2, 2048, "packed"),
        (2, 2050, "float"),
        (4, 2048, "none"),
        (4, 2050, "packed"),
        (4, 2048, "groups"),
        (8, 2048, "none"),
    ],
)
def test_nbits_dequantises_large_weights_ahead_of_the_calls(bits, depth, extra):
    """Over 16 MB, the folder lets a constant grow only once."""
    weights, scales, packed, attributes = nbits(depth, 2100, bits, 32)
    more = {
        "none": [],
        "packed": [packed],
        "float": [scales],
        "groups": [packed, np.arange(depth, dtype=np.int32) % 63],
    }
    model, feeds = node_model(
        "MatMulNBits", [normal(2, depth), *constants(weights, scales, *more[extra])], **attributes
    )
    assert len(steps_of(model, feeds)) == (3 if extra == "groups" else 1)  # The rows are padded, and gathered.


@pytest.mark.own_process
def test_nbits_shares_its_real_weights_between_symbolic_plans():
    size = 2048
    weights, scales, _, attributes = nbits(size, size, block_size=32)
    model, _ = node_model("MatMulNBits", [normal(2, size), *constants(weights, scales)], **attributes)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = ow.InferenceSession(model)
    marks = []
    for rank in range(1, 6):
        session.run(None, {"x0": normal(*[2] * rank, size)})
        marks.append(resident_bytes())
    assert session._cache_sizes()[0] == len(marks)
    assert marks[-1] - marks[0] < size * size * 4 / 2


def test_nbits_gradient_is_standard_onnx():
    weights, scales, zero_points, attributes = nbits(40)
    inputs = constants(weights, scales, zero_points)
    transposed = on_onnxruntime(*node_model("MatMulNBits", [np.eye(40, dtype=np.float32), *inputs], **attributes))[0].T
    model, feeds = node_model("MatMulNBits", [normal(3, 40), *inputs], **attributes)
    seed = normal(3, 6)
    gradient = ow.grad(declared(model, feeds, [seed], dynamic=True), wrt=["x0"])
    onnx.checker.check_model(gradient, full_check=True)
    assert {node.domain for node in gradient.graph.node} == {""}
    feeds["y0_grad"] = seed
    for results in (ow.InferenceSession(gradient).run(None, feeds), on_onnxruntime(gradient, feeds)):
        assert_same(results[-1], seed @ transposed)


@pytest.mark.parametrize(
    ("inputs", "changes", "message"),
    [
        ({}, {"bits": 3}, "bits must be 2, 4 or 8, not 3"),
        ({}, {"block_size": 24}, "block_size must be a power of two"),
        ({}, {"N": 0}, "'N' must be positive"),
        ({}, {"weight_prepacked": 1}, "prepacked for CUDA"),
        ({0: normal(3, 60)}, {}, "must have 64 elements, not 60"),
        ({1: random_bytes(4, 6, 8)}, {}, r"input 1 must have shape \[6,4,8\]"),
        ({1: normal(6, 4, 8)}, {}, "input 1 must be uint8"),
        ({2: normal(23)}, {}, r"input 2 must have shape \[6,4\]"),
        ({3: random_bytes(6, 4)}, {}, r"input 3 must have shape \[6,2\]"),
        ({4: np.zeros(5, np.int32)}, {}, "g_idx must have K = 64 elements"),
        ({4: np.full(64, 4, np.int32)}, {}, "index 4 is out of range"),
        ({5: normal(5)}, {}, r"input 5 must have shape \[6\]"),
    ],
)
def test_nbits_refuses(inputs, changes, message):
    weights, scales, _, attributes = nbits()
    given = dict(enumerate([normal(3, 64), weights, scales, None, None, None])) | inputs
    with pytest.raises(ow.Error, match=message):
        run_node("MatMulNBits", list(given.values()), **attributes | changes)


def bnb4(depth, columns, block_size):
    count = depth * columns
    inputs = constants(random_bytes((count + 1) // 2), np.abs(normal(-(-count // block_size))))
    return inputs, {"K": depth, "N": columns, "block_size": block_size, "domain": MICROSOFT}


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns", "block_size"), [(32, 8, 16), (21, 7, 32), (5, 3, 64)])
@pytest.mark.parametrize("options", [{}, {"transB": 1}, {"training_mode": 1}])
def test_bnb4(quant_type, depth, columns, block_size, options):
    inputs, attributes = bnb4(depth, columns, block_size)
    rows = normal(2, 3, depth)
    check_node("MatMulBnb4", [rows, *inputs], quant_type=quant_type, atol=1e-5, **attributes, **options)


def test_bnb4_without_transposing():
    """onnxruntime's CPU kernel gets this form wrong, so it gives only the real weights."""
    inputs, attributes = bnb4(21, 7, 32)
    identity = np.eye(21, dtype=np.float32)
    (transposed,) = on_onnxruntime(*node_model("MatMulBnb4", [identity, *inputs], quant_type=1, **attributes))
    rows = normal(3, 7)
    expected = [rows @ transposed.T]
    check_node("MatMulBnb4", [rows, *inputs], quant_type=1, transB=0, oracle=lambda *_: expected, **attributes)


def test_bnb4_in_float16():
    (weights, scales), attributes = bnb4(32, 8, 16)
    inputs = [normal(3, 32, dtype=np.float16), weights, Const(scales.array, np.float16)]
    check_node("MatMulBnb4", inputs, quant_type=1, oracle=on_float32, rtol=1e-3, **attributes)


def test_bnb4_dequantises_large_weights_ahead_of_the_calls():
    inputs, attributes = bnb4(2049, 2101, 64)
    assert len(steps_of(*node_model("MatMulBnb4", [normal(2, 2049), *inputs], quant_type=1, **attributes))) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_type": 2}, "0 for FP4 or 1 for NF4, not 2"),
        ({"N": 9}, r"must have shape \["),
        ({"block_size": 32}, r"input 2 must have shape \[8\]"),
        ({"transB": 0}, "must have 8 elements, not 32"),
    ],
)
def test_bnb4_refuses(changes, message):
    inputs, attributes = bnb4(32, 8, 16)
    with pytest.raises(ow.Error, match=message):
        run_node("MatMulBnb4", [normal(3, 32), *inputs], **attributes | {"quant_type": 0} | changes)


def check_lookup(table, indices, scales, zero_points=None, **options):
    inputs = [Const(table), indices, *constants(scales, zero_points)]
    check_node("GatherBlockQuantized", inputs, domain=MICROSOFT, opset=23, **options)


def nibbles(dtype, *shape, seed=0):
    return (random_bytes(*shape, seed=seed).astype(np.int32) % 16 + ml_dtypes.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("shape", [(7, 48), (7, 40), (7, 2, 48)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_lookup_in_bytes(bits, shape, has_zero_points):
    *outer, length = shape
    zero_points = random_bytes(*outer, -(-3 * bits // 8)) if has_zero_points else None
    table = random_bytes(*outer, length * bits // 8)
    indices = ints(6, 0, -2, 6).reshape(2, 2)
    check_lookup(table, indices, normal(*outer, 3), zero_points, bits=bits, block_size=16, quantize_axis=-1)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("gather_axis", [0, 1, -1])
@pytest.mark.parametrize("quantize_axis", [0, 1, -1])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_lookup_in_nibbles(dtype, gather_axis, quantize_axis, has_zero_points):
    shape = [19, 32, 21]
    table = nibbles(dtype, *shape)
    shape[quantize_axis] = 2
    zero_points = nibbles(dtype, *shape, seed=1) if has_zero_points else None
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check_lookup(table, np.int32([[18, 0, -1], [3, 16, -19]]), normal(*shape), zero_points, block_size=16, **axes)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("block_size", "scales"), [(16, (5, 3)), (16, (1, 3)), (0, (5, 1)), (0, (1, 1))])
@pytest.mark.parametrize("gather_axis", [0, 1])
def test_lookup_in_floats(dtype, block_size, scales, gather_axis):
    table = normal(5, 40).astype(dtype)
    check_lookup(table, ints(4, -1, 2), normal(*scales), block_size=block_size, gather_axis=gather_axis)


@pytest.mark.parametrize("indices", [np.int64(3), ints(), ints(7, 2, -8, -7, 2**62)])
@pytest.mark.parametrize("table", [random_bytes(7, 100), nibbles(ml_dtypes.int4, 7, 200)])
def test_lookup_takes_any_indices_and_gives_zeros_out_of_range(table, indices):
    check_lookup(table, indices, normal(7, 2))


def test_lookup_in_float16():
    check_lookup(random_bytes(7, 16), ints(1, 5), normal(7, 2, dtype=np.float16), block_size=16)


@pytest.mark.parametrize(
    ("table", "zero_points", "opset"),
    [
        (random_bytes(7, 20), random_bytes(7, 2), 17),
        (nibbles(ml_dtypes.int4, 7, 40), nibbles(ml_dtypes.int4, 7, 3), 21),
        (normal(7, 40).astype(ml_dtypes.float8_e4m3fn), None, 21),
    ],
)
def test_lookup_is_exported_as_standard_onnx(table, zero_points, opset):
    inputs = [Const(table), ints(1, -2, 9), *constants(normal(7, 3), zero_points)]
    model, feeds = node_model("GatherBlockQuantized", inputs, domain=MICROSOFT, opset=opset, block_size=16)
    expected = on_onnxruntime(model, feeds)
    source = declared(model, feeds, expected, dynamic=True).SerializeToString()
    exported = onnx.load_from_string(_core.Model.from_bytes(source).exported().to_bytes())
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""}
    assert_same(on_onnxruntime(exported, feeds), expected)


def test_lookup_never_widens_its_table():
    table, scales = random_bytes(4096, 1024), normal(4096, 16)
    model, feeds = node_model("GatherBlockQuantized", [Const(table), ints(1, 5), Const(scales)], domain=MICROSOFT)
    session = ow.InferenceSession(model, memory_limit=2 * table.nbytes)
    assert_same(session.run(None, feeds), on_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("inputs", "changes", "message"),
    [
        ({}, {"bits": 3}, "bits must be 2, 4 or 8"),
        ({}, {"block_size": 0}, "block_size must be a power of two"),
        ({}, {"gather_axis": 1}, "gathered on its first axis"),
        ({}, {"quantize_axis": 2}, "axis 2 is out of range"),
        ({0: np.zeros((7, 32), np.int8)}, {}, "the table must be int4"),
        ({0: nibbles(ml_dtypes.int4, 7, 32)}, {"bits": 8}, "bits must be 4"),
        ({0: np.zeros((7, 32), ml_dtypes.float8_e5m2), 2: normal(7, 1)}, {}, "2 blocks along quantize_axis, but 1"),
        ({1: normal(2)}, {}, "must be int32 or int64"),
        ({2: normal(7, 1)}, {}, r"input 2 must have shape \[7,2\]"),
        ({3: random_bytes(7, 2)}, {}, r"input 3 must have shape \[7,1\]"),
    ],
)
def test_lookup_refuses(inputs, changes, message):
    given = dict(enumerate([random_bytes(7, 16), ints(1), normal(7, 2), None])) | inputs
    with pytest.raises(ow.Error, match=message):
        run_node("GatherBlockQuantized", list(given.values()), domain=MICROSOFT, **{"block_size": 16} | changes)
