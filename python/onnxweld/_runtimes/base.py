"""What every runtime's adapter offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnxweld import _core
from onnxweld._timing import Rounds, Timing


@dataclass
class Measured:
    """The time of each step, for one set of inputs.

    Attributes:
        steps: `name`, `op_type`, `nodes`, `depth`, `flops`, `bytes` and a timing, without that of the steps inside.
        wall: Of a call that is not being profiled.
        folded: The user's nodes that are in no step.
        arena: Bytes for intermediate values, if the runtime tells.
        plan_time: Seconds to prepare for these inputs, if the runtime tells.
    """

    steps: list[dict[str, Any]]
    wall: Timing
    folded: list[str]
    arena: int | None = None
    plan_time: float | None = None


class Runtime(ABC):
    """A model that is loaded in some runtime. `threads` is None for the runtime's own default."""

    @abstractmethod
    def __init__(self, model: _core.Model, threads: int | None, optimize: bool) -> None: ...

    @abstractmethod
    def run(self, names: Sequence[str] | None, feeds: dict[str, Any]) -> list[Any]:
        """Give any values of the graph; None means its outputs."""

    @abstractmethod
    def measure(self, feeds: dict[str, Any], rounds: Rounds) -> Measured:
        """Time each step."""
