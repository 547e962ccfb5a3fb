"""Each stated limit is reached, and what is past it is refused by name."""

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxweld as ow
from support import assert_same, node_model, normal, parse, run_node

X = normal(2)


def field(number, payload):
    """One nested field in the wire format. Protobuf's own library refuses to nest as deep as these tests do."""
    length, size = bytearray(), len(payload)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def nested_branches(depth):
    """`Y` is `-X`, computed inside so many Ifs."""
    innermost = helper.make_graph([helper.make_node("Neg", ["X"], ["Y"])], "g", [], [onnx.ValueInfoProto(name="Y")])
    other = helper.make_graph([], "other", [], [onnx.ValueInfoProto(name="X")])
    node = helper.make_node("If", ["C"], ["Y"], else_branch=other).SerializeToString()
    attribute = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH).SerializeToString()
    graph, output = innermost.SerializeToString(), field(12, innermost.output[0].SerializeToString())
    for _ in range(depth):
        graph = field(1, node + field(5, attribute + field(6, graph))) + output
    model = parse("g (float[2] X, bool C) => () { }")
    inputs = model.graph.SerializeToString()
    model.ClearField("graph")
    return model.SerializeToString() + field(7, inputs + graph)


def nested_functions(depth, calls=1):
    """Each function calls the one before it so many times, and the first negates."""
    model = parse(f"g (float[2] X) => (Y) {{ Y = own.F{depth}(X) }}")
    model.opset_import.append(helper.make_opsetid("own", 1))
    names = ["x", *(f"v{i}" for i in range(calls - 1)), "y"]
    body = [helper.make_node("Neg", ["x"], ["y"])]
    for level in range(1, depth + 1):
        model.functions.append(helper.make_function("own", f"F{level}", ["x"], ["y"], body, model.opset_import))
        body = [helper.make_node(f"F{level}", [names[i]], [names[i + 1]], domain="own") for i in range(calls)]
    return model


def test_subgraphs_nest_64_deep():
    assert_same(ow.InferenceSession(nested_branches(64)).run(None, {"X": X, "C": np.array(True)}), [-X])
    for depth in (65, 3000):
        with pytest.raises(ow.ModelError, match="nested more than 64 deep"):
            ow.InferenceSession(nested_branches(depth))


def test_types_nest_64_deep():
    def model_with_sequences(depth):
        declared = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None).SerializeToString()
        for _ in range(depth):
            declared = field(4, field(1, declared))
        port = field(1, b"X") + field(2, declared)
        return onnx.ModelProto(ir_version=10).SerializeToString() + field(7, field(11, port) + field(12, port))

    assert ow.InferenceSession(model_with_sequences(64)).get_inputs()[0].type.count("seq") == 64
    with pytest.raises(ow.ModelError, match="nested more than 64 deep"):
        ow.InferenceSession(model_with_sequences(65))


def test_functions_nest_64_deep():
    assert_same(ow.InferenceSession(nested_functions(64)).run(None, {"X": X}), [-X])
    with pytest.raises(ow.ModelError, match="nested too deep"):
        ow.InferenceSession(nested_functions(65))


def test_functions_that_double_at_each_level_are_refused():
    with pytest.raises(ow.ModelError, match="more than 2000000 nodes"):
        ow.InferenceSession(nested_functions(40, calls=2))


def test_a_tensor_has_up_to_16_axes():
    x = normal(2, *[1] * 14, 3)
    assert_same(run_node("Transpose", [x]), x.T)
    declared, _ = node_model("Neg", [x[None]])
    computed, feeds = node_model("Unsqueeze", [x], axes=[0], opset=11)
    for model in (declared, computed):
        with pytest.raises(ow.ModelError, match="more than 16 axes"):
            ow.InferenceSession(model).run(None, feeds)
    with pytest.raises(ow.InputError, match=r"input 'X'.*16"):
        ow.InferenceSession(parse("g (float[] X) => (Y) { Y = Neg(X) }")).run(None, {"X": x[None]})


def test_the_newest_opset_is_29():
    assert_same(run_node("Neg", [X], opset=29), -X)
    with pytest.raises(ow.UnsupportedError, match="opset 30"):
        run_node("Neg", [X], opset=30)


def test_a_windows_stride_goes_up_to_2_to_the_30():
    x = normal(1, 1, 3)
    assert_same(run_node("MaxPool", [x], kernel_shape=[1], strides=[2**30]), x[..., :1])
    with pytest.raises(ow.ModelError, match="strides"):
        run_node("MaxPool", [x], kernel_shape=[1], strides=[2**30 + 1])


def test_einsum_takes_256_operands():
    x = np.float32([1, -1])
    assert_same(run_node("Einsum", [x] * 256, equation=",".join("i" * 256) + "->i"), x**256)
    with pytest.raises(ow.ModelError, match="at most 256"):
        run_node("Einsum", [x] * 257, equation=",".join("i" * 257) + "->i")
