"""torch's operators in terms of simpler ones.

A decomposition is differentiated as it is written. torch's own are made for values only: some give NaN gradients from
a branch that is not taken, or the wrong side of a kink. So they are used only by name, and the rest are written here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from onnxweld._errors import UnsupportedError

aten = torch.ops.aten

_Function = TypeVar("_Function", bound=Callable[..., Any])

_FROM_TORCH = """
    _adaptive_avg_pool2d _scaled_dot_product_flash_attention_for_cpu _unsafe_index _weight_norm_interface addcdiv
    addcmul addmv baddbmm eye glu hardshrink huber_loss im2col index_add index_copy isinf isneginf isposinf lerp
    linspace logsumexp masked_fill mse_loss nan_to_num nll_loss2d_forward nll_loss_forward pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d rsub
    select_scatter smooth_l1_loss stack threshold upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""

DECOMPOSITIONS = dict(get_decompositions([getattr(aten, name) for name in _FROM_TORCH.split()]))


def _decomposes(*packets: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for packet in packets:
            DECOMPOSITIONS.update({getattr(packet, overload): function for overload in packet.overloads()})
        return function

    return register


def standardise(x: Tensor, axes: list[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Give `x` with mean 0 and variance 1 over some axes, and its mean and biased variance."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    variance = (centred * centred).mean(axes, keepdim=True)
    return centred * torch.rsqrt(variance + epsilon), mean, variance


def scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    """Apply a normalisation's optional weights."""
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


@_decomposes(aten.native_layer_norm)
def _layer_norm(x: Tensor, shape: list[int], weight: Tensor, bias: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    y, mean, variance = standardise(x.contiguous(), list(range(-len(shape), 0)), epsilon)
    return scale_and_shift(y, weight, bias, shape).to(x.dtype), mean, torch.rsqrt(variance + epsilon)


@_decomposes(aten.native_group_norm)
def _group_norm(
    x: Tensor, weight: Tensor, bias: Tensor, rows: int, channels: int, area: int, groups: int, epsilon: float
) -> tuple[Tensor, ...]:
    y, mean, variance = standardise(x.reshape(rows, groups, channels // groups * area), [2], epsilon)
    y = scale_and_shift(y.view(x.shape), weight, bias, [-1] + [1] * (x.ndim - 2))
    return y.to(x.dtype), mean.squeeze(2), torch.rsqrt(variance + epsilon).squeeze(2)


@_decomposes(aten.native_dropout)
def _dropout(x: Tensor, chance: float, training: bool | None) -> tuple[Tensor, Tensor]:
    if training is False or chance == 1:
        kept = torch.full_like(x, training is False)
        return x * kept, kept != 0
    kept = aten.bernoulli.p(x, 1 - chance)
    return x * (kept / (1 - chance)), kept != 0


@_decomposes(aten.embedding)
def _embedding(
    weight: Tensor, indices: Tensor, padding: int = -1, scaled: bool = False, sparse: bool = False
) -> Tensor:
    if scaled or sparse:
        raise UnsupportedError(f"an embedding has {'sparse' if sparse else 'scale_grad_by_freq'}=True")
    rows = weight.index_select(0, indices.reshape(-1)).view(*indices.shape, weight.shape[1])
    return rows if padding < 0 else torch.where((indices == padding).unsqueeze(-1), aten.detach(rows), rows)


@_decomposes(aten._safe_softmax)
def _softmax_or_zeros(x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Tensor:
    is_live = (x != -math.inf).any(axis, keepdim=True)
    return torch.where(is_live, torch.where(is_live, x, 0).softmax(axis, dtype), 0)


@_decomposes(aten.clamp, aten.clamp_min)
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else torch.where(x < low, low, x)
    return x if high is None else torch.where(x > high, high, x)


@_decomposes(aten.clamp_max)
def _clamp_max(x: Tensor, high: Any) -> Tensor:
    return _clamp(x, None, high)


@_decomposes(aten.hardtanh)
def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return torch.where(x <= low, low, torch.where(x >= high, high, x)).to(x.dtype)


@_decomposes(aten.hardsigmoid)
def _hardsigmoid(x: Tensor) -> Tensor:
    return _hardtanh(x + 3, 0, 6) / 6


@_decomposes(aten.hardswish)
def _hardswish(x: Tensor) -> Tensor:
    return x * _hardsigmoid(x)


@_decomposes(aten.leaky_relu, aten._prelu_kernel)
def _leaky_relu(x: Tensor, slope: Any = 0.01) -> Tensor:
    return torch.where(x > 0, x, x * slope)


@_decomposes(aten.elu)
def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x, alpha * _expm1(_clamp_max(x, 0) * input_scale)) * scale


@_decomposes(aten.celu)
def _celu(x: Tensor, alpha: float = 1) -> Tensor:
    return _elu(x, alpha, 1, 1 / alpha)


@_decomposes(aten.silu)
def _silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@_decomposes(aten.log_sigmoid_forward)
def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    return -aten.softplus(-x, 1, math.inf), x.new_empty(0)


@_decomposes(aten.binary_cross_entropy_with_logits)
def _log_loss(x: Tensor, y: Tensor, weight: Any = None, positive_weight: Any = None, reduction: int = 1) -> Tensor:
    positive = y if positive_weight is None else y * positive_weight
    loss = -positive * _log_sigmoid(x)[0] - (1 - y) * _log_sigmoid(-x)[0]
    loss = loss if weight is None else loss * weight
    return (torch.clone, torch.mean, torch.sum)[reduction](loss)


@_decomposes(aten.expm1)
def _expm1(x: Tensor) -> Tensor:
    return (x / 2).tanh() * (x.exp() + 1)  # Nothing cancels near zero.


@_decomposes(aten.log1p)
def _log1p(x: Tensor) -> Tensor:
    is_small = x.abs() < 0.5
    small = torch.where(is_small, x, 0)
    return torch.where(is_small, 2 * (small / (small + 2)).atanh(), (x + 1).log())


_decomposes(aten.log2)(lambda x: x.log() / math.log(2))
_decomposes(aten.log10)(lambda x: x.log() / math.log(10))


def _root(x: Tensor, degree: float = 2) -> Tensor:
    """Take a root whose gradient at zero is zero, as that of a norm is."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x) ** (1 / degree))


@_decomposes(aten.linalg_vector_norm)
def _norm(x: Tensor, order: float = 2, axes: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), axes or [], keepdim)
    if order < 1:
        raise UnsupportedError(f"forward takes a norm of order {order}")
    return _root((x * x if order == 2 else x.abs() ** order).sum(axes, keepdim), order)


@_decomposes(aten.var)
def _variance(x: Tensor, axes: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    count = math.prod(x.shape[axis] for axis in axes) if axes else x.numel()
    return (centred * centred).sum(axes, keepdim) / (count - (1 if correction is None else correction))


@_decomposes(aten.std)
def _deviation(x: Tensor, axes: Any = None, **options: Any) -> Tensor:
    return _root(_variance(x, axes, **options))


@_decomposes(aten.var_mean)
def _variance_and_mean(x: Tensor, axes: Any = None, *, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    return _variance(x, axes, keepdim=keepdim, **options), x.mean(axes, keepdim)


def _extreme(find: Callable[..., Tensor], reduce: Callable[..., Tensor]) -> Callable[..., Any]:
    """Make `max` or `min`. Along an axis, the whole gradient goes to the element that is named."""

    def decompose(x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
        if axis is None:
            return reduce(x)
        indices = find(x, axis, keepdim=True)
        found = x.gather(axis, indices), indices
        return found if keepdim else tuple(each.squeeze(axis) for each in found)

    return decompose


_decomposes(aten.max)(_extreme(torch.argmax, torch.amax))
_decomposes(aten.min)(_extreme(torch.argmin, torch.amin))


@_decomposes(aten.all)
def _all(x: Tensor, *axes: Any) -> Tensor:
    return aten.any(x == 0, *axes).logical_not()


@_decomposes(aten.split, aten.unsafe_split, aten.split_with_sizes, aten.unsafe_split_with_sizes)
def _split(x: Tensor, sizes: Any, axis: int = 0) -> list[Tensor]:
    if not isinstance(sizes, list | tuple):
        sizes = [sizes] * max(1, int((x.shape[axis] + sizes - 1) // sizes))  # The last may be cut short.
    return [aten.slice(x, axis, start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


@_decomposes(aten.unbind)
def _unbind(x: Tensor, axis: int = 0) -> list[Tensor]:
    return [x.select(axis, index) for index in range(x.shape[axis])]


@_decomposes(aten.roll)
def _roll(x: Tensor, shifts: list[int], axes: Sequence[int] = ()) -> Tensor:
    if not axes:
        return _roll(x.reshape(-1), shifts, [0]).view(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        cut = -shift % x.shape[axis]
        x = torch.cat([aten.slice(x, axis, cut), aten.slice(x, axis, 0, cut)], axis)
    return x


@_decomposes(aten.slice_scatter)
def _write_slice(x: Tensor, part: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    positions = aten.slice(torch.arange(x.shape[axis]), 0, start, end, step)
    positions = positions.view([-1] + [1] * (x.ndim - 1 - axis % x.ndim))
    return x.scatter(axis, positions.expand(part.shape), part)


@_decomposes(aten.index_put)
def _write_where(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False) -> Any:
    mask = indices[0]
    if len(indices) > 1 or mask.dtype != torch.bool or values.ndim > 0:
        return NotImplemented
    mask = mask.view(*mask.shape, *[1] * (x.ndim - mask.ndim))
    return torch.where(mask, x + values if accumulate else values, x)
