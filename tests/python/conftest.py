import pytest

from onnxweld import _core


@pytest.fixture(params=_core.simd_targets())
def simd_target(request):
    """Runs the test once for each SIMD target that this machine has."""
    before = _core.simd_target()
    _core.use_simd_target(request.param)
    assert _core.simd_target() == request.param
    yield request.param
    _core.use_simd_target(before)
