import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxweld as ow
from onnxweld import _core
from support import assert_same, normal, on_onnxruntime, parse

MODEL = parse("g (float[N,2] X) => (float[N,2] Y) <float[2] W = {1, 2}> { a = Mul(X, W) Y = Relu(a) }")
X = {"X": np.float32([[1, -1]])}


def holding(tensor):
    graph = helper.make_graph([], "g", [], [helper.make_empty_tensor_value_info(tensor.name)], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"", "it is empty"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x80\x04\x95\x00", "pickle"),
        (b"\x14\0\0\0ORTM\x0c\0\x10\0", r"onnxruntime's \.ort format"),
        (b"just some words", "not an ONNX model"),
        (MODEL.SerializeToString()[:60], "truncated"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ow.ModelError, match=rf"model\.onnx.*{cause}"):
        ow.InferenceSession(tmp_path / "model.onnx")


def test_a_producers_name_does_not_make_a_model_foreign():
    model = holding(helper.make_tensor("W", onnx.TensorProto.FLOAT, [], [7]))
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    assert ow.InferenceSession(model).run(None, {}) == [7]


def test_a_missing_file_or_a_folder_is_a_model_error(tmp_path):
    with pytest.raises(ow.ModelError, match="No such file"):
        ow.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(ow.ModelError, match="not a regular file"):
        ow.InferenceSession(tmp_path)


def test_damage_to_any_byte_gives_an_error_or_a_model_and_never_a_crash():
    whole = MODEL.SerializeToString()
    damaged = [whole[:i] + bytes([byte]) + whole[i + 1 :] for i in range(len(whole)) for byte in (0, 1, 0x7F, 0xFF)]
    refused = 0
    for content in damaged + [whole[:i] for i in range(len(whole))]:
        try:
            ow.InferenceSession(content).run(None, X)
        except ow.Error:
            refused += 1
    assert refused > len(damaged) / 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(X, Y) Y = Relu(a)", "cycle"),
        ("Y = Add(X, ghost)", "'ghost' is used, but"),
        ("Y = Relu(X) Y = Abs(X)", "'Y' is defined twice"),
        ("Y = Add(X)", r"node 'Y' \(Add\): it needs at least 2 inputs"),
        ("i = Cast<to=7>(X) Y = Add(X, i)", "one dtype, not float32 and int64"),
        ("Y = Softmax<axis=5>(X)", "axis 5 is out of range"),
        ('Y = Concat<axis="one">(X, X)', "'axis' must be an integer"),
    ],
)
def test_an_invalid_graph_is_refused(body, cause):
    with pytest.raises(ow.ModelError, match=cause):
        ow.InferenceSession(parse(f"g (float[N,2] X) => (Y) {{ {body} }}")).run(None, X)


def test_all_unsupported_operators_are_named_at_load():
    model = parse("g (float[N] X) => (Y) { a = Frobnicate(X) b = my.domain.Twist(a) c = Frobnicate(b) Y = Relu(c) }")
    with pytest.raises(ow.UnsupportedError, match=r"Frobnicate \(node 'a' and 1 more\), my.domain.Twist \(node 'b'\)"):
        ow.InferenceSession(model)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(ow.UnsupportedError, match="opset 99"):
        ow.InferenceSession(parse("g (float[N] X) => (Y) { Y = Relu(X) }", opset=99))


def test_the_flaws_of_real_files_are_forgiven():
    flawed = parse("g (float[N,2] X) => (float[1] Y) <float[2] W = {1, 2}, float[7] a> { Y = Relu(a) a = Mul(X, W) }")
    twice, never = onnx.ModelProto(), onnx.ModelProto()
    twice.CopyFrom(flawed)
    twice.opset_import.append(helper.make_opsetid("ai.onnx", 11))
    never.CopyFrom(flawed)
    del never.opset_import[:]
    for model in (flawed, twice, never):
        assert_same(ow.InferenceSession(model).run(None, X), [np.float32([[1, 0]])])


DTYPES = [np.float32, np.float64, np.float16, np.int8, np.uint16, np.int32, np.int64, np.uint32, np.uint64, np.bool_]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float6_e3m2fn]


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_are_read_and_written_in_either_encoding(dtype, raw):
    array = np.array([[0, 1, -2, 3, 1]]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = numpy_helper.from_array(array, "T") if raw else helper.make_tensor("T", code, array.shape, array)
    assert_same(ow.InferenceSession(holding(tensor)).run(None, {}), [array], rtol=0, atol=0)
    written = onnx.load_from_string(_core.Model.from_bytes(holding(tensor).SerializeToString()).to_bytes())
    assert_same(numpy_helper.to_array(written.graph.initializer[0]), array, rtol=0, atol=0)


def test_a_tensor_with_too_little_data_is_refused():
    tensor = numpy_helper.from_array(normal(4), "T")
    tensor.dims[0] = 2**40
    with pytest.raises(ow.ModelError, match="tensor 'T': its shape needs 4398046511104 bytes, but it has 16"):
        ow.InferenceSession(holding(tensor))


def test_a_written_model_is_valid_and_means_the_same(tmp_path):
    _core.Model.from_bytes(MODEL.SerializeToString()).save(tmp_path / "again.onnx")
    again = onnx.load(tmp_path / "again.onnx")
    onnx.checker.check_model(again, full_check=True)
    assert_same(on_onnxruntime(again, X), on_onnxruntime(MODEL, X))
    assert [path.name for path in tmp_path.iterdir()] == ["again.onnx"]
