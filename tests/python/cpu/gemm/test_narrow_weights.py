"""Weights of 2 to 16 bits are multiplied and gathered in their own width, however the file spells them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import onnxweld as ow
from resident import resident_bytes
from support import kernels_of, normal, on_onnxruntime, parse

COLUMNS = 150  # Two panels and a part, on the widest target.


class Weights(NamedTuple):
    nodes: str  # They make `y` of `x`.
    constants: dict
    real: np.ndarray  # [depth, columns], in float64.


def integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def per_value(per_block, block_size, depth):
    return np.repeat(per_block.astype(np.float64), block_size, -1)[:, :depth]


def packed(values, bits):
    values = np.pad(values, [(0, 0), (0, -values.shape[1] % (8 // bits))]).reshape(len(values), -1, 8 // bits)
    return (values << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def nbits(bits=4, block_size=32, depth=416, zero_points=None, scales_of=np.float32, level=0, columns=COLUMNS):
    blocks = -(-depth // block_size)
    values = integers(0, 2**bits, columns, blocks * block_size)
    scales = normal(columns, blocks).astype(scales_of).astype(np.float32)
    constants = {"w": packed(values, bits).reshape(columns, blocks, -1), "s": scales}
    zeros = np.full(scales.shape, 2 ** (bits - 1))
    if zero_points == "packed":
        zeros = integers(0, 2**bits, columns, blocks)
        constants["z"] = packed(zeros, bits)
    elif zero_points == "float":
        zeros = constants["z"] = (zeros + normal(columns, blocks, seed=1)).astype(np.float32)
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block_size}, accuracy_level={level}"
    real = (values[:, :depth] - per_value(zeros, block_size, depth)) * per_value(scales, block_size, depth)
    return Weights(f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(constants)})", constants, real.T)


def scattered(bits, block_size, depth, zero_points=None, shuffles=True):
    """As GPTQ's act-order leaves them: each block lies all over K, and g_idx says where."""
    nodes, constants, real = nbits(bits, block_size, depth, zero_points)
    order = np.random.default_rng(0).permutation(depth) if shuffles else np.arange(depth)
    values = (constants["w"].reshape(COLUMNS, -1, 1) >> np.arange(0, 8, bits) & 2**bits - 1).reshape(COLUMNS, -1)
    values[:, :depth] = values[:, order]
    constants |= {"w": packed(values, bits).reshape(constants["w"].shape), "g": np.int32(order // block_size)}
    return Weights(nodes[:-1] + (", g)" if zero_points else ', "", g)'), constants, real[order])


def in_unequal_groups(bits, block_size, depth, zero_points=None, only_group=None):
    """As a shard of such weights has them. The second group is empty and has no scale, and the third is long."""
    nodes, constants, _ = nbits(bits, block_size, depth, zero_points)
    groups = integers(0, constants["s"].shape[1], depth)
    groups[groups == 1] = 2
    groups[:] = groups if only_group is None else only_group
    constants["s"][:, 1] = np.nan

    def unpacked(codes):
        return (codes.reshape(COLUMNS, -1, 1) >> np.arange(0, 8, bits) & 2**bits - 1).reshape(COLUMNS, -1)

    zeros = unpacked(constants["z"])[:, groups] if zero_points else 2 ** (bits - 1)
    real = (unpacked(constants["w"])[:, :depth] - zeros) * constants["s"][:, groups].astype(np.float64)
    return Weights(nodes[:-1] + (", g)" if zero_points else ', "", g)'), constants | {"g": np.int32(groups)}, real.T)


def linear(dtype, block_size=None, depth=416, has_zero_points=True, transposed=False, scales_of=np.float32):
    """Without a block size each column has a scale, and with 0 the whole matrix has one."""
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1
    values = integers(low, high, COLUMNS, depth)
    shape = (1 if block_size == 0 else COLUMNS, -(-depth // (block_size or depth)))
    scales, zeros = normal(*shape).astype(scales_of), integers(low, high, *shape) * has_zero_points
    real = (values - per_value(zeros, block_size or depth, depth)) * per_value(scales, block_size or depth, depth)
    arrays = {"w": values.astype(dtype), "s": scales} | ({"z": zeros.astype(dtype)} if has_zero_points else {})
    constants = {name: np.squeeze(array if transposed else array.T).copy() for name, array in arrays.items()}
    attributes = f"axis={int(transposed)}, block_size={block_size}" if block_size else f"axis={int(not transposed)}"
    nodes = f"d = DequantizeLinear<{attributes}>({', '.join(constants)}) r = Cast<to=1>(d)"
    return Weights(f"{nodes} y = Gemm<transB={int(transposed)}>(x, r)", constants, real.T)


def halves(dtype, depth=416, part=slice(None)):
    w = normal(COLUMNS + 20, depth).astype(dtype)
    bounds = {"first": np.array([part.start or 0]), "last": np.array([part.stop or len(w)])}
    nodes = "f = Cast<to=1>(w) p = Slice(f, first, last) r = Transpose(p) y = MatMul(x, r)"
    return Weights(nodes, {"w": w, **bounds}, w[part].astype(np.float64).T)


def gguf(bits, depth=416):
    values, scales = integers(-(2 ** (bits - 1)), 2 ** (bits - 1), COLUMNS, depth), normal(COLUMNS, depth // 32)
    blocks, scales = values.reshape(-1, 32), scales.astype(np.float16)
    quants = blocks if bits == 8 else (blocks[:, :16] + 8) | (blocks[:, 16:] + 8) << 4
    w = np.hstack([scales.reshape(-1, 1).view(np.uint8), quants.astype(np.uint8)]).ravel()
    nodes = f'r = DequantizePacked<format="gguf:q{bits}_0", shape=[{COLUMNS}, {depth}]>(w) y = Gemm<transB=1>(x, r)'
    return Weights(nodes, {"w": w}, (values * per_value(scales, 32, depth)).T)


def bnb4(quant_type, block_size, depth=384):
    """onnxruntime gives the real weights, as the product with an identity matrix."""
    constants = {
        "w": integers(0, 256, COLUMNS * depth // 2).astype(np.uint8),
        "s": normal(COLUMNS * depth // block_size),
    }
    attributes = f"K={depth}, N={COLUMNS}, block_size={block_size}, quant_type={quant_type}"
    nodes = f"y = com.microsoft.MatMulBnb4<{attributes}>(x, w, s)"
    [real] = on_onnxruntime(model_of(nodes, constants, opset=21), {"x": np.eye(depth, dtype=np.float32)})
    return Weights(nodes, constants, np.float64(real))


def float4(depth=416):
    w = integers(0, 16, COLUMNS, depth).astype(np.uint8).view(ml_dtypes.float4_e2m1fn)
    scales = normal(COLUMNS, depth // 16)
    nodes = "r = DequantizeLinear<axis=1, block_size=16>(w, s) y = Gemm<transB=1>(x, r)"
    return Weights(nodes, {"w": w, "s": scales}, (w.astype(np.float64) * per_value(scales, 16, depth)).T)


SPELLINGS = {
    "4 bits": lambda: nbits(),
    "4 bits, bfloat16's scales": lambda: nbits(scales_of=ml_dtypes.bfloat16),
    "4 bits, zero points, a part of a block": lambda: nbits(4, 16, 403, "packed"),
    "4 bits, float zero points": lambda: nbits(4, 64, 403, "float"),
    "4 bits, long blocks": lambda: nbits(4, 256, 600, "packed"),
    "4 bits, a block longer than a column": lambda: nbits(4, 512, 130),
    "4 bits, g_idx in order": lambda: scattered(4, 32, 416, shuffles=False),
    "4 bits, g_idx, zero points, a part of a block": lambda: scattered(4, 32, 403, "packed"),
    "2 bits, g_idx, float zero points": lambda: scattered(2, 128, 384, "float"),
    "4 bits, unequal groups": lambda: in_unequal_groups(4, 32, 416),
    "4 bits, all in the first group": lambda: in_unequal_groups(4, 32, 403, only_group=0),
    "4 bits, all in the last group": lambda: in_unequal_groups(4, 32, 416, only_group=12),
    "8 bits, unequal groups, zero points, a part of a block": lambda: in_unequal_groups(8, 128, 403, "packed"),
    "4 bits, bitsandbytes' FP4": lambda: bnb4(0, 16),
    "4 bits, bitsandbytes' NF4": lambda: bnb4(1, 64),
    "2 bits": lambda: nbits(2, 16),
    "2 bits, zero points": lambda: nbits(2, 128, zero_points="packed"),
    "8 bits": lambda: nbits(8),
    "8 bits, zero points": lambda: nbits(8, 128, 403, "packed"),
    "int4 in blocks": lambda: linear(ml_dtypes.int4, 32, has_zero_points=False),
    "int4 in blocks, zero points": lambda: linear(ml_dtypes.int4, 48, 403),
    "uint4 in blocks, transposed": lambda: linear(ml_dtypes.uint4, 32, transposed=True),
    "uint4, float16 scales": lambda: linear(ml_dtypes.uint4, 32, has_zero_points=False, scales_of=np.float16),
    "float4 in blocks": float4,
    "int2 in blocks": lambda: linear(ml_dtypes.int2, 32),
    "int8 by column": lambda: linear(np.int8, depth=403),
    "uint8 by column, transposed": lambda: linear(np.uint8, transposed=True),
    "uint8 with one scale": lambda: linear(np.uint8, 0),
    "float16": lambda: halves(np.float16, 403),
    "bfloat16": lambda: halves(ml_dtypes.bfloat16),
    "a slice of float16": lambda: halves(np.float16, part=slice(7, 140)),
    "q4_0": lambda: gguf(4),
    "q8_0": lambda: gguf(8),
}


def model_of(nodes, constants, inputs="float[M,K] x", outputs="y", opset=29):
    model = parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def assert_product(got, x, real):
    assert got.dtype == np.float32
    np.testing.assert_array_less(np.abs(got - x @ real), 1e-6 * (np.abs(x) @ np.abs(real)) + 1e-30)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_rows_are_multiplied_by_the_real_weights(spelling):
    nodes, constants, real = SPELLINGS[spelling]()
    session = ow.InferenceSession(model_of(nodes, constants))
    for rows in (1, 2, 7, 9, 155, 0):
        x = normal(rows, len(real))
        assert_product(session.run(None, {"x": x})[0], x, real)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_narrow_kernel_runs_and_the_originals_come_back(spelling):
    nodes, constants, real = SPELLINGS[spelling]()
    model, feeds = model_of(nodes, constants), {"x": normal(1, len(real))}
    assert kernels_of(model, feeds) - {"Gather", "Pad"} == {"NarrowMatMul"}
    session = ow.InferenceSession(model)
    session.run(None, feeds)
    for name, array in constants.items():
        assert session.run([name], feeds)[0].tobytes() == array.tobytes()


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if " bits" not in name])
def test_a_backward_pass_reads_the_same_packed_weights(spelling):
    """An exported gradient is standard ONNX, and so has no MatMulNBits."""
    nodes, constants, real = SPELLINGS[spelling]()
    model = ow.grad(model_of(nodes, constants, outputs="float[M,N] y", opset=29), wrt=["x"])
    session = ow.InferenceSession(model)
    for rows in (1, 20):
        seed = normal(rows, real.shape[1], seed=1)
        feeds = dict(zip([port.name for port in session.get_inputs()], [normal(rows, len(real)), seed], strict=True))
        assert_product(session.run(None, feeds)[-1], seed, real.T)
    assert "MatMul" not in kernels_of(model, feeds)


def exact_in_int8(rows, depth):
    """Every 16 of them have the largest magnitude, and each 128 another scale, so no block loses anything."""
    codes = integers(-127, 128, rows, depth)
    codes[:, ::16] = 127
    return (codes * per_value(2.0 ** integers(-4, 4, rows, -(-depth // 128)), 128, depth)).astype(np.float32)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("block_size", "depth", "zero_points"),
    [(32, 1600, None), (16, 403, "packed"), (256, 600, "packed"), (64, 403, "float")],
)
def test_int8_activations_are_summed_exactly(bits, block_size, depth, zero_points):
    nodes, constants, real = nbits(bits, block_size, depth, zero_points, level=4)
    session = ow.InferenceSession(model_of(nodes, constants))
    for rows in (1, 7, 11, 155):
        x = exact_in_int8(rows, depth)
        assert_product(session.run(None, {"x": x})[0], x, real)


@pytest.mark.usefixtures("simd_target")
def test_the_largest_products_do_not_overflow():
    nodes, constants, _ = nbits(block_size=128, depth=512, level=4)
    constants |= {"w": np.full_like(constants["w"], 255), "s": np.ones_like(constants["s"])}
    (y,) = ow.InferenceSession(model_of(nodes, constants)).run(None, {"x": np.float32([[127], [-127]]).repeat(512, 1)})
    np.testing.assert_allclose(y, np.float32([[1], [-1]]).repeat(COLUMNS, 1) * 127 * 7 * 512, rtol=1e-6)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("rows", [1, 40])
def test_activations_are_rounded_only_at_accuracy_level_4_and_no_more_than_by_onnxruntime(rows):
    x = normal(rows, 416) ** 3
    for level in range(4):
        nodes, constants, real = nbits(level=level)
        assert_product(ow.InferenceSession(model_of(nodes, constants)).run(None, {"x": x})[0], x, real)
    model = model_of(*nbits(level=4)[:2], opset=21)
    results = ow.InferenceSession(model).run(None, {"x": x}) + on_onnxruntime(model, {"x": x})
    ours, theirs = (np.linalg.norm(y - x @ real) for y in results)
    assert ours < 1.05 * theirs


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("rows", [5, 12])
def test_special_values_stay_in_their_own_rows(level, rows):
    nodes, constants, real = nbits(depth=403, level=level)
    x = exact_in_int8(rows, 403)
    x[0, 402], x[1, 7], x[2], x[3] = np.nan, np.inf, 0, 1e-42
    (y,) = ow.InferenceSession(model_of(nodes, constants)).run(None, {"x": x})
    assert np.isnan(y[0]).all()
    assert not np.isfinite(y[1]).any()
    np.testing.assert_array_equal(y[2], 0)
    assert np.abs(y[3]).max() < 1e-36
    assert_product(y[4:], x[4:], real)


@pytest.mark.parametrize("level", [0, 4])
def test_the_rows_may_be_any_view_and_the_result_has_an_epilogue(level):
    nodes, constants, real = nbits(level=level)
    model = model_of(f"x = Transpose(v) {nodes} t = Transpose(y) out = Relu(t)", constants, "float[K,A,B] v", "out")
    x = exact_in_int8(15, 416).reshape(3, 5, 416)
    assert kernels_of(model, {"v": x.T.copy()}) == {"NarrowMatMul+Fused"}
    (got,) = ow.InferenceSession(model).run(None, {"v": x.T.copy()})
    np.testing.assert_allclose(got, np.maximum(x @ real, 0).T, atol=1e-6 * np.abs(x @ real).max())


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(("bits", "block_size", "level"), [(4, 32, 0), (4, 32, 4), (8, 128, 4)])
@pytest.mark.parametrize("rows", [1, 40, 150])
def test_an_epilogue_follows_a_sum_of_many_k_blocks(bits, block_size, level, rows):
    nodes, constants, real = nbits(bits, block_size, depth=6400, level=level)
    model, x = model_of(f"{nodes} out = Neg(y)", constants, outputs="out"), exact_in_int8(rows, 6400)
    assert_product(ow.InferenceSession(model).run(None, {"x": x})[0], x, -real)


def steps_that_move(amount, model, feeds):
    """How many read and write so many bytes, in subgraphs and later stages too."""
    return sum(step["bytes"] >= amount for step in ow.profile(model, feeds, repeat=1, number=1).rows)


GEMM = "Gemm<transB=1>({}, r)"
KEPT_ROWS = "s{0} = ReduceSum<keepdims=0>({1}, last) k{0} = Equal(s{0}, s{0}) x{0} = Compress<axis=0>({1}, k{0})".format
BRANCH = f"""If(flag) <then_branch = t () => (float[M,N] a) {{ a = {GEMM.format("x")} }},
                       else_branch = e () => (float[M,N] b) {{ b = Identity(x) }}>"""
LOOP = """Loop(twice, "", x) <body = l (int64 i, bool c, old) => (bool more, float[M,N] new) {{
                                  more = Identity(c) new = {} }}>""".format
ELSEWHERE = {
    "a switch": f"y = {BRANCH.replace('flag', 'switch')}",
    "a computed branch": f"y = {BRANCH}",
    "a loop": f"y = {LOOP(GEMM.format('x'))}",
    "a branch in a loop": f"y = {LOOP(BRANCH)}",
    "a later stage": f"{KEPT_ROWS(1, 'x')} y = {GEMM.format('x1')}",
    "a stage of unknown rank": f"q = SequenceConstruct(x) v = SequenceAt(q, zero) y = {GEMM.format('v')}",
    "a part": "x0 = Neg(x) "
    + " ".join(KEPT_ROWS(i + 1, f"x{i}") for i in range(30))
    + f" v = Neg(x30) y = {GEMM.format('v')}",
}


def elsewhere(place, weights):
    nodes, constants, real = weights
    nodes = f"{nodes.partition(' y = ')[0]} total = ReduceSum<keepdims=0>(x) flag = Equal(total, total) {place}"
    constants = constants | {"twice": np.array(2), "zero": np.array(0), "last": np.array([1])}
    model = model_of(nodes, constants, "float[M,K] x, bool switch")
    return model, {"x": normal(2, len(real)), "switch": np.array(True)}


@pytest.mark.parametrize("spelling", ["uint4 in blocks, transposed", "q4_0"])
@pytest.mark.parametrize("place", ELSEWHERE)
def test_weights_stay_narrow_in_a_program_that_is_compiled_apart(place, spelling):
    weights = SPELLINGS[spelling]()
    model, feeds = elsewhere(ELSEWHERE[place], weights)
    assert_product(ow.InferenceSession(model).run(None, feeds)[0], feeds["x"], weights.real)
    assert steps_that_move(4 * weights.real.size, model, feeds) == 0


@pytest.mark.parametrize("place", ["a loop", "a later stage"])
def test_transposed_weights_are_not_copied_for_a_program_that_is_compiled_apart(place):
    w = normal(416, COLUMNS)
    model, feeds = elsewhere(ELSEWHERE[place], Weights("r = Transpose(w)", {"w": w}, w))
    assert_product(ow.InferenceSession(model).run(None, feeds)[0], feeds["x"], w.astype(np.float64))
    assert steps_that_move(w.nbytes, model, feeds) == 1


def test_another_reader_gets_the_real_weights():
    nodes, constants, real = linear(np.int8)
    session = ow.InferenceSession(model_of(f"{nodes} sum = Add(r, y)", constants, outputs="y, r, sum"))
    x = normal(1, len(real))
    y, r, total = session.run(None, {"x": x})
    assert_product(y, x, real)
    np.testing.assert_array_equal(r, real.astype(np.float32))
    np.testing.assert_array_equal(total, r + y)


def test_rows_of_another_depth_are_refused():
    nodes, constants, _ = halves(np.float16)
    with pytest.raises(ow.InputError, match="cannot be multiplied"):
        ow.InferenceSession(model_of(nodes, constants)).run(None, {"x": normal(2, 415)})


def tied(spelling, columns=COLUMNS):
    """With the same matrix as an embedding, from `ids` to `x`."""
    if spelling == "GatherBlockQuantized":
        nodes, constants, real = nbits(zero_points="packed", columns=columns)
        lookup = "t = Reshape(w, shape) x = com.microsoft.GatherBlockQuantized<block_size=32>(t, ids, s, z)"
        return Weights(f"{lookup} {nodes}", constants | {"shape": np.array([columns, -1])}, real)
    if spelling.startswith("transposed"):
        w = normal(403, columns, dtype=spelling.split()[1])
        nodes = "t = Transpose(w) h = Gather(t, ids) x = Cast<to=1>(h) r = Cast<to=1>(w) y = MatMul(x, r)"
        return Weights(nodes, {"w": w}, w.astype(np.float64))
    nodes, constants, real = SPELLINGS[spelling]()
    if spelling == "float16":
        return Weights(f"h = Gather(w, ids) x = Cast<to=1>(h) {nodes}", constants, real)
    return Weights(nodes.replace("y = ", "x = Gather(r, ids) y = "), constants, real)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(
    "spelling",
    [
        "GatherBlockQuantized",
        "float16",
        "transposed float16",
        "transposed float32",
        "uint4 in blocks, transposed",
        "float4 in blocks",
        "q4_0",
    ],
)
def test_a_tied_embedding_is_gathered_from_the_packed_weights(spelling):
    nodes, constants, real = tied(spelling)
    model, ids = model_of(nodes, constants, "int64[N] ids", "x, y"), np.array([0, 149, 64, -1, 77])
    assert {"NarrowGather", "NarrowMatMul"} <= kernels_of(model, {"ids": ids})
    session = ow.InferenceSession(model)
    x, y = session.run(None, {"ids": ids})
    np.testing.assert_array_equal(x, real.T[ids].astype(np.float32))
    assert_product(y, x, real)
    if spelling != "GatherBlockQuantized":
        with pytest.raises(ow.InputError, match="index 1000 is out of range"):
            session.run(None, {"ids": np.array([1000])})


@pytest.mark.parametrize(("spelling", "columns"), [("GatherBlockQuantized", 60_000), ("transposed float32", 8_000)])
@pytest.mark.own_process
def test_a_tied_embedding_is_held_once(spelling, columns):
    nodes, constants, _ = tied(spelling, columns)
    session = ow.InferenceSession(model_of(nodes, constants, "int64[N] ids"))
    before = resident_bytes()
    for count in (1, 2):
        session.run(None, {"ids": np.arange(count)})
    assert resident_bytes() - before < constants["w"].nbytes / 2


def test_a_transposed_table_that_is_not_tied_is_folded():
    w, feeds = normal(200, 300), {"ids": np.array([7, 299])}
    model = model_of("t = Transpose(w) y = Gather(t, ids)", {"w": w}, "int64[N] ids")
    assert kernels_of(model, feeds) == {"Gather"}
    np.testing.assert_array_equal(ow.InferenceSession(model).run(None, feeds)[0], w.T[feeds["ids"]])
