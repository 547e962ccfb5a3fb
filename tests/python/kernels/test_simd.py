"""The choice of a SIMD target reaches the kernels."""

import os
import subprocess
import sys

import pytest

from onnxweld import _core

PRINT_TARGET_TWICE = "from onnxweld import _core; print(_core.simd_target(), _core.simd_target())"


@pytest.mark.parametrize("target", _core.simd_targets())
def test_the_environment_chooses_the_target_and_asking_does_not_change_it(target):
    environment = os.environ | {"ONNXWELD_SIMD": target}
    printed = subprocess.check_output([sys.executable, "-c", PRINT_TARGET_TWICE], env=environment, text=True)
    assert printed.split() == [target, target]
