"""A trainer on the GPU takes the CPU's steps."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxweld as ow
from machine import calls_of, needs_stand_in
from support import normal, parse


def with_weights(text, **shapes):
    model = parse(text, opset=20)
    model.graph.initializer.extend(numpy_helper.from_array(normal(*shape) / 3, name) for name, shape in shapes.items())
    return model


NETWORKS = {
    "mlp": (
        with_weights(
            "g (float[N,6] x) => (y) { a = Gemm(x, w, b) h = Gelu(a) y = MatMul(h, v) }", w=(6, 9), b=(9,), v=(9, 4)
        ),
        normal(16, 6),
    ),
    "cnn": (
        with_weights(
            "g (float[N,2,9,9] x) => (y) { a = Conv<strides=[2,2]>(x, w, b) r = Relu(a) c = Conv<pads=[1,1,1,1]>(r, v) "
            "p = MaxPool<kernel_shape=[2,2]>(c) m = GlobalAveragePool(p) y = Flatten(m) }",
            w=(8, 2, 3, 3),
            b=(8,),
            v=(4, 8, 3, 3),
        ),
        normal(16, 2, 9, 9),
    ),
    "attention": (
        with_weights(
            "g (int64[N,5] x) => (y) <int64[1] axes = {1}> { e = Gather(table, x) n = LayerNormalization(e, gain) "
            "t = Transpose<perm=[0,2,1]>(n) s = MatMul(n, t) p = Softmax(s) a = MatMul(p, e) "
            "y = ReduceMean<keepdims=0>(a, axes) }",
            table=(11, 4),
            gain=(4,),
        ),
        np.random.default_rng(0).integers(11, size=(16, 5)),
    ),
    "attention_with_dropout": (
        with_weights(
            "g (float[N,5,4] x) => (y) <int64 first = {0}, float ratio = {0.25}, bool on = {1}> { q = MatMul(x, w) "
            "t = Transpose<perm=[0,2,1]>(x) s = MatMul(q, t) p = Softmax(s) d = Dropout(p, ratio, on) "
            "a = MatMul(d, q) h = MatMul(a, v) y = Gather<axis=1>(h, first) }",
            w=(4, 4),
            v=(4, 4),
        ),
        normal(16, 5, 4),
    ),
}
CLASSES = np.arange(16) % 4


def trainer_for(name, device):
    return ow.Trainer(NETWORKS[name][0], loss="cross_entropy", optimizer=ow.SGD(0.1, momentum=0.9), device=device)


def assert_same_weights(trainer, other):
    for name, weight in other.weights.items():
        np.testing.assert_allclose(trainer.weights[name], weight, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("place", [np.asarray, ow.to_device])
@pytest.mark.parametrize("name", NETWORKS)
def test_steps(name, place):
    gpu, cpu, x = trainer_for(name, "cuda"), trainer_for(name, "cpu"), NETWORKS[name][1]
    for _ in range(5):
        assert gpu.step(place(x), place(CLASSES)) == pytest.approx(cpu.step(x, CLASSES), rel=1e-5)
    assert_same_weights(gpu, cpu)


@needs_stand_in
def test_a_warm_step_is_one_launch_and_one_wait():
    trainer = ow.Trainer(NETWORKS["mlp"][0], optimizer=ow.SGD(0.1), device="cuda")
    batch = ow.to_device(NETWORKS["mlp"][1]), ow.to_device(normal(16, 4))
    functions = ["cuGraphLaunch", "cuStreamSynchronize", "cuLaunchKernel", "cuMemcpyDtoDAsync_v2"]
    for _ in range(5):
        before = np.array([calls_of(function) for function in functions])
        trainer.step(*batch)
    assert ([calls_of(function) for function in functions] - before).tolist() == [1, 1, 0, 0]


def test_a_checkpoint_moves_between_devices(tmp_path):
    gpu, cpu, x = trainer_for("mlp", "cuda"), trainer_for("mlp", "cpu"), NETWORKS["mlp"][1]
    for trainer in (gpu, cpu):
        trainer.fit(x, CLASSES, epochs=2, batch_size=6)
    gpu.save(tmp_path / "gpu.onnx")
    cpu.save(tmp_path / "cpu.onnx")
    resumed = [cpu, ow.Trainer.load(tmp_path / "gpu.onnx"), ow.Trainer.load(tmp_path / "cpu.onnx", device="cuda")]
    for trainer in resumed:
        trainer.step(x, CLASSES)
        assert_same_weights(trainer, cpu)


def test_a_step_on_bad_data_leaves_the_weights_as_they_were():
    gpu, cpu, x = trainer_for("attention", "cuda"), trainer_for("attention", "cpu"), NETWORKS["attention"][1]
    for _ in range(3):
        gpu.step(x, CLASSES), cpu.step(x, CLASSES)
    for bad in [(x + 1, CLASSES), (x, CLASSES + 1)]:
        with pytest.raises(ow.InputError):
            gpu.step(*bad)
    assert gpu.step(x, CLASSES) == pytest.approx(cpu.step(x, CLASSES), rel=1e-5)
    assert_same_weights(gpu, cpu)
