"""A call's arguments, at one size or another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxweld import _core


@dataclass(frozen=True)
class Inputs:
    """Positional and keyword arguments, in which arrays, tensors and frames may be nested."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, given: Any) -> Inputs:
        """Read a tuple of arguments, a mapping of keywords, or one argument."""
        if isinstance(given, Mapping):
            return cls((), dict(given))
        return cls(given if isinstance(given, tuple) else (given,), {})

    def arrays(self) -> list[Any]:
        """List what has a shape, in order."""
        return [leaf for leaf in _core.flatten((self.args, self.kwargs))[0] if hasattr(leaf, "shape")]

    def map(self, function: Callable[[Any], Any]) -> Inputs:
        """Replace whatever has a shape."""
        leaves, tree = _core.flatten((self.args, self.kwargs))
        return Inputs(*tree.rebuild([function(leaf) if hasattr(leaf, "shape") else leaf for leaf in leaves]))

    def extent(self, axis: int) -> int | None:
        """Give the size of the first array that has the axis."""
        return next((int(x.shape[axis]) for x in self.arrays() if len(x.shape) > axis), None)

    def take(self, places: Sequence[int], axis: int) -> Inputs:
        """Pick along an axis, from each array that is as long there as the first."""
        extent, index = self.extent(axis), (*[slice(None)] * axis, np.asarray(places))

        def take(x: Any) -> Any:
            if len(x.shape) <= axis or x.shape[axis] != extent:
                return x
            return x.iloc[index].reset_index(drop=True) if hasattr(x, "iloc") else x[index]

        return self.map(take)

    def batches(self, count: int, axis: int) -> list[Inputs]:
        """Cut into equal parts."""
        if count == 1:
            return [self]
        size = (self.extent(axis) or 0) // count
        return [self.take(range(i * size, (i + 1) * size), axis) for i in range(count)]


def in_turn(function: Callable[..., Any], batches: Sequence[Inputs]) -> Callable[[], Any]:
    """Give a call of the function on each batch in turn, with no Python of its own to be timed."""
    calls = [functools.partial(function, *batch.args, **batch.kwargs) for batch in batches]
    return (
        calls[0]
        if len(calls) == 1
        else functools.partial(next, map(functools.partial.__call__, itertools.cycle(calls)))
    )
