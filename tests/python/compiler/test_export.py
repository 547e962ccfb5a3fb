import numpy as np
import onnx
import pytest

import onnxweld as ow
from onnxweld import _core
from support import assert_same, normal, on_onnxruntime, parse


def exported(model, opset=None):
    result = onnx.load_from_string(_core.Model.from_bytes(model.SerializeToString()).exported(opset).to_bytes())
    onnx.checker.check_model(result, full_check=True)
    return result


def default_opset(model):
    return next(opset.version for opset in model.opset_import if opset.domain == "")


@pytest.mark.parametrize("opset", [None, 18, 21])
def test_an_old_model_means_the_same_in_a_later_opset(opset):
    old = parse(
        """g (float[N,3,4] X) => (float[N,1] Y, float[N,3,2] P, float[N,3,4] X) {
            s = Softmax(X) c = Clip<min=0.05, max=0.2>(s) m = ReduceMax<axes=[2]>(c)
            q = Squeeze<axes=[2]>(m) Y = ReduceSum<axes=[1]>(q) P, r = Split<axis=2>(c) }""",
        opset=9,
    )
    feeds = {"X": normal(5, 3, 4)}
    new = exported(old, opset)
    assert default_opset(new) == (opset or 17)
    assert new.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    assert_same(on_onnxruntime(new, feeds), on_onnxruntime(old, feeds))


def test_operators_that_the_opset_lacks_are_expanded_without_losing_accuracy():
    model = parse("g (float[N] X) => (float[N] A, float[N] B) { A = Softplus(X) B = Elu(X) }")
    expanded = _core.Model.from_bytes(model.SerializeToString()).decomposed().to_bytes()
    assert not {"Softplus", "Elu", "Log1p", "Expm1"} & {
        node.op_type for node in onnx.load_from_string(expanded).graph.node
    }
    x = np.float32([-np.inf, -80, -17, -1e-10, 0, 1e-3, 2, 100])
    exact = [np.logaddexp(0, np.float64(x)), np.where(x < 0, np.expm1(np.float64(x)), x)]
    assert_same(on_onnxruntime(expanded, {"X": x}), [np.float32(y) for y in exact], rtol=1e-6, atol=0)


def test_an_earlier_opset_than_the_models_is_refused():
    with pytest.raises(ow.InputError, match="opsets 20 to 29, not 17"):
        exported(parse("g (float[N] X) => (float[N] Y) { Y = Gelu(X) }", opset=20), 17)
