import functools

import pytest

import onnxweld as ow


@pytest.fixture(params=["fused", "unfused"])
def optimize(request):
    return request.param == "fused"


@pytest.fixture(params=[1, 2], ids=["one thread", "two threads"])
def on_every_path(request, optimize, executor):
    """Makes sessions. The test runs fused and unfused, by each executor on each SIMD target, alone and on threads."""
    return functools.partial(ow.InferenceSession, optimize=optimize, threads=request.param)
