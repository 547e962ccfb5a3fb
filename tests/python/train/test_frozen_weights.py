"""LoRA's adapters train on a frozen base of 4-bit weights."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import onnxweld as ow
from resident import resident_bytes
from support import normal, parse

WIDTH, BLOCK_SIZE, RANK, LAYERS = 128, 32, 4, 2


def adapted(*, is_quantised, width=WIDTH):
    """Layers of `tanh(x @ W + x @ A @ B)`. The first adapter's gradient passes through the second layer's W."""
    nodes, constants = [], {}
    for i in range(LAYERS):
        values = np.random.default_rng(i).integers(0, 16, (width, width // BLOCK_SIZE, BLOCK_SIZE), np.uint8)
        scales = normal(width, width // BLOCK_SIZE, seed=i) / 64
        constants |= {f"A{i}": normal(width, RANK, seed=i) / 10, f"B{i}": np.zeros((RANK, width), np.float32)}
        if is_quantised:
            constants |= {f"W{i}": values[..., ::2] | values[..., 1::2] << 4, f"S{i}": scales}
            attributes = f"K={width}, N={width}, bits=4, block_size={BLOCK_SIZE}"
            nodes.append(f"w{i} = com.microsoft.MatMulNBits<{attributes}>(x{i}, W{i}, S{i})")
        else:
            constants[f"W{i}"] = ((values - np.float32(8)) * scales[..., None]).reshape(width, width).T
            nodes.append(f"w{i} = MatMul(x{i}, W{i})")
        nodes.append(
            f"a{i} = MatMul(x{i}, A{i}) b{i} = MatMul(a{i}, B{i}) s{i} = Add(w{i}, b{i}) x{i + 1} = Tanh(s{i})"
        )
    model = parse(f"g (float[N,{width}] x0) => (float[N,{width}] x{LAYERS}) {{ {' '.join(nodes)} }}")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def test_adapters_on_a_4_bit_base_train_as_on_its_float_weights():
    adapters = [f"{kind}{i}" for i in range(LAYERS) for kind in "AB"]
    base = adapted(is_quantised=True)
    assert sorted(ow.parameters(base)) == sorted(adapters)
    narrow, wide = (
        ow.Trainer(model, wrt=adapters, optimizer=ow.SGD(3)) for model in (base, adapted(is_quantised=False))
    )
    x, y = normal(8, WIDTH), np.tanh(normal(8, WIDTH, seed=1))
    losses, expected = ([trainer.step(x, y) for _ in range(10)] for trainer in (narrow, wide))
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    assert losses[-1] < 0.9 * losses[0]
    for name, weight in wide.weights.items():
        np.testing.assert_allclose(narrow.weights[name], weight, atol=1e-5)
    frozen = [tensor for tensor in base.graph.initializer if tensor.name not in adapters]
    assert [tensor for tensor in narrow.to_onnx().graph.initializer if tensor.name not in adapters] == frozen


@pytest.mark.own_process
def test_the_backward_pass_holds_no_float_copy_of_the_base():
    width = 2048
    trainer = ow.Trainer(adapted(is_quantised=True, width=width), optimizer=ow.SGD(0.1))
    x = normal(8, width)
    trainer.evaluate(x, x)
    before = resident_bytes()
    trainer.step(x, x)
    assert resident_bytes() - before < width * width * 4 / 2


@pytest.mark.own_process
def test_a_trainer_does_not_keep_the_initial_weights(tmp_path):
    width, path = 3000, tmp_path / "model.onnx"
    model = parse(f"g (float[N,{width}] x) => (float[N,{width}] y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(numpy_helper.from_array(normal(width, width) / width, "w"))
    path.write_bytes(model.SerializeToString())
    x, before = normal(2, width), resident_bytes()
    trainer = ow.Trainer(path, optimizer=ow.SGD(0.1), threads=1)
    trainer.step(x, x)
    assert resident_bytes() - before < 1.5 * 4 * width * width
