"""Pack, Unpack and DequantizePacked."""

import re

import numpy as np
import onnx.defs
import pytest
from onnx import TensorProto, numpy_helper

import onnxweld as ow
from support import Const, assert_same, check_node, kernels_of, normal, on_reference, parse, run_node

OPSET = 29
TABLE = re.findall(r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc)
FORMATS = {name: (int(elements), int(size)) for name, elements, size in TABLE}


def below(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(0, limit, shape).astype(np.uint8)


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "packing",
    [{"bits": bits} for bits in (1, 3, 8)]
    + [{"radix": radix, "group_size": size} for radix, size in [(3, 5), (5, 3), (3, 39), (256, 7), (2, 62)]],
    ids=str,
)
def test_values_pack_as_specified_and_come_back(word, packing):
    for shape, axis in [((83,), -1), ((2, 41, 3), 1), ((0, 3), 0), ((0, 3), 1)]:
        quantised = below(packing.get("radix") or 2 ** packing["bits"], *shape)
        options = {"opset": OPSET, "axis": axis, **packing}
        check_node("Pack", [quantised], oracle=on_reference, output_type=word, **options)
        words = run_node("Pack", [quantised], output_type=word, **options)
        for count in (np.int64(shape[axis]), Const(shape[axis])):
            assert_same(run_node("Unpack", [words, count], **options), quantised)


def test_unpacking_ignores_the_padding():
    assert_same(run_node("Unpack", [np.uint8([255]), Const(2)], opset=OPSET, bits=3), np.uint8([7, 7]))


def test_the_schema_lists_the_formats():
    assert len(FORMATS) >= 27


@pytest.mark.usefixtures("simd_target")
@pytest.mark.filterwarnings("ignore:invalid value")  # Random scales include signalling NaNs.
@pytest.mark.parametrize("name", FORMATS)
def test_random_blocks_decode_exactly(name):
    elements, size = FORMATS[name]
    options = {"opset": OPSET, "format": name, "shape": [40, 2 * elements], "rtol": 0, "atol": 0}
    check_node("DequantizePacked", [below(256, 80 * size)], oracle=on_reference, **options)


def reading_blocks(name, nodes, inputs, outputs, rows=150, length=768):
    """A model whose `nodes` read the matrix `w`, and that matrix. Bytes under 64 keep every format's scales small."""
    elements, size = FORMATS[name]
    decoding = f'w = DequantizePacked<format="{name}", shape=[{rows}, {length}]>(bytes)'
    models = [parse(f"g ({inputs}) => ({outputs}) {{ {decoding} {nodes} }}", OPSET)]
    models.append(parse(f"g () => (float[?,?] w) {{ {decoding} }}", OPSET))
    for model in models:
        model.graph.initializer.append(numpy_helper.from_array(below(64, rows * length // elements * size), "bytes"))
    return models[0], on_reference(models[1], {})[0].astype(np.float64)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("name", ["gguf:q4_1", "gguf:q2_0", "gguf:q1_0", "gguf:q4_k", "gguf:q6_k", "gguf:iq2_xs"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_matmul_decodes_the_blocks_as_it_goes(name, transposed):
    model, w = reading_blocks(name, f"y = Gemm<transB={int(transposed)}>(x, w)", "float[M,K] x", "float[M,N] y")
    w, session = w.T if transposed else w, ow.InferenceSession(model)
    for rows in (0, 1, 3, 9, 155):
        x = normal(rows, len(w))
        np.testing.assert_array_less(abs(session.run(None, {"x": x})[0] - x @ w), 1e-6 * (abs(x) @ abs(w)) + 1e-30)
    assert kernels_of(model, {"x": x}) == {"GgufMatMul"}


@pytest.mark.parametrize("name", FORMATS)
def test_a_tied_embedding_is_never_widened(name):
    nodes = "x = Gather(w, ids) t = Transpose(w) p = MatMul(x, t) y = Relu(p)"
    model, w = reading_blocks(name, nodes, "int64[?,?] ids", "x, y", rows=70, length=256)
    session, ids = ow.InferenceSession(model), np.array([[0, 69], [-1, 7]])
    x, y = session.run(None, {"ids": ids})
    np.testing.assert_array_equal(x, w[ids])
    np.testing.assert_array_less(abs(y - np.maximum(w[ids] @ w.T, 0)), 1e-6 * (abs(w[ids]) @ abs(w.T)) + 1e-30)
    kind = "Narrow" if name in ("gguf:q4_0", "gguf:q8_0") else "Gguf"
    assert kernels_of(model, {"ids": ids}) == {f"{kind}Gather", f"{kind}MatMul+Fused"}
    with pytest.raises(ow.InputError, match="index 70 is out of range"):
        session.run(None, {"ids": np.array([[70]])})


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE])
def test_blocks_decode_in_float32_and_are_rounded_once(dtype):
    options = {"opset": OPSET, "format": "gguf:q4_1", "shape": [64], "output_dtype": dtype, "rtol": 0, "atol": 0}
    check_node("DequantizePacked", [Const(below(64, 40))], oracle=on_reference, **options)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Pack", [below(2, 4)], {}, "either bits, or both"),
        ("Pack", [below(2, 4)], {"bits": 2, "radix": 3}, "either bits, or both"),
        ("Pack", [below(2, 4)], {"bits": 9}, "from 1 to 8"),
        ("Pack", [below(2, 4)], {"radix": 1, "group_size": 2}, "from 2 to 256"),
        ("Pack", [below(2, 4)], {"radix": 2, "group_size": 0}, "must be positive"),
        ("Pack", [below(2, 4)], {"radix": 2, "group_size": 2**62}, "does not fit"),
        ("Pack", [below(2, 4)], {"bits": 2, "output_type": TensorProto.FLOAT}, "uint8 or uint32"),
        ("Pack", [np.uint8(1)], {"bits": 2}, "out of range"),
        ("Pack", [np.uint8([4])], {"bits": 2}, "code 4 is not below 4"),
        ("Unpack", [below(2, 4), np.int64(17)], {"bits": 2}, "17 codes take 5 words, not 4"),
        ("Unpack", [below(2, 4), np.int64(-1)], {"bits": 2}, "must not be negative"),
        ("Unpack", [below(2, 4), np.int64(2**62)], {"bits": 8}, "too large"),
        ("Unpack", [np.uint8([243]), Const(5)], {"radix": 3, "group_size": 5}, "243 is not below 243"),
        ("DequantizePacked", [below(2, 18)], {"format": "q4_0", "shape": [32]}, "must be one of gguf:"),
        ("DequantizePacked", [below(2, 17)], {"format": "gguf:q4_0", "shape": [32]}, "takes 18 bytes"),
        ("DequantizePacked", [below(2, 18)], {"format": "gguf:q4_0", "shape": [2, 16]}, "whole blocks"),
        ("DequantizePacked", [below(2, 18)], {"format": "gguf:q4_0", "shape": [-1, -32]}, "whole blocks"),
        ("DequantizePacked", [below(2, 18)], {"format": "gguf:q4_0", "shape": [2**62, 32]}, "too large"),
    ],
)
def test_bad_nodes_are_refused(op_type, inputs, attributes, message):
    with pytest.raises((ow.ModelError, ow.InputError), match=message):
        run_node(op_type, inputs, opset=OPSET, **attributes)
