"""The `kernels` suite against numba and `jax.jit`: `onnxweld bench benchmarks/compilers.py`.

numba has the fused loops of numba_kernels.py, and JAX the suite's numpy functions. Each call allocates its outputs.
Compiling is in the time of the first call.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from onnxweld.bench import Case
from onnxweld.bench._suites import kernels
from onnxweld.bench._suites._peers import import_peer, on_jax

RUNTIMES = ("onnxweld", "numba", "jax")


def with_compilers(case: Case) -> Case:
    """Give a kernel its two peers."""

    def on_numba(_function: object, _threads: int) -> Any:
        import_peer("numba")
        import numba_kernels

        return numba_kernels.KERNELS[case.name]

    return dataclasses.replace(case, peers={**case.peers, "numba": on_numba, "jax": on_jax})


CASES = [with_compilers(case) for case in kernels.CASES]
