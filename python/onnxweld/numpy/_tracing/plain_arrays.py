"""Which of a function's plain numpy arrays must be traced ones.

`np.zeros(3)` may be meant for traced values, as in `out[0] = x.sum()`, or for Python, as in `if counts[0] > 0`. So it
is numpy's own array at first. If a line then fails to give a traced value to a plain array, the function is traced
again, and the *site* that made or loaded that array gives a traced one.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, CodeType, FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from onnxweld._base.errors import TraceError
from onnxweld._reads import Proxy, Recorder, memory_of
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.nodes import view_of
from onnxweld.numpy._tracing.promotion import holds_traced, traced
from onnxweld.numpy._tracing.scope import CURRENT, is_users

#: An instruction, by its code and its offset there.
Site = tuple[CodeType, int]


class StandIn(NamedTuple):
    """What takes the place of a function that a traced array cannot overload, such as `np.zeros`.

    Attributes:
        call: Takes the function's arguments, of which some are traced.
        is_blank: Whether it only fills an array with one value, so that `call` is better than a large constant.
    """

    call: Callable[..., Any]
    is_blank: bool = False


class _Origin(NamedTuple):
    site: Site
    memory: weakref.ref[NDArray[Any]]
    size: int


class ArrayRecorder(Recorder):
    """A recorder that gives the function stand-ins, and notes where its plain arrays come from.

    Args:
        traced_sites: Those whose arrays are to be traced ones.
        withheld: By id, what the function compares by identity, so that it must not keep a stand-in for it.
    """

    def __init__(
        self, function: object, statics: Sequence[object], traced_sites: set[Site], withheld: dict[int, Any]
    ) -> None:
        super().__init__(function, statics)
        self.stand_ins.withheld = withheld
        self._proxies: dict[int, Proxy] = {}
        self._traced_sites = traced_sites
        self._origins: list[_Origin] = []
        self._line: tuple[CodeType, int] | None = None
        self._operands: list[NDArray[Any]] = []  # The plain arrays that this line has used, the latest first.

    def stand_in_for(self, value: Any, frame: FrameType) -> Any:
        """Give a function that takes traced arguments too, or a traced array for one from outside."""
        if not is_users(frame):  # scipy's own code may treat what is not an ndarray as a number.
            return None
        if type(value) is not np.ndarray:
            return self._proxy_for(value)
        if not self._is_traced(value, frame):
            return None
        return view_of(traced(value), Array.copy, _refuse_write)

    def _proxy_for(self, value: Any) -> Proxy | None:
        """Give the same one each time, so that two of the function's variables can be compared by identity."""
        if id(value) not in self._proxies and (found := Array._dispatch.stand_in_for(value)) is not None:
            proxy = self._proxies[id(value)] = _Substitute(value, found, self) if type(found) is StandIn else found
            self.escape([self.attribute(value, name) for name in proxy.copied_attributes])
        return self._proxies.get(id(value))

    def meet_operands(self, values: Sequence[Any], frame: FrameType) -> None:
        """Keep the plain arrays among them, in case the line fails."""
        if self._line != (frame.f_code, frame.f_lineno):
            self._line, self._operands = (frame.f_code, frame.f_lineno), []
        owners = (value.__self__ if type(value) is BuiltinMethodType else value for value in values)
        self._operands[:0] = [owner for owner in owners if type(owner) is np.ndarray]

    def site_to_blame(self) -> Site | None:
        """Give the site of the plain array that the last line used.

        One that was computed, as `np.ones(3) / 3` is, has none. It is taken to come from the latest array of its size.
        """
        latest = self._origins[::-1]
        for operand in self._operands:
            sites = [origin.site for origin in latest if origin.memory() is memory_of(operand)]
            sites += [origin.site for origin in latest if origin.size == memory_of(operand).size]
            if sites:
                return sites[0]
        is_fresh = [origin.site for origin in latest[:1] if (origin.site[0], _line_of(origin.site)) == self._line]
        return next(iter(is_fresh), None)

    def _is_traced(self, array: NDArray[Any], frame: FrameType) -> bool:
        """Tell whether the array that a frame is loading or making is to be traced. If not, note where it is from."""
        site = frame.f_code, frame.f_lasti
        if site not in self._traced_sites:
            self._origins.append(_Origin(site, weakref.ref(memory_of(array)), array.size))
        return site in self._traced_sites


class _Substitute(Proxy):
    """Calls a function, or its stand-in if an argument is traced. It may be kept after the trace."""

    def __init__(self, function: Any, stand_in: StandIn, recorder: ArrayRecorder) -> None:
        super().__init__(function)
        self._stand_in, self._recorder = stand_in, weakref.ref(recorder)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        if CURRENT.get() is None:
            return self.__wrapped__(*args, **kwargs)
        if holds_traced(given):
            return self._stand_in.call(*args, **kwargs)
        result, recorder = self.__wrapped__(*args, **kwargs), self._recorder()
        if recorder is None or type(result) is not np.ndarray:
            return result
        is_new = not any(memory_of(result) is memory_of(argument) for argument in given)
        if not (is_new and recorder._is_traced(result, sys._getframe(1))):
            return result
        return self._stand_in.call(*args, **kwargs) if self._stand_in.is_blank else traced(result)


def _line_of(site: Site) -> int | None:
    code, offset = site
    return next(line for start, end, line in code.co_lines() if start <= offset < end)


def _refuse_write(_old: Array, _new: Array) -> NoReturn:
    raise TraceError("a traced value is written to an array from outside the function: write to a copy, and return it")
