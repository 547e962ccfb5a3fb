"""What keeps a stand-in from being told apart from its original.

All but `is` can be overloaded. For that, the second operand is loaded as whichever of the two the first one is. Where
that is not possible the comparison is noted, and the function must be run again with the original in its variables.
"""

from __future__ import annotations

from typing import Any

from onnxweld._reads.kinds import UNKNOWN, is_a


class Proxy:
    """A stand-in that has its original's class and attributes, and equals it."""

    #: The original's attributes that it reads unobserved, and that may change between calls.
    copied_attributes: tuple[str, ...] = ()

    def __init__(self, original: Any) -> None:
        self.__wrapped__ = original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is unwrapped(other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def unwrapped(value: Any) -> Any:
    """Give a proxy's original, and anything else as it is."""
    return value.__wrapped__ if is_a(value, Proxy) else value


class StandIns:
    """Those of one run that the function may have kept in its variables.

    Attributes:
        withheld: By id, the originals whose stand-ins are loaded only to be used at once.
        confused: By id, those for which an `is` may have given the wrong answer.
    """

    def __init__(self) -> None:
        self.withheld: dict[int, Any] = {}
        self.confused: dict[int, Any] = {}
        self._pairs: dict[int, tuple[Any, Any]] = {}  # By the id of either: the original, and its stand-in.

    def add(self, original: Any, stand_in: Any) -> None:
        """Note that a stand-in is loaded as a value."""
        self._pairs[id(original)] = self._pairs[id(stand_in)] = original, stand_in

    def original_of(self, value: Any) -> Any:
        """Give what a value would be in plain Python."""
        return self._pairs[id(value)][0] if id(value) in self._pairs else unwrapped(value)

    def compare(self, first: Any, second: Any = UNKNOWN) -> None:
        """Note that the function asks whether two values are the same object."""
        for one, other in (first, second), (second, first):
            original = self.original_of(one)
            may_be_split = other is UNKNOWN and id(one) in self._pairs
            if may_be_split or (one is not other and original is self.original_of(other)):
                self.confused[id(original)] = original
