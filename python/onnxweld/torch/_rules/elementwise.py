"""Operators that work element by element."""

from __future__ import annotations

import functools
from typing import Any

import torch

from onnxweld._errors import UnsupportedError
from onnxweld.torch._rules.table import RULES, by_table, translates
from onnxweld.torch._writer import Value, Writer


def _elementwise(op_type: str, graph: Writer, *operands: Any) -> Any:
    names = [graph.operand(operand) for operand in operands]
    if op_type in ("Floor", "Ceil", "Round") and not graph.result.is_floating_point():
        return names[0]
    return graph.node(op_type, *names)


_SAME_NAME = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log mish neg reciprocal relu round"
_SAME_NAME += " sigmoid sign sin sinh sqrt tan tanh"
by_table(_elementwise, **{name: name.capitalize() for name in _SAME_NAME.split()})
by_table(_elementwise, maximum="Max", minimum="Min")
by_table(_elementwise, logical_and="And", logical_or="Or", logical_xor="Xor", logical_not="Not")


def _bitwise(op_type: str, graph: Writer, *operands: Any) -> Any:
    return _elementwise(op_type if graph.result.dtype == torch.bool else f"Bitwise{op_type}", graph, *operands)


by_table(_bitwise, bitwise_and="And", bitwise_or="Or", bitwise_xor="Xor", bitwise_not="Not")


def _arithmetic(op_type: str, graph: Writer, x: Any, y: Any, alpha: Any = 1) -> Any:
    if graph.result.dtype == torch.bool:
        return _elementwise({"Add": "Or", "Mul": "And"}[op_type], graph, x, y)
    return graph.node(op_type, graph.operand(x), scaled(graph, graph.operand(y), alpha))


by_table(_arithmetic, add="Add", sub="Sub", mul="Mul")


def scaled(graph: Writer, name: str, factor: Any) -> Any:
    """Multiply by a factor, unless that is 1."""
    return name if factor == 1 else graph.Mul(name, graph.operand(factor))


def _compare(op_type: str, graph: Writer, x: Value, y: Any) -> Any:
    other = y.like if isinstance(y, Value) else y.node.pytype() if hasattr(y, "node") else y
    dtype = torch.result_type(x.like, other)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    return graph.node(op_type, graph.operand(x, dtype), graph.operand(y, dtype))


by_table(_compare, eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")


@translates("ne")
def _not_equal(graph: Writer, x: Value, y: Any) -> Any:
    return graph.Not(_compare("Equal", graph, x, y))


@translates("isnan")
def _is_nan(graph: Writer, x: Value) -> Any:
    return _not_equal(graph, x, x)


@translates("where")
def _where(graph: Writer, condition: Value, x: Any, y: Any) -> Any:
    return graph.Where(graph.operand(condition, torch.bool), graph.operand(x), graph.operand(y))


@translates("remainder")
def _remainder(graph: Writer, x: Any, y: Any) -> Any:
    x, y = graph.operand(x), graph.operand(y)
    if not graph.result.is_floating_point():
        return graph.Mod(x, y)
    rest = graph.Mod(x, y, fmod=1)
    has_wrong_sign = graph.Less(graph.Mul(graph.Sign(rest), y), graph.operand(0))
    return graph.Where(has_wrong_sign, graph.Add(rest, y), rest)


@translates("div")
def _divide(graph: Writer, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None and graph.result.is_floating_point():
        raise UnsupportedError("forward divides floats with a rounding mode")
    dividend = graph.operand(x)
    if rounding_mode == "floor":
        dividend = graph.Sub(dividend, _remainder(graph, x, y))
    return graph.Div(dividend, graph.operand(y))


RULES["floor_divide"] = functools.partial(_divide, rounding_mode="floor")


@translates("pow")
def _power(graph: Writer, x: Any, exponent: Any) -> Any:
    base = graph.operand(x)
    if isinstance(exponent, int | float) and exponent in (0.5, 1, 2):
        return graph.Sqrt(base) if exponent == 0.5 else functools.reduce(graph.Mul, [base] * int(exponent))
    return graph.Pow(base, graph.operand(exponent))


@translates("rsqrt")
def _reciprocal_root(graph: Writer, x: Value) -> Any:
    return graph.Reciprocal(graph.Sqrt(graph.operand(x)))


@translates("gelu")
def _gelu(graph: Writer, x: Value, approximate: str = "none") -> Any:
    return graph.Gelu(x, approximate=approximate)


@translates("softplus")
def _softplus(graph: Writer, x: Value, beta: float = 1, threshold: float = 20) -> Any:
    steep = scaled(graph, x.name, beta)
    curve = scaled(graph, graph.Softplus(steep), 1 / beta)
    return graph.Where(graph.Greater(steep, graph.operand(threshold)), x, curve)
