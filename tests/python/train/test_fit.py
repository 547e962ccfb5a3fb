import _thread
import pickle
import threading

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper

import onnxweld as ow
from support import normal, on_onnxruntime, parse

LINE = parse("g (float[N,2] X) => (float[N,1] Y) <float[2,1] W = {0, 0}, float[1] B = {0}> { Y = Gemm(X, W, B) }")
DROPPING = parse("""g (float[N,2] X) => (float[N,1] Y)
    <float[2,3] A = {1, 2, 3, 4, 5, 6}, float[3,1] W = {0.1, 0.2, 0.3}, float ratio = {0.5}, bool on = {1}> {
    x = Dropout(X, ratio, on)  h = MatMul(x, A)  d = Dropout(h, ratio, on)  Y = MatMul(d, W) }""")
X = normal(101, 2)
Y = X @ np.float32([2, -3]) + 1


def assert_identical(a, b):
    assert a.history == b.history
    for name, weight in a.weights.items():
        np.testing.assert_array_equal(weight, b.weights[name])


def test_a_vector_of_targets_is_matched_to_a_column_and_the_result_runs_elsewhere():
    trainer = ow.Trainer(LINE).fit(X, Y, epochs=60)
    assert [epoch["epoch"] for epoch in trainer.history] == list(range(1, 61))
    np.testing.assert_allclose(on_onnxruntime(trainer.to_onnx(), {"X": X})[0][:, 0], Y, atol=1e-3)
    assert not onnx.numpy_helper.to_array(LINE.graph.initializer[0]).any()


@pytest.mark.parametrize("target", [np.ones(1), np.ones((101, 2)), np.ones((1, 101)), np.ones(())])
def test_a_target_is_never_broadcast(target):
    with pytest.raises(ow.InputError, match=r"the target must have shape \[(101|\?),1\]"):
        ow.Trainer(LINE).step(X, target)


def test_an_epochs_loss_counts_each_row_once_and_frames_are_read():
    trainer = ow.Trainer(LINE, optimizer=ow.SGD(0)).fit(
        pd.DataFrame(X), pd.Series(Y), epochs=1, sample_weight=np.arange(101)
    )
    assert trainer.history == [
        {"epoch": 1, "loss": pytest.approx(np.average(Y**2, weights=np.arange(101))), "validation_loss": None}
    ]


def test_only_the_chosen_weights_change():
    trainer = ow.Trainer(LINE, wrt=["B"]).fit(X, Y)
    weights, bias = (onnx.numpy_helper.to_array(tensor) for tensor in trainer.to_onnx().graph.initializer)
    assert (list(trainer.weights), weights.any(), bias.any()) == (["B"], False, True)


def test_the_seed_settles_shuffling_and_dropout_whatever_the_threads():
    first, same, other = (
        ow.Trainer(DROPPING, optimizer=ow.Adam(), seed=seed, threads=threads).fit(X, Y)
        for seed, threads in [(1, 1), (1, 2), (2, 1)]
    )
    assert_identical(first, same)
    assert first.history != other.history


def test_dropout_draws_anew_at_each_step_and_not_in_an_evaluation():
    trainer = ow.Trainer(DROPPING, optimizer=ow.SGD(0))
    assert trainer.step(X, Y) != trainer.step(X, Y)
    assert trainer.evaluate(X, Y) == pytest.approx(np.mean((X @ np.float32([1.4, 3.2]) - Y) ** 2), rel=1e-5)


def test_patience_stops_early_and_keeps_the_best_weights():
    trainer = ow.Trainer(LINE, optimizer=ow.SGD(0.01)).fit(X, Y, epochs=100, validation=(X, Y / 2), patience=3)
    losses = [epoch["validation_loss"] for epoch in trainer.history]
    assert len(losses) == np.argmin(losses) + 4 < 100
    assert trainer.evaluate(X, Y / 2) == pytest.approx(min(losses), rel=1e-5)


def test_rows_set_aside_are_not_learned_from():
    model = parse("g (int64[N] X) => (float[N] Y) <float[10] W = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0}> { Y = Gather(W, X) }")
    trainer = (
        ow.Trainer(model)
        .fit(np.arange(10), np.ones(10), validation=0.3)
        .fit(np.arange(10), np.ones(10), validation=0.3)
    )
    assert (np.count_nonzero(trainer.weights["W"]), trainer.history[-1]["validation_loss"]) == (7, 1)


@pytest.mark.parametrize("optimizer", [ow.SGD(momentum=0.9), ow.Adam()])
def test_a_loss_that_is_not_finite_changes_nothing(optimizer):
    hit, spared = ow.Trainer(LINE, optimizer=optimizer), ow.Trainer(LINE, optimizer=optimizer)
    for trainer in (hit, spared):
        trainer.step(X, Y)
    with pytest.raises(ow.TrainingError, match="nan at step 2"):
        hit.step(X, Y * np.nan)
    assert hit.step(X, Y) == spared.step(X, Y)
    assert_identical(hit, spared)


def test_an_infinite_gradient_does_not_spoil_its_weight():
    model = parse("g (float[N,2] X) => (float[N,2] Y) <float[2] W = {0, 4}> { r = Sqrt(W) Y = Mul(X, r) }")
    trainer = ow.Trainer(model, optimizer=ow.SGD(1, momentum=0.9), seed=2**63)
    trainer.step(np.ones((1, 2), np.float32), np.ones((1, 2)), sample_weight=[[2]])
    assert trainer.weights["W"].tolist() == [0, 3.75]


def test_the_best_epoch_survives_a_divergence():
    trainer = ow.Trainer(LINE, optimizer=ow.SGD(1.5))
    with pytest.raises(ow.TrainingError):
        trainer.fit(X, Y, epochs=1000, validation=(X, Y), patience=1000)
    assert trainer.evaluate(X, Y) == pytest.approx(min(epoch["validation_loss"] for epoch in trainer.history), rel=1e-5)


def test_a_fit_that_diverges_leaves_finite_weights():
    trainer = ow.Trainer(LINE, optimizer=ow.SGD(100))
    with pytest.raises(ow.TrainingError, match="lower the learning rate"):
        trainer.fit(X, Y, epochs=100)
    assert np.isfinite(trainer.weights["W"]).all()


def test_a_graph_with_stages_trains_too():
    model = parse("""g (float[N,1] X) => (float[N,1] Y) <float[1,1] W = {0}> {
        found = NonZero(X)  count = Size(found)  scale = Cast<to=1>(count)  h = MatMul(X, W)  Y = Div(h, scale) }""")
    trainer = ow.Trainer(model, optimizer=ow.SGD(1))
    assert trainer.step(np.float32([[1]]), [3]) == 9
    assert trainer.weights["W"] == 3


@pytest.mark.parametrize(
    "optimizer", [ow.SGD(0.001, momentum=0.9, dampening=0.1, schedule="inverse_scaling"), ow.AdamW(0.1 / 3)]
)
def test_a_checkpoint_resumes_bit_for_bit_and_runs_as_a_model(optimizer, tmp_path):
    options = {"optimizer": optimizer, "loss": "elastic", "penalty": "l2", "seed": 5}
    straight = ow.Trainer(DROPPING, **options).fit(X, Y, epochs=4, validation=0.2)
    ow.Trainer(DROPPING, **options).fit(X, Y, epochs=2, validation=0.2).save(tmp_path / "half.onnx")
    resumed = ow.Trainer.load(tmp_path / "half.onnx").fit(X, Y, epochs=2, validation=0.2)
    assert_identical(resumed, straight)
    assert resumed.to_onnx() == straight.to_onnx()
    onnx.checker.check_model(tmp_path / "half.onnx")
    assert on_onnxruntime((tmp_path / "half.onnx").read_bytes(), {"X": X})[0].shape == (101, 1)
    assert not ow.Trainer(tmp_path / "half.onnx").to_onnx().metadata_props


def test_a_pickled_trainer_goes_on_as_its_original_does():
    original = ow.Trainer(DROPPING, optimizer=ow.AdamW(0.03), threads=1, seed=5).fit(X, Y, epochs=2)
    original.note = "mine"
    restored = pickle.loads(pickle.dumps(original))
    assert_identical(restored.fit(X, Y, epochs=2), original.fit(X, Y, epochs=2))
    assert (len(restored.history), restored.note, restored.profile(X, Y, repeat=1, number=1).threads) == (4, "mine", 1)


@pytest.mark.parametrize(
    ("key", "value", "error", "message"),
    [
        ("version", "3", ow.UnsupportedError, "version 3"),
        ("version", None, ow.ModelError, "plain model"),
        ("steps", "many", ow.ModelError, "'steps' cannot be 'many'"),
        ("momentum", None, ow.ModelError, "lacks its 'momentum'"),
        ("optimizer", "adam", ow.ModelError, "lacks its 'W.first_moment'"),
    ],
)
def test_a_damaged_checkpoint_is_refused(key, value, error, message, tmp_path):
    path = tmp_path / "saved.onnx"
    ow.Trainer(LINE).save(path)
    model = onnx.load(path)
    settings = {entry.key: entry.value for entry in model.metadata_props} | {f"onnxweld.training.{key}": value}
    helper.set_model_props(model, {name: text for name, text in settings.items() if text is not None})
    onnx.save(model, path)
    with pytest.raises(error, match=message):
        ow.Trainer.load(path)


def test_ctrl_c_stops_a_fit_and_leaves_the_trainer_working():
    trainer = ow.Trainer(LINE)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, Y, epochs=2_000_000)
    assert trainer.fit(X, Y, epochs=200).step(X, Y) < 1e-6


def test_the_bar_the_plot_and_the_profile(capsys):
    trainer = ow.Trainer(LINE).fit(X, Y, epochs=3, validation=(X, Y), progress=True)
    assert "epoch 3: loss" in capsys.readouterr().err
    assert [len(line.get_xdata()) for line in trainer.plot().lines] == [3, 3]
    before = trainer.weights
    nodes = {node for row in trainer.profile(X, Y, repeat=1, number=1).rows for node in row["nodes"]}
    assert all(any(node.startswith(name) for node in nodes) for name in ("Y", "loss", "Y.grad", "W.update"))
    np.testing.assert_array_equal(trainer.weights["W"], before["W"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.Trainer(LINE, loss="huber"), "one of square, absolute"),
        (lambda: ow.Trainer(LINE, wrt=["X"]), "it is an input"),
        (lambda: ow.Trainer(LINE, wrt=["Q"]), "no input or initializer 'Q'"),
        (lambda: ow.Trainer(LINE, output="Q"), "no value 'Q'"),
        (lambda: ow.Trainer(LINE, penalty=3), "penalty must be"),
        (lambda: ow.Trainer(parse("g (float[N] X) => (float[N] Y) { Y = Neg(X) }")), "no weights"),
        (lambda: ow.SGD(-1), "learning rate must be at least 0"),
        (lambda: ow.SGD(nesterov=True), "nesterov needs momentum"),
        (lambda: ow.Adam(betas=(0.9, 1)), "less than 1"),
        (lambda: ow.Adam("fast"), "not a number"),
        (lambda: ow.SGD(schedule="cosine"), "number of steps"),
        (lambda: ow.Trainer(LINE).step(X), "the target is missing"),
        (lambda: ow.Trainer(LINE).step(X[:, :1], Y), r"input 'X': expected float32\[N,2\]"),
        (lambda: ow.Trainer(LINE).step({"Z": X}, Y), "no input 'Z'"),
        (lambda: ow.Trainer(LINE).step(X, Y, -Y * Y), "sample weight may not be"),
        (lambda: ow.Trainer(LINE, loss="cross_entropy").step(X, Y), "use the log loss"),
        (lambda: ow.Trainer(LINE).fit(X, Y[1:]), "the target has 100 rows, and input 'X' has 101"),
        (lambda: ow.Trainer(LINE).fit(X[:0], Y[:0]), "no rows"),
        (lambda: ow.Trainer(LINE).fit(X, Y, batch_size=0), "batch_size must be at least 1"),
        (lambda: ow.Trainer(LINE).fit(X, Y, patience=2), "patience needs validation"),
        (lambda: ow.Trainer(LINE).fit(X, Y, validation=1.5), "between 0 and 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ow.InputError, match=message):
        call()


@pytest.mark.parametrize("shut", [-np.inf, np.finfo(np.float32).min])
def test_an_attention_mask_is_not_a_weight(shut):
    model = parse("""g (float[N,2] X) => (float[N,2] Y) <float[2,2] W = {1, 2, 3, 4}> {
        scores = MatMul(X, W)  masked = Add(scores, mask)  Y = Softmax(masked) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([0, shut]), "mask"))
    assert list(ow.Trainer(model, penalty="l2").fit(X, X).weights) == ["W"]


def test_a_weight_of_one_element_is_found_behind_a_view():
    model = parse("""g (float[N,1] X) => (float[N,1] Y)
        <float[1,1] W = {2}, float[1] slope = {0.25}, float[1] scale = {3}, int64[1] axes = {1}> {
        w = Transpose(W)  h = MatMul(X, w)  s = Unsqueeze(slope, axes)  p = PRelu(h, s)  Y = Mul(p, scale) }""")
    assert ow.parameters(model) == ["W", "slope"]
