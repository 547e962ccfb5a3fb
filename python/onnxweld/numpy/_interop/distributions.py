"""Stand-ins for `scipy.stats.norm`, and for the frozen distributions that it makes."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any

from onnxweld._base.errors import TraceError
from onnxweld._reads import Proxy
from onnxweld.numpy._routines.scipy_routines import NORMAL
from onnxweld.numpy._tracing.promotion import holds_traced

_PARAMETERS = inspect.signature(lambda loc=0, scale=1: None)


def stand_in_for_distribution(value: Any) -> Proxy | None:
    """Give one if the value is the normal distribution, frozen or not."""
    stats = sys.modules.get("scipy.stats")
    if (norm := getattr(stats, "norm", None)) is None:
        return None
    if value is norm:
        return _Normal(value)
    is_frozen = type(value).__name__ == "rv_continuous_frozen" and type(value.dist) is type(norm)
    return _Frozen(value, value.args, value.kwds) if is_frozen else None


class _Normal(Proxy):
    """Its methods are scipy's own, unless they are given a traced value."""

    def __call__(self, *args: Any, **named: Any) -> _Frozen:
        _PARAMETERS.bind(*args, **named)
        # scipy cannot freeze traced parameters. What does not depend on them is taken from the standard normal.
        frozen = self.__wrapped__() if holds_traced([*args, *named.values()]) else self.__wrapped__(*args, **named)
        return _Frozen(frozen, args, named)

    def __getattr__(self, name: str) -> Any:
        if name == "freeze":
            return self.__call__
        found = super().__getattr__(name)
        return functools.partial(_call, found, {}) if inspect.ismethod(found) else found


class _Frozen(Proxy):
    """The same with its parameters given, which may be traced."""

    copied_attributes = ("args", "kwds")

    def __init__(self, frozen: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        super().__init__(frozen)
        self.args, self.kwds = args, kwds

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if not inspect.ismethod(found):
            return _Normal(found) if name == "dist" else found
        return functools.partial(_call, found, _PARAMETERS.bind(*self.args, **self.kwds).arguments)


def _call(method: Any, parameters: dict[str, Any], /, *args: Any, **named: Any) -> Any:
    if not holds_traced([*args, *named.values(), *parameters.values()]):
        return method(*args, **named)
    if method.__name__ not in NORMAL:
        raise TraceError(f"scipy.stats.norm.{method.__name__} cannot be traced")
    return NORMAL[method.__name__](*args, **named, **parameters)
