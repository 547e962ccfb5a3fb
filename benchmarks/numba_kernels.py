"""The `kernels` suite as numba functions: one fused loop each, which allocates its outputs.

Of `fastmath`, only reassociation is allowed, and only in loops with a sum, which would not vectorise without it. Every
constant is a float32, since a Python float would widen the arithmetic to float64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

Array = np.ndarray
Kernel = Callable[..., tuple[Array, ...]]

#: By the name of the workload. Each takes the model's inputs and gives its outputs, in order.
KERNELS: dict[str, Kernel] = {}

ZERO, ONE, TWO = np.float32(0), np.float32(1), np.float32(2)
WEIGHT, KEEP, SHRINK = np.float32(0.01), np.float32(0.9998), np.float32(0.0001)
LEAST, MOST = np.float32(0.00001), np.float32(0.99999)


def _compiled(**options: Any) -> Callable[[Kernel], None]:
    def register(function: Kernel) -> None:
        # Python's error model would test each divisor for zero.
        KERNELS[function.__name__.removeprefix("_")] = numba.njit(function, error_model="numpy", **options)

    return register


_map, _sum = _compiled(), _compiled(fastmath={"reassoc"})


@_map
def _axpy(x1: Array, x2: Array, alpha: Array) -> tuple[Array]:
    y = np.empty_like(x1)
    a, b, out, scale = x1.ravel(), x2.ravel(), y.ravel(), alpha[0]
    for i in range(a.size):
        out[i] = a[i] * scale + b[i]
    return (y,)


@_map
def _axpyw(x1: Array, x2: Array, g: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    y, z = np.empty_like(x1), np.empty_like(x1)
    a, b, c, out, steps, scale, decay = x1.ravel(), x2.ravel(), g.ravel(), y.ravel(), z.ravel(), alpha[0], beta[0]
    for i in range(a.size):
        step = a[i] * scale + c[i] * decay
        out[i], steps[i] = step + b[i], step
    return y, z


@_map
def _axpyw2(x1: Array, x2: Array, g: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    y, z = np.empty_like(x1), np.empty_like(x1)
    a, b, c, out, steps, scale, decay = x1.ravel(), x2.ravel(), g.ravel(), y.ravel(), z.ravel(), alpha[0], beta[0]
    for i in range(a.size):
        scaled = a[i] * scale
        step = scaled + c[i] * decay
        out[i], steps[i] = scaled + step * decay + b[i], step
    return y, z


@_map
def _copy(x: Array) -> tuple[Array]:
    y = np.empty_like(x)
    a, out = x.ravel(), y.ravel()
    for i in range(a.size):
        out[i] = a[i]
    return (y,)


@_sum
def _grad_loss_absolute_error(x1: Array, x2: Array) -> tuple[Array, Array]:
    gradient, loss = np.empty_like(x1), ZERO
    a, b, out = x1.ravel(), x2.ravel(), gradient.ravel()
    for i in range(a.size):
        error = a[i] - b[i]
        out[i] = np.sign(error)
        loss += abs(error)
    return np.full(1, loss), gradient


@_sum
def _grad_loss_square_error(x1: Array, x2: Array) -> tuple[Array, Array]:
    gradient, loss = np.empty_like(x1), ZERO
    a, b, out = x1.ravel(), x2.ravel(), gradient.ravel()
    for i in range(a.size):
        error = a[i] - b[i]
        out[i] = error * -TWO
        loss += error * error
    return np.full(1, loss), gradient


@_sum
def _grad_loss_elastic_error(x1: Array, x2: Array) -> tuple[Array, Array]:
    gradient, loss = np.empty_like(x1), ZERO
    a, b, out = x1.ravel(), x2.ravel(), gradient.ravel()
    for i in range(a.size):
        error = a[i] - b[i]
        out[i] = np.sign(error) * WEIGHT - error * (TWO * WEIGHT)
        loss += abs(error) * WEIGHT + error * error * WEIGHT
    return np.full(1, loss), gradient


@_sum
def _n_penalty_elastic_error(loss: Array, weights: Array) -> tuple[Array]:
    w, magnitudes, squares = weights.ravel(), ZERO, ZERO
    for i in range(w.size):
        magnitudes += abs(w[i])
        squares += w[i] * w[i]
    return (np.full(1, loss[0, 0] + magnitudes * WEIGHT + squares * WEIGHT),)


@_map
def _update_penalty_elastic_error(x: Array) -> tuple[Array]:
    y = np.empty_like(x)
    a, out = x.ravel(), y.ravel()
    for i in range(a.size):
        out[i] = a[i] * KEEP - np.sign(a[i]) * SHRINK
    return (y,)


# Without Intel's SVML, numba calls the C library's exp and log for each element.
@_sum
def _grad_sigmoid_neg_log_loss_error(labels: Array, scores: Array) -> tuple[Array, Array]:
    gradient, loss = np.empty_like(scores), ZERO
    for row in range(scores.shape[0]):
        y, of_row = np.float32(labels[row, 0]), ZERO
        for column in range(scores.shape[1]):
            p = min(max(ONE / (ONE + np.exp(-scores[row, column])), LEAST), MOST)
            gradient[row, column] = p - y
            of_row += y * np.log(p) + (ONE - y) * np.log(ONE - p)
        loss -= of_row
    return np.full(1, loss), gradient
