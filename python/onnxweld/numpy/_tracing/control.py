"""Branches and loops that depend on data. Outside a trace, they are Python's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxweld import _core
from onnxweld._base.errors import InputError, TraceError
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.function import jit
from onnxweld.numpy._tracing.nesting import checked_zero, flatten_results, own_copies
from onnxweld.numpy._tracing.nodes import as_size, cast, constant, counting, node
from onnxweld.numpy._tracing.promotion import common_dtype, traced
from onnxweld.numpy._tracing.scope import CURRENT, Scope, Value, current_scope


def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], /, *operands: Any) -> Any:
    """Give `if_true(*operands)` or `if_false(*operands)`, and compute only that one. It becomes an `If`.

    Both must give the same nesting of arrays, of the same ranks and dtypes; their sizes may differ.
    """
    if CURRENT.get() is None:
        return own_copies((if_true if predicate else if_false)(*own_copies(operands)))
    outer, condition = current_scope(), _condition(predicate)
    scopes, branches = [Scope(name, outer) for name in ("then", "else")], []
    for scope, function in zip(scopes, (if_true, if_false), strict=True):
        with scope.entered():
            branches.append(flatten_results(function(*own_copies(operands))))
    (first, tree), (second, other_tree) = branches
    common = _common_types("the branches of cond give", first, tree, second, other_tree)
    asserts = any(scope.assertions for scope in scopes)
    if not (common or asserts):
        return tree.rebuild([])
    bodies = {}
    for scope, name, results in zip(scopes, ("then_branch", "else_branch"), (first, second), strict=True):
        with scope.entered():
            given = [cast(x, dtype)._value for x, (dtype, _) in zip(results, common, strict=True)]
            bodies[name] = scope, [*given, checked_zero()] if asserts else given
    values = outer.apply("If", [condition._value], len(common) + asserts, {}, bodies)
    if asserts:
        _inherit_assertions(values.pop())
    return tree.rebuild([Array(value, weak=weak) for value, (_, weak) in zip(values, common, strict=True)])


def while_loop(goes_on: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, /) -> Any:
    """Replace `state` by `body(state)` for as long as `goes_on(state)`, and give the last. It becomes a `Loop`.

    The state is any nesting of arrays. Their dtypes and ranks must stay the same; their sizes may change.
    """
    if CURRENT.get() is None:
        while goes_on(own_copies(state)):
            state = body(own_copies(state))
        return own_copies(state)

    def trace_body(scope: Scope, carried: Callable[[], Any]) -> tuple[Any, None]:
        scope.input("iteration", np.dtype(np.int64), [])
        scope.input("goes_on", np.dtype(bool), [])
        return body(carried()), None

    scope, first, following, tree, _ = _settle("while_loop", state, trace_body)
    if not first:
        raise InputError("the state of while_loop holds no array, so the loop could never end")
    with scope.entered():
        results = [x._value for x in (_condition(goes_on(own_copies(tree.rebuild(following)))), *following)]
        if scope.assertions:
            so_far = Array(scope.input("checked", np.dtype(np.int32), []))
            results.append(node("Add", so_far, Array(checked_zero()))._value)
    start = _condition(goes_on(own_copies(tree.rebuild(first))))
    inputs = [x._value for x in (start, *first)] + ([constant(0, np.int32)._value] if scope.assertions else [])
    values = current_scope().apply("Loop", [None, *inputs], len(inputs) - 1, {}, {"body": (scope, results)})
    if scope.assertions:
        _inherit_assertions(values.pop())
    return tree.rebuild([Array(value, weak=x._weak) for value, x in zip(values, first, strict=True)])


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any = None,
    /,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Call `state, y = step(state, x)` for each x along the first axis of `xs`. It becomes a `Scan`.

    Args:
        step: The state's dtypes and shapes must stay the same.
        state: Any nesting of arrays, or None; so too are `xs` and each y.
        xs: If None, each x is None.
        length: How many steps to take, if there is no `xs`.
        reverse: Start from the last x. Each y still goes to the place of its x.

    Returns:
        The last state, and the ys stacked.
    """
    if (length is None) == (not _core.flatten(xs)[0]):
        raise InputError("scan takes either xs or length")
    if CURRENT.get() is None:
        state, ys = _scan_eagerly(step, state, xs, length, reverse)
        return state, ys
    sequences, xs_tree = flatten_results(xs)
    if any(x.ndim == 0 for x in sequences):
        raise InputError("each of scan's xs must have an axis to go along")
    if length is not None:
        sequences = [counting(as_size(length))]

    def trace_body(scope: Scope, carried: Callable[[], Any]) -> tuple[Any, Any]:
        before = carried()
        items = [Array(scope.input("x", x.dtype, x._value.extents[1:])) for x in sequences]
        result = step(before, xs_tree.rebuild(items))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("the step of scan must return a pair: the state, and what to stack")
        return result[0], flatten_results(result[1])

    scope, first, following, tree, (ys, ys_tree) = _settle("scan", state, trace_body)
    if scope.assertions:
        with scope.entered():
            ys.append(Array(checked_zero()))
    attributes: dict[str, Any] = {"num_scan_inputs": len(sequences)}
    if reverse:
        attributes["scan_input_directions"] = [1] * len(sequences)
        attributes |= {"scan_output_directions": [1] * len(ys)} if ys else {}
    results = [x._value for x in following + ys]
    inputs = [x._value for x in first + sequences]
    values = (
        current_scope().apply("Scan", inputs, len(results), attributes, {"body": (scope, results)}) if results else []
    )
    if scope.assertions:
        _inherit_assertions(values.pop())
    last = [Array(value, weak=x._weak) for value, x in zip(values, first, strict=False)]
    return tree.rebuild(last), ys_tree.rebuild(list(map(Array, values[len(first) :])))


def _scan_eagerly(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any, length: Any, reverse: bool) -> Any:
    sequences, xs_tree = _core.flatten(xs)
    lengths = {len(x) for x in sequences} or {length}
    if len(lengths) > 1:
        raise InputError(f"scan's xs have different lengths: {sorted(lengths)}")
    if (count := lengths.pop()) <= 0:  # Only a trace can tell the types of no results.
        return jit(lambda state, xs: scan(step, state, xs, length=length))(state, xs)
    ys: list[Any] = [None] * count
    for place in reversed(range(count)) if reverse else range(count):
        state, y = step(own_copies(state), xs_tree.rebuild([np.array(x[place])[()] for x in sequences]))
        leaves, ys_tree = _core.flatten(y)
        ys[place] = list(map(np.array, leaves))
    return own_copies(state), ys_tree.rebuild([np.stack(column) for column in zip(*ys, strict=True)])


def _settle(
    name: str, state: Any, trace_body: Callable[[Scope, Callable[[], Any]], tuple[Any, Any]]
) -> tuple[Scope, list[Array], list[Array], _core.Tree, Any]:
    """Trace a loop's body, and again whenever a Python number in the state takes on an array's dtype.

    Returns:
        The body's scope, the leaves of the first state and of the body's next one, their tree, and the body's extra.
    """
    first, tree = flatten_results(state)
    while True:
        with Scope("body", current_scope()).entered() as scope:

            def carried(scope: Scope = scope, first: Sequence[Array] = first) -> Any:
                return tree.rebuild(
                    [Array(scope.input("state", x.dtype, [None] * x.ndim), weak=x._weak) for x in first]
                )

            result, extra = trace_body(scope, carried)
            following, next_tree = flatten_results(result)
            common = _common_types(f"the body of {name} takes and gives", first, tree, following, next_tree)
            if common == [(x.dtype, x._weak) for x in first]:
                following = [
                    Array(cast(y, x.dtype)._value, weak=x._weak) for x, y in zip(first, following, strict=True)
                ]
                return scope, first, following, tree, extra
        first = [Array(cast(x, dtype)._value, weak=weak) for x, (dtype, weak) in zip(first, common, strict=True)]


def _common_types(
    subject: str, first: list[Array], tree: _core.Tree, second: list[Array], other_tree: _core.Tree
) -> list[tuple[np.dtype[Any], bool]]:
    """Give the dtype that each pair of leaves shares, and whether it is weak. Only a weak one may change."""
    mismatch = TraceError(f"{subject} {tree.rebuild(first)!r} and {other_tree.rebuild(second)!r}, which must be alike")
    if tree != other_tree:
        raise mismatch
    common = []
    for pair in zip(first, second, strict=True):
        dtype = common_dtype(*pair)
        if pair[0].ndim != pair[1].ndim or any(not x._weak and x.dtype != dtype for x in pair):
            raise mismatch
        common.append((dtype, all(x._weak for x in pair)))
    return common


def _inherit_assertions(zeros: Value) -> None:
    """Have a branch or a body checked even if its results are unused, given what its `checked_zero` came out as."""
    current_scope().assertions.append(((Array(zeros) == 0).all()._value, "an assertion failed"))


def _condition(predicate: Any) -> Array:
    condition = traced(predicate, bool)
    if condition.ndim > 0:
        raise InputError(f"a condition must have no axes, and is {condition!r}: use xp.any or xp.all, or else xp.where")
    return condition
