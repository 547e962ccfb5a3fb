"""Arrays inside tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from onnxweld import _core
from onnxweld._base.arguments import full_name_of
from onnxweld._base.errors import TraceError, UnsupportedError
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.checks import required
from onnxweld.numpy._tracing.complex_array import ComplexArray, interleaved, is_complex
from onnxweld.numpy._tracing.nodes import cast, constant
from onnxweld.numpy._tracing.promotion import is_weak, traced
from onnxweld.numpy._tracing.scope import CURRENT, Value, current_scope

_LEAF = object()


class _Parts(tuple[Array, Array]):
    """Stands for a complex array in a tree. A tree takes it for a named tuple, and so rebuilds it by calling it."""

    _fields = ("real", "imag")

    def __new__(cls, real: Array, imag: Array) -> Any:
        return ComplexArray(real, imag)

    @classmethod
    def of(cls, z: Any) -> _Parts:
        parts = traced(z)
        return tuple.__new__(cls, (x._copied(weak=is_weak(z)) for x in (parts.real, parts.imag)))


class _Interleaved(tuple[Array]):
    """The same for a function's result, which is one output of its graph, and is rebuilt as a plain complex array."""

    _fields = ("pairs",)

    def __new__(cls, pairs: Any) -> Any:
        if isinstance(pairs, _core.DeviceArray):
            raise UnsupportedError("a complex result cannot stay on a GPU: return its .real and .imag")
        return pairs if pairs is _LEAF else pairs.view(np.promote_types(pairs.dtype, np.complex64))[..., 0][()]

    @classmethod
    def of(cls, z: Any) -> _Interleaved:
        return tuple.__new__(cls, [interleaved(traced(z))])


def flatten_results(nested: Any, *, are_outputs: bool = False) -> tuple[list[Array], _core.Tree]:
    """Take something apart, with each leaf as a traced real array of its own. Python's numbers stay weak."""
    leaves, tree = _core.flatten(nested)
    if any(map(is_complex, leaves)):
        holder = _Interleaved if are_outputs else _Parts
        leaves, tree = _core.flatten(tree.rebuild([holder.of(x) if is_complex(x) else x for x in leaves]))
    for leaf in leaves:
        if not (is_weak(leaf) or isinstance(leaf, list) or hasattr(leaf, "__array__")):
            raise TraceError(
                f"only arrays and numbers, in tuples, lists and dicts, can be traced: not {full_name_of(leaf)}"
            )
    arrays = [
        Array((constant(x) if type(x) in (bool, int, float) else traced(x))._value, weak=is_weak(x)) for x in leaves
    ]
    return [*map(_asserted, arrays[:1]), *arrays[1:]], tree


def _asserted(x: Array) -> Array:
    """Make an array depend on the assertions of its scope so far."""
    checked = x
    for holds, complaint in current_scope().assertions:
        checked = cast(
            required(cast(checked, np.int32 if x.dtype == bool else x.dtype), Array(holds), complaint), x.dtype
        )
    return Array(checked._value, weak=x._weak)


def checked_zero() -> Value:
    """Give a 0 that depends on the assertions of the scope so far. As a result of its graph, it has them checked."""
    return _asserted(constant(0, np.int32))._value


def own_copies(nested: Any) -> Any:
    """Give the same nest, with arrays that a branch or a body may write to unseen."""

    def own(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return leaf.copy() if CURRENT.get() is None else traced(leaf)
        return leaf._copied(weak=leaf._weak)._as(leaf._form) if isinstance(leaf, Array) else leaf

    leaves, tree = _core.flatten(nested)
    return tree.rebuild(list(map(own, leaves)))


def leaf_names(prefix: str, tree: _core.Tree, count: int, taken: Container[str]) -> list[str]:
    """Name the leaves after the way to them, such as `params_layer_0`. Without a prefix, they are outputs."""
    names: list[str] = []
    for path in _paths(tree.rebuild([_LEAF] * count)):
        start = prefix or ("" if path and isinstance(path[0], str) and path[0] else "output")
        names.append(unused_name("_".join(map(str, [start, *path] if start else path)), taken, names))
    return names


def unused_name(name: str, *taken: Container[str]) -> str:
    """Add underscores to a name until it is new."""
    while any(name in names for names in taken):
        name += "_"
    return name


def _paths(nested: Any) -> Iterator[tuple[Any, ...]]:
    if nested is _LEAF:
        yield ()
    elif isinstance(nested, dict | tuple | list):
        keys = nested if isinstance(nested, dict) else getattr(nested, "_fields", range(len(nested)))
        for key, item in zip(keys, nested.values() if isinstance(nested, dict) else nested, strict=True):
            yield from ((key, *path) for path in _paths(item))
