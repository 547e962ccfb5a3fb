"""Choosing the export that serves a call."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, get_default_dtype, get_num_threads, is_autocast_enabled, is_grad_enabled

from onnxweld._errors import UnsupportedError
from onnxweld.torch._export import Call, Export
from onnxweld.torch._state import State
from onnxweld.torch._values import check_tensor, flatten_arguments

# Room for training and evaluation, with and without gradients, each with a few paths that sizes choose.
MOST_EXPORTS = 16

# A call holds little more than a reference to its export.
_MOST_CALLS = 256

# Tracing puts stand-ins in the module, and torch's tracer is not thread-safe.
_EXPORTING = threading.RLock()

_describe = attrgetter("shape", "dtype", "requires_grad", "is_cpu")
_ONLY_TENSORS = frozenset({Tensor})


class Runner:
    """Runs a module through its exports, and makes them as needed. A copy starts with none."""

    def __init__(self, module: torch.nn.Module, threads: int | None) -> None:
        self.module, self.threads = module, threads
        self.exports: list[tuple[Hashable, Export]] = []  # The most recently chosen comes last.
        self._ready: tuple[State | None, dict[Hashable, Call]] = None, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.module, self.threads)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Do what calling the module would."""
        arguments: Sequence[Tensor] = args
        nesting = None
        if kwargs or not _ONLY_TENSORS.issuperset(map(type, args)):
            arguments, nesting = flatten_arguments(args, kwargs)
        signature = (
            nesting,
            is_grad_enabled(),
            is_autocast_enabled("cpu"),
            get_default_dtype(),
            get_num_threads(),
            *map(_describe, arguments),
        )
        state, calls = self._ready
        call = calls.get(signature)
        if call is None or not state.is_current():  # type: ignore[union-attr]
            with _EXPORTING:
                state, calls = self._refresh()
                call = calls[signature] = self._prepare(state, args, kwargs)
        return call.run(arguments)

    def _refresh(self) -> tuple[State, dict[Hashable, Call]]:
        state, calls = self._ready
        if state is None or not state.is_current() or len(calls) >= _MOST_CALLS:
            state, calls = self._ready = State(self.module), {}
        return state, calls

    def _prepare(self, state: State, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if is_autocast_enabled("cpu"):
            raise UnsupportedError("autocast is not supported")
        arguments, nesting = flatten_arguments(args, kwargs)
        for index, argument in enumerate(arguments):
            check_tensor(argument, f"argument {index}")
        kinds = [(argument.ndim, argument.dtype, argument.requires_grad) for argument in arguments]
        key = state.key, nesting, is_grad_enabled(), get_default_dtype(), *kinds
        entry = next((entry for entry in self.exports if entry[0] == key and entry[1].accepts(arguments)), None)
        if entry is None:
            entry = key, Export(state, args, kwargs)
            self._make_room()
        self.exports = [*(other for other in self.exports if other is not entry), entry]
        return Call(entry[1], state, arguments, get_num_threads() if self.threads is None else self.threads)

    def _make_room(self) -> None:
        if len(self.exports) < MOST_EXPORTS:
            return
        del self.exports[0]
        self._ready[1].clear()
        warnings.warn(
            f"{type(self.module).__name__} has been exported over {MOST_EXPORTS} times, which is slow: "
            "pass a number that keeps changing as a tensor",
            RuntimeWarning,
            stacklevel=1,
        )
