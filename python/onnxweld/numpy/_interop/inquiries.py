"""Stand-ins for the functions that ask what a value is. They answer as for the real array or number."""

from __future__ import annotations

import sys
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxweld._reads import Proxy, unwrapped
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.forms import answer_for


class _Inquiry(Proxy):
    """Calls a function, or `answer` if the first argument is traced."""

    def __init__(self, function: Callable[..., Any], answer: Callable[..., Any] | None = None) -> None:
        super().__init__(function)
        self._answer = answer or self._of_example

    def __call__(self, *args: Any, **named: Any) -> Any:
        if args and issubclass(type(args[0]), Array):
            return self._answer(*args, **named)
        return self.__wrapped__(*args, **named)

    def _of_example(self, x: Array, *args: Any) -> Any:
        return answer_for(x, lambda example: self.__wrapped__(example, *args), self.__wrapped__.__name__)


class _Type(_Inquiry):
    def __call__(self, *args: Any, **named: Any) -> Any:
        if len(args) != 3:
            return super().__call__(*map(unwrapped, args), **named)
        name, bases, members = args  # A new class takes its module from the frame that makes it.
        return type(name, bases, {"__module__": sys._getframe(1).f_globals.get("__name__"), **members}, **named)


def _is_instance(x: Array, kinds: Any) -> bool:
    return _names_array(kinds) or answer_for(x, lambda example: isinstance(example, kinds), "isinstance")


def _names_array(kinds: Any) -> bool:
    return kinds is Array or any(map(_names_array, kinds if isinstance(kinds, tuple) else typing.get_args(kinds)))


def _attribute(x: Array, name: str, *default: Any) -> Any:
    if default and not answer_for(x, lambda example: hasattr(example, name), "getattr"):
        return default[0]
    return answer_for(x, type, "getattr") if name == "__class__" else getattr(x, name)


#: By the id of the original.
INQUIRIES: dict[int, Proxy] = {
    id(inquiry.__wrapped__): inquiry
    for inquiry in (
        _Inquiry(getattr, _attribute),
        _Inquiry(hasattr),
        _Inquiry(isinstance, _is_instance),
        _Inquiry(np.iterable),
        _Type(type),
    )
}
