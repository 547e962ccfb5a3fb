"""torch's operators in ONNX's. A rule takes the writer and the operator's arguments, and gives the result's name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from onnxweld._errors import UnsupportedError
from onnxweld.torch._writer import OWN_DOMAIN, Value, Writer

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


def _translates(names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _by_table(rule: Callable[..., Any], **op_types: str) -> None:
    RULES.update({name: functools.partial(rule, op_type) for name, op_type in op_types.items()})


# Element by element.


def _elementwise(op_type: str, graph: Writer, *operands: Any) -> Any:
    names = [graph.operand(operand) for operand in operands]
    if op_type in ("Floor", "Ceil", "Round") and not graph.result.is_floating_point():
        return names[0]
    return graph.node(op_type, *names)


_SAME_NAME = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log mish neg reciprocal relu round"
_SAME_NAME += " sigmoid sign sin sinh sqrt tan tanh"
_by_table(_elementwise, **{name: name.capitalize() for name in _SAME_NAME.split()})
_by_table(_elementwise, maximum="Max", minimum="Min")
_by_table(_elementwise, mm="MatMul", bmm="MatMul", mv="MatMul", dot="MatMul", vdot="MatMul")
_by_table(_elementwise, logical_and="And", logical_or="Or", logical_xor="Xor", logical_not="Not")


def _bitwise(op_type: str, graph: Writer, *operands: Any) -> Any:
    return _elementwise(op_type if graph.result.dtype == torch.bool else f"Bitwise{op_type}", graph, *operands)


_by_table(_bitwise, bitwise_and="And", bitwise_or="Or", bitwise_xor="Xor", bitwise_not="Not")


def _arithmetic(op_type: str, graph: Writer, x: Any, y: Any, alpha: Any = 1) -> Any:
    if graph.result.dtype == torch.bool:
        return _elementwise({"Add": "Or", "Mul": "And"}[op_type], graph, x, y)
    return graph.node(op_type, graph.operand(x), _scaled(graph, graph.operand(y), alpha))


_by_table(_arithmetic, add="Add", sub="Sub", mul="Mul")


def _scaled(graph: Writer, name: str, factor: Any) -> Any:
    return name if factor == 1 else graph.Mul(name, graph.operand(factor))


def _compare(op_type: str, graph: Writer, x: Value, y: Any) -> Any:
    other = y.like if isinstance(y, Value) else y.node.pytype() if hasattr(y, "node") else y
    dtype = torch.result_type(x.like, other)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    return graph.node(op_type, graph.operand(x, dtype), graph.operand(y, dtype))


_by_table(_compare, eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")


@_translates("ne")
def _not_equal(graph: Writer, x: Value, y: Any) -> Any:
    return graph.Not(_compare("Equal", graph, x, y))


@_translates("isnan")
def _is_nan(graph: Writer, x: Value) -> Any:
    return _not_equal(graph, x, x)


@_translates("where")
def _where(graph: Writer, condition: Value, x: Any, y: Any) -> Any:
    return graph.Where(graph.operand(condition, torch.bool), graph.operand(x), graph.operand(y))


@_translates("remainder")
def _remainder(graph: Writer, x: Any, y: Any) -> Any:
    x, y = graph.operand(x), graph.operand(y)
    if not graph.result.is_floating_point():
        return graph.Mod(x, y)
    rest = graph.Mod(x, y, fmod=1)
    has_wrong_sign = graph.Less(graph.Mul(graph.Sign(rest), y), graph.operand(0))
    return graph.Where(has_wrong_sign, graph.Add(rest, y), rest)


@_translates("div")
def _divide(graph: Writer, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None and graph.result.is_floating_point():
        raise UnsupportedError("forward divides floats with a rounding mode")
    dividend = graph.operand(x)
    if rounding_mode == "floor":
        dividend = graph.Sub(dividend, _remainder(graph, x, y))
    return graph.Div(dividend, graph.operand(y))


RULES["floor_divide"] = functools.partial(_divide, rounding_mode="floor")


@_translates("pow")
def _power(graph: Writer, x: Any, exponent: Any) -> Any:
    base = graph.operand(x)
    if isinstance(exponent, int | float) and exponent in (0.5, 1, 2):
        return graph.Sqrt(base) if exponent == 0.5 else functools.reduce(graph.Mul, [base] * int(exponent))
    return graph.Pow(base, graph.operand(exponent))


@_translates("rsqrt")
def _reciprocal_root(graph: Writer, x: Value) -> Any:
    return graph.Reciprocal(graph.Sqrt(graph.operand(x)))


@_translates("gelu")
def _gelu(graph: Writer, x: Value, approximate: str = "none") -> Any:
    return graph.Gelu(x, approximate=approximate)


@_translates("softplus")
def _softplus(graph: Writer, x: Value, beta: float = 1, threshold: float = 20) -> Any:
    scaled = _scaled(graph, x.name, beta)
    curve = _scaled(graph, graph.Softplus(scaled), 1 / beta)
    return graph.Where(graph.Greater(scaled, graph.operand(threshold)), x, curve)


# Copies and new tensors.


@_translates("detach")
def _detach(graph: Writer, x: Value) -> Any:
    return graph.StopGradient(x, domain=OWN_DOMAIN) if x.like.is_floating_point() else x.name


@_translates("alias clone _to_copy lift_fresh_copy")
def _convert(graph: Writer, x: Value, **_: Any) -> Any:
    return graph.operand(x)


def _spread(graph: Writer, value: Any) -> Any:
    return graph.Expand(graph.operand(value), graph.sizes(graph.result.shape))


@_translates("full full_like fill copy")
def _fill(graph: Writer, _like: Any, value: Any, *_: Any, **_options: Any) -> Any:
    return _spread(graph, value)


@_translates("expand scalar_tensor")
def _expand(graph: Writer, value: Any, *_: Any, **_options: Any) -> Any:
    return _spread(graph, value)


@_translates("new_full")
def _new_full(graph: Writer, _like: Value, _shape: Any, value: Any, **_: Any) -> Any:
    return _spread(graph, value)


@_translates("zero zeros zeros_like new_zeros empty empty_like new_empty")
def _zeros(graph: Writer, *_: Any, **_options: Any) -> Any:
    return _spread(graph, 0)


@_translates("ones ones_like new_ones")
def _ones(graph: Writer, *_: Any, **_options: Any) -> Any:
    return _spread(graph, 1)


@_translates("arange")
def _range(graph: Writer, *bounds: Any, **_: Any) -> Any:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    wide = torch.float64 if graph.result.is_floating_point() else torch.int64
    steps = graph.Range(*(graph.operand(bound, torch.int64) for bound in (0, graph.result.shape[0], 1)))
    offsets = graph.Mul(graph.cast(steps, wide), graph.operand(step, wide))
    return graph.cast(graph.Add(offsets, graph.operand(start, wide)), graph.result.dtype)


# Moving elements.


@_translates("view _unsafe_view squeeze unsqueeze")
def _reshape(graph: Writer, x: Value, *how: Any) -> Any:
    if x.like.dtype != graph.result.dtype:
        raise UnsupportedError(f"forward views {x.like.dtype} as {graph.result.dtype}")
    return graph.reshape(x, graph.result.shape)


@_translates("permute")
def _permute(graph: Writer, x: Value, order: list[int]) -> Any:
    return graph.Transpose(x, perm=[axis % x.rank for axis in order]) if x.rank > 1 else x.name


@_translates("transpose t")
def _transpose(graph: Writer, x: Value, first: int = 0, second: int = -1) -> Any:
    order = list(range(max(x.rank, 1)))
    order[first], order[second] = order[second], order[first]
    return _permute(graph, x, order)


@_translates("slice")
def _slice(graph: Writer, x: Value, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    start, end = 0 if start is None else start, x.shape[axis] if end is None else end
    return graph.Slice(x, *(graph.sizes([each]) for each in (start, end, axis, step)))


@_translates("flip")
def _flip(graph: Writer, x: Value, axes: list[int]) -> Any:
    last, before_first = graph.constant([-1] * len(axes)), graph.constant([torch.iinfo(torch.int64).min] * len(axes))
    return graph.Slice(x, last, before_first, graph.constant(axes), last)


@_translates("select")
def _select(graph: Writer, x: Value, axis: int, index: Any) -> Any:
    index = index + x.shape[axis] if index < 0 else index
    return graph.Squeeze(_slice(graph, x, axis, index, index + 1), graph.constant([axis]))


@_translates("cat")
def _concatenate(graph: Writer, parts: list[Value], axis: int = 0) -> Any:
    # torch lets an empty vector stand among tensors of any rank.
    return graph.Concat(*(graph.operand(part) for part in parts if part.rank == graph.result.ndim), axis=axis)


@_translates("repeat")
def _repeat(graph: Writer, x: Value, counts: list[Any]) -> Any:
    return graph.Tile(graph.reshape(x, [1] * (len(counts) - x.rank) + x.shape), graph.sizes(counts))


@_translates("constant_pad_nd")
def _pad(graph: Writer, x: Value, widths: list[Any], value: Any = 0) -> Any:
    widths = [*widths, *[0] * (2 * x.rank - len(widths))]
    return graph.Pad(x, graph.sizes(widths[-2::-2] + widths[::-2]), graph.operand(value))


def _triangle(upper: bool, graph: Writer, x: Value, diagonal: Any = 0) -> Any:
    return graph.Trilu(x, graph.operand(diagonal, torch.int64), upper=int(upper))


RULES.update(triu=functools.partial(_triangle, True), tril=functools.partial(_triangle, False))


# Indexing.


def _from_start(graph: Writer, indices: Value) -> Any:
    """Put negative indices out of range. ONNX would count them from the end, where torch raises an error."""
    name = graph.operand(indices, torch.int64)
    return graph.Where(graph.Less(name, graph.constant(0)), graph.constant(torch.iinfo(torch.int64).min), name)


def _corner(graph: Writer, x: Value, shape: list[Any]) -> Any:
    return graph.Slice(x, graph.constant([0] * x.rank), graph.sizes(shape))


@_translates("index_select")
def _index_select(graph: Writer, x: Value, axis: int, indices: Value) -> Any:
    return graph.Gather(x, graph.reshape(_from_start(graph, indices), [indices.like.numel()]), axis=axis)


@_translates("gather")
def _gather(graph: Writer, x: Value, axis: int, indices: Value, sparse_grad: bool = False) -> Any:
    if sparse_grad:
        raise UnsupportedError("forward calls gather with sparse_grad=True")
    return graph.GatherElements(x, _from_start(graph, indices), axis=axis)


@_translates("scatter")
def _scatter(graph: Writer, x: Value, axis: int, indices: Value, source: Any, reduce: str = "none") -> Any:
    if isinstance(source, Value):
        updates = _corner(graph, source, indices.shape)
    else:
        updates = graph.Expand(graph.operand(source), graph.sizes(indices.shape))
    reduction = {"multiply": "mul"}.get(reduce, reduce)
    return graph.ScatterElements(x, _from_start(graph, indices), updates, axis=axis, reduction=reduction)


RULES["scatter_add"] = functools.partial(_scatter, reduce="add")


class _Selection:
    """An index by tensors, as GatherND and ScatterND take it: with the indexed axes first.

    Attributes:
        order: The permutation that brings those axes to the front.
        placing: The permutation from ONNX's result to torch's.
    """

    def __init__(self, graph: Writer, rank: int, indices: list[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.like.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise UnsupportedError("forward indexes by a mask, which selects a data-dependent number of elements")
        self.shape = list(torch.broadcast_shapes(*(index.like.shape for index in given.values())))
        columns = [graph.Expand(graph.operand(index, torch.int64), graph.sizes(self.shape)) for index in given.values()]
        self.positions = graph.Concat(*(graph.Unsqueeze(column, graph.constant([-1])) for column in columns), axis=-1)
        self.order = [*given, *(axis for axis in range(rank) if axis not in given)]
        before = min(given) if max(given) - min(given) < len(given) else 0
        axes, count = list(range(len(self.shape) + rank - len(given))), len(self.shape)
        self.placing = axes[count : count + before] + axes[:count] + axes[count + before :]
        self.indexed = len(given)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _reorder(graph: Writer, x: Any, order: list[int]) -> Any:
    return x if order == sorted(order) else graph.Transpose(x, perm=order)


@_translates("index")
def _index(graph: Writer, x: Value, indices: list[Value | None]) -> Any:
    selection = _Selection(graph, x.rank, indices)
    return _reorder(graph, graph.GatherND(_reorder(graph, x, selection.order), selection.positions), selection.placing)


@_translates("index_put")
def _index_put(graph: Writer, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False) -> Any:
    selection = _Selection(graph, x.rank, indices)
    shape = selection.shape + [x.shape[axis] for axis in selection.order[selection.indexed :]]
    updates = graph.Expand(graph.operand(values), graph.sizes(shape[axis] for axis in selection.placing))
    updates = _reorder(
        graph, graph.reshape(updates, (shape[axis] for axis in selection.placing)), _inverse(selection.placing)
    )
    front = _reorder(graph, x, selection.order)
    written = graph.ScatterND(front, selection.positions, updates, reduction="add" if accumulate else "none")
    return _reorder(graph, written, _inverse(selection.order))


# Along axes.


def _reduce(op_type: str, graph: Writer, x: Value, axes: Any = None, keepdim: bool = False, **_: Any) -> Any:
    axes = [axes] if isinstance(axes, int) else axes or range(x.rank)
    if x.rank == 0:
        return graph.operand(x)
    return graph.node(op_type, graph.operand(x), graph.constant(axes), keepdims=int(keepdim))


_by_table(_reduce, sum="ReduceSum", mean="ReduceMean", prod="ReduceProd", amax="ReduceMax", amin="ReduceMin")
_by_table(_reduce, any="ReduceMax")


def _find(op_type: str, graph: Writer, x: Value, axis: int | None = None, keepdim: bool = False) -> Any:
    if axis is None:
        return graph.reshape(graph.node(op_type, graph.reshape(x, [x.like.numel()])), graph.result.shape)
    return graph.node(op_type, x, axis=axis, keepdims=int(keepdim))


_by_table(_find, argmax="ArgMax", argmin="ArgMin")


def _softmax(op_type: str, graph: Writer, x: Value, axis: int, _widen: bool) -> Any:
    return graph.node(op_type, graph.operand(x), axis=axis)


_by_table(_softmax, _softmax="Softmax", _log_softmax="LogSoftmax")


@_translates("cumsum")
def _running_sum(graph: Writer, x: Value, axis: int, **_: Any) -> Any:
    return graph.CumSum(graph.operand(x), graph.constant(axis))


@_translates("topk")
def _top(graph: Writer, x: Value, count: Any, axis: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    return graph.TopK(x, graph.sizes([count]), axis=axis, largest=int(largest), outputs=2)


@_translates("sort")
def _sort(graph: Writer, x: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return _top(graph, x, x.shape[dim], dim, descending)


# Layers.


@_translates("addmm")
def _linear(graph: Writer, bias: Value, x: Value, y: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    product = _scaled(graph, graph.MatMul(x, y), alpha)
    return product if beta == 0 else graph.Add(product, _scaled(graph, bias.name, beta))


def _for_each_axis(sizes: list[Any], count: int) -> list[int]:
    return [int(size) for size in sizes] * (count // len(sizes))


@_translates("convolution")
def _convolve(graph: Writer, x: Value, weight: Value, bias: Value | None, *options: Any) -> Any:
    strides, padding, dilations, is_transposed, extra, groups = options
    each = functools.partial(_for_each_axis, count=x.rank - 2)
    window = {"strides": each(strides), "pads": each(padding) * 2, "dilations": each(dilations), "group": int(groups)}
    inputs = [x, weight] if bias is None else [x, weight, bias]
    if is_transposed:
        return graph.ConvTranspose(*inputs, output_padding=each(extra), **window)
    return graph.Conv(*inputs, **window)


def _pool(op_type: str, count: int, graph: Writer, x: Value, window: list[Any], **attributes: Any) -> Any:
    kernel, strides, padding = (_for_each_axis(sizes or window[0], count) for sizes in window)
    is_batch = x.rank == count + 2
    batch = x if is_batch else graph.Unsqueeze(x, graph.constant([0]))
    pooled = graph.node(op_type, batch, kernel_shape=kernel, strides=strides, pads=padding * 2, **attributes)
    return pooled if is_batch else graph.Squeeze(pooled, graph.constant([0]))


def _max_pool(
    count: int,
    graph: Writer,
    x: Value,
    kernel: Any,
    strides: Any = (),
    padding: Any = (0,),
    dilations: Any = (1,),
    ceil: bool = False,
) -> Any:
    options = {"dilations": _for_each_axis(dilations, count), "ceil_mode": int(ceil)}
    return _pool("MaxPool", count, graph, x, [kernel, strides, padding], **options), None


def _average_pool(
    count: int,
    graph: Writer,
    x: Value,
    kernel: Any,
    strides: Any = (),
    padding: Any = (0,),
    ceil: bool = False,
    with_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    if divisor is not None:
        raise UnsupportedError("an average pool has a divisor_override")
    options = {"ceil_mode": int(ceil), "count_include_pad": int(with_padding)}
    return _pool("AveragePool", count, graph, x, [kernel, strides, padding], **options)


RULES.update({f"max_pool{count}d_with_indices": functools.partial(_max_pool, count) for count in (2, 3)})
RULES.update({f"avg_pool{count}d": functools.partial(_average_pool, count) for count in (2, 3)})
