"""The `kernels` workloads as functions for `jax.jit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Array = Any
Kernel = Callable[..., tuple[Array, ...]]

#: By the name of the workload. Each takes the model's inputs and gives its outputs, in order.
KERNELS: dict[str, Kernel] = {}


def _compiled(function: Kernel) -> None:
    KERNELS[function.__name__.removeprefix("_")] = jax.jit(function)


@_compiled
def _axpy(x1: Array, x2: Array, alpha: Array) -> tuple[Array]:
    return (x1 * alpha + x2,)


@_compiled
def _axpyw(x1: Array, x2: Array, g: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    step = x1 * alpha + g * beta
    return step + x2, step


@_compiled
def _axpyw2(x1: Array, x2: Array, g: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    scaled = x1 * alpha
    step = scaled + g * beta
    return scaled + step * beta + x2, step


@_compiled
def _copy(x: Array) -> tuple[Array]:
    return (jnp.copy(x),)


@_compiled
def _grad_loss_absolute_error(x1: Array, x2: Array) -> tuple[Array, Array]:
    error = x1 - x2
    return jnp.abs(error).sum().reshape(1), jnp.sign(error)


@_compiled
def _grad_loss_square_error(x1: Array, x2: Array) -> tuple[Array, Array]:
    error = x1 - x2
    return (error * error).sum().reshape(1), error * -2


@_compiled
def _grad_loss_elastic_error(x1: Array, x2: Array) -> tuple[Array, Array]:
    error = x1 - x2
    loss = (jnp.abs(error) * 0.01 + error * error * 0.01).sum()
    return loss.reshape(1), jnp.sign(error) * 0.01 - error * 0.02


@_compiled
def _n_penalty_elastic_error(loss: Array, weights: Array) -> tuple[Array]:
    return (loss.reshape(1) + jnp.abs(weights).sum() * 0.01 + (weights * weights).sum() * 0.01,)


@_compiled
def _update_penalty_elastic_error(x: Array) -> tuple[Array]:
    return (x * 0.9998 - jnp.sign(x) * 0.0001,)


@_compiled
def _grad_sigmoid_neg_log_loss_error(labels: Array, scores: Array) -> tuple[Array, Array]:
    y = labels.astype(jnp.float32)
    p = jnp.clip(jax.nn.sigmoid(scores), 0.00001, 0.99999)
    return -(y * jnp.log(p) + (1 - y) * jnp.log(1 - p)).sum().reshape(1), p - y
