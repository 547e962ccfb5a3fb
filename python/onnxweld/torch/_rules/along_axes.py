"""Reductions, softmax, running sums and sorts."""

from __future__ import annotations

from typing import Any

from onnxweld.torch._rules.table import by_table, translates
from onnxweld.torch._writer import Value, Writer


def _reduce(op_type: str, graph: Writer, x: Value, axes: Any = None, keepdim: bool = False, **_: Any) -> Any:
    axes = [axes] if isinstance(axes, int) else axes or range(x.rank)
    if x.rank == 0:
        return graph.operand(x)
    return graph.node(op_type, graph.operand(x), graph.constant(axes), keepdims=int(keepdim))


by_table(_reduce, sum="ReduceSum", mean="ReduceMean", prod="ReduceProd", amax="ReduceMax", amin="ReduceMin")
by_table(_reduce, any="ReduceMax")


def _find(op_type: str, graph: Writer, x: Value, axis: int | None = None, keepdim: bool = False) -> Any:
    if axis is None:
        return graph.reshape(graph.node(op_type, graph.reshape(x, [x.like.numel()])), graph.result.shape)
    return graph.node(op_type, x, axis=axis, keepdims=int(keepdim))


by_table(_find, argmax="ArgMax", argmin="ArgMin")


def _softmax(op_type: str, graph: Writer, x: Value, axis: int, _widen: bool) -> Any:
    return graph.node(op_type, graph.operand(x), axis=axis)


by_table(_softmax, _softmax="Softmax", _log_softmax="LogSoftmax")


@translates("cumsum")
def _running_sum(graph: Writer, x: Value, axis: int, **_: Any) -> Any:
    return graph.CumSum(graph.operand(x), graph.constant(axis))


@translates("topk")
def _top(graph: Writer, x: Value, count: Any, axis: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    return graph.TopK(x, graph.sizes([count]), axis=axis, largest=int(largest), outputs=2)


@translates("sort")
def _sort(graph: Writer, x: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return _top(graph, x, x.shape[dim], dim, descending)
