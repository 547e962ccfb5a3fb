"""A pytest plugin that keeps small models which the tests run, each with its inputs, as the fuzzers' seeds."""

import contextlib
import hashlib
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxweld import InferenceSession, InputError

MOST_BYTES = 48_000
MOST_OF_A_KIND = 2


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, help="the folder to write seeds to")


def with_inputs(model, feeds):
    """The inputs become initializers that may be fed, so that a fuzzer changes them along with the graph."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    for name, value in feeds.items():
        if isinstance(value, np.ndarray) and value.dtype.isnative and name not in defaults:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    model.model_version = 0
    return model


def kind_of(model):
    """What tells seeds apart: all but their sizes and numbers."""
    nodes = [(node.op_type, node.input, [(a.name, a.s) for a in node.attribute]) for node in model.graph.node]
    tensors = [(tensor.data_type, len(tensor.dims)) for tensor in model.graph.initializer]
    return hashlib.sha1(repr((nodes, tensors)).encode()).hexdigest()[:12]


@pytest.fixture(scope="session", autouse=True)
def keep_seeds(request):
    folder = request.config.getoption("--seeds")
    folder.mkdir(parents=True, exist_ok=True)
    run = InferenceSession.run
    seen = weakref.WeakSet()

    def run_and_keep(session, output_names, input_feed, run_options=None):
        results = run(session, output_names, input_feed, run_options)
        if session not in seen and isinstance(input_feed, dict):
            seen.add(session)
            with contextlib.suppress(InputError):  # A model of 2 GB has no bytes.
                keep(session._model.to_bytes(), input_feed)
        return results

    def keep(stored, feeds):
        if len(stored) + sum(getattr(value, "nbytes", 0) for value in feeds.values()) > MOST_BYTES:
            return
        model = with_inputs(onnx.load_from_string(stored), feeds)
        paths = [folder / f"{kind_of(model)}-{copy}.onnx" for copy in range(MOST_OF_A_KIND)]
        if free := [path for path in paths if not path.exists()]:
            onnx.save(model, free[0])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InferenceSession, "run", run_and_keep)
        yield
