"""Published models agree with onnxruntime. These tests download, so they have a make target of their own."""

import functools

import numpy as np
import onnx
import onnxruntime

import onnxweld as ow
import published
from support import assert_close_to_largest, on_onnxruntime

BATCHES = [["A short one."], ["The quick brown fox jumps over the lazy dog.", "Hello", "Is this padded, or is it not?"]]


def without_saturating(model, feeds):
    """By default, onnxruntime's products of bytes saturate on a processor without VNNI."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def test_minilm_agrees_with_onnxruntime():
    path = published.minilm(quantised=False)
    session = ow.InferenceSession(path)
    for feeds in map(published.minilm_feeds, BATCHES):
        assert_close_to_largest(session.run(None, feeds), on_onnxruntime(path.read_bytes(), feeds))


def test_quantised_minilm_agrees_with_onnxruntime_between_its_roundings():
    """A difference in the last bit can flip an 8-bit code, which then spreads. So each stretch of the model, from one
    quantisation to the next, starts from onnxruntime's values, and must end at them."""
    model = onnx.load(published.minilm(quantised=True))
    quantisers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    cuts = [node.input[0] for node in quantisers]
    codes = [node.output[0] for node in quantisers]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cuts + codes))
    whole = model.SerializeToString()
    for node in quantisers:
        node.input[0] += " given"
        model.graph.input.append(onnx.helper.make_empty_tensor_value_info(node.input[0]))
    session = ow.InferenceSession(model)
    assert len(cuts) == 24
    for feeds in map(published.minilm_feeds, BATCHES):
        expected = without_saturating(whole, feeds)
        given = {f"{name} given": value for name, value in zip(cuts, expected[1:], strict=False)}
        assert_close_to_largest(session.run(None, feeds | given), expected)


def test_quantised_minilm_is_as_near_the_float_model_as_onnxruntime_gets():
    feeds = published.minilm_feeds(BATCHES[1])
    path = published.minilm(quantised=True)
    [exact] = on_onnxruntime(published.minilm(quantised=False).read_bytes(), feeds)
    [ours], [theirs] = ow.InferenceSession(path).run(None, feeds), without_saturating(path, feeds)
    assert np.linalg.norm(ours - theirs) < np.linalg.norm(theirs - exact)
    assert np.linalg.norm(ours - exact) < 1.1 * np.linalg.norm(theirs - exact)


def test_distilgpt2_decodes_twenty_tokens_as_onnxruntime_does():
    path = published.distilgpt2()
    sessions = [ow.InferenceSession(path), onnxruntime.InferenceSession(path)]
    prompt = published.gpt2_tokens("The engine was built to")
    decodes = [published.decode(functools.partial(session.run, None), prompt, 20) for session in sessions]
    steps = list(zip(*decodes, strict=True))
    assert len(steps) == 20
    for (our_feeds, ours), (their_feeds, theirs) in steps:
        np.testing.assert_array_equal(our_feeds["tokens"], their_feeds["tokens"])
        assert_close_to_largest(ours, theirs)
