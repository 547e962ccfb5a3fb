"""A picture of a module, which tells quickly whether it is out of date."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from operator import attrgetter, is_
from typing import Any, NamedTuple

import torch

from onnxweld._errors import UnsupportedError
from onnxweld.torch._values import check_tensor, is_plain, key_of_plain

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_MEMBERS = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}

# A recurrent layer derives these from its parameters, whenever it finds that those were replaced.
_DERIVED = ("_flat_weights", "_flat_weight_refs")

_END = object()
_address_of = torch.Tensor.data_ptr
_has_layout_of = torch.Tensor.is_set_to
_requires_grad = attrgetter("requires_grad")


class Place(NamedTuple):
    """Where a module holds a tensor. A tied tensor has several places."""

    holder: dict[str, Any]
    key: str
    tensor: int


class _Container(NamedTuple):
    name: str
    live: Any
    copy: Any


class _Identity:
    """Compares an object by identity, and keeps it alive so that no other gets its address."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


class State:
    """All that a module's forward pass may read from the module.

    Attributes:
        tensors: Its parameters, buffers and other tensor attributes, each once.
        arrays: Views of their memory.
        key: Equal for two states if one export serves both.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.tensors: list[torch.Tensor] = []
        self.names: list[str] = []
        self.places: list[Place] = []
        self._indices: dict[int, int] = {}
        self._containers: list[_Container] = []
        layout = tuple(self._read_module(name, member) for name, member in module.named_modules())
        self.key = layout, tuple((tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in self.tensors)

        self._aliases = [tensor.detach() for tensor in self.tensors]
        self.arrays = [alias.numpy() for alias in self._aliases]
        self._addresses = list(map(_address_of, self.tensors))
        self._trainable = list(map(_requires_grad, self.tensors))
        self._views = [*(_contents(container.live) for container in self._containers), (_END,)]
        self._values = list(chain.from_iterable(self._views))

    def is_current(self) -> bool:
        """Tell whether only the tensors' elements have changed. It runs on each call, so every loop is in C."""
        tensors = self.tensors
        return (
            all(map(is_, chain.from_iterable(self._views), self._values))
            and list(map(_address_of, tensors)) == self._addresses
            and list(map(_requires_grad, tensors)) == self._trainable
            and all(map(_has_layout_of, tensors, self._aliases))
        )

    @contextlib.contextmanager
    def replaced_by(self, tensors: list[torch.Tensor]) -> Iterator[None]:
        """Put other tensors in the module for a while, and then undo every change to it."""
        try:
            for holder, key, index in self.places:
                holder[key] = tensors[index]
            yield
        finally:
            for _, live, copy in self._containers:
                if isinstance(live, list):
                    live[:] = copy
                else:
                    live.update(copy)
                    for key in live.keys() - copy.keys():
                        del live[key]

    def changed_attributes(self) -> Iterator[str]:
        """Name what has been changed, other than by putting one tensor in the place of another."""
        places = {(id(holder), key) for holder, key, _ in self.places}
        for name, live, copy in self._containers:
            now, before = (dict(enumerate(each)) if isinstance(each, list) else each for each in (live, copy))
            for key in now | before:
                value = now.get(key, _END)
                is_exempt = key in _DERIVED or ((id(live), key) in places and isinstance(value, torch.Tensor))
                if not is_exempt and not _is_same(value, before.get(key, _END)):
                    yield _join(name, key)

    def _read_module(self, name: str, module: torch.nn.Module) -> Hashable:
        _check_module(name, module)
        attributes = vars(module)
        for holder in (attributes, *(attributes[kind] for kind in _MEMBERS + _HOOKS)):
            self._containers.append(_Container(name, holder, holder.copy()))
        entries = [
            (key, self._read_entry(_join(name, key), holder, key))
            for holder in (module._parameters, module._buffers, attributes)
            for key in holder
            if key not in _BOOKKEEPING and key not in _DERIVED
        ]
        return _Identity(module), *entries, *((key, id(child)) for key, child in module._modules.items())

    def _read_entry(self, name: str, holder: dict[str, Any], key: str) -> Hashable:
        value = holder[key]
        if not isinstance(value, torch.Tensor):
            return self._read_value(name, value)
        index = self._indices.setdefault(id(value), len(self.tensors))
        if index == len(self.tensors):
            check_tensor(value, f"'{name}'")
            self.tensors.append(value)
            self.names.append(name)
        self.places.append(Place(holder, key, index))
        return index

    def _read_value(self, name: str, value: Any) -> Hashable:
        if isinstance(value, list | dict):
            self._containers.append(_Container(name, value, list(value) if isinstance(value, list) else dict(value)))
            return type(value), tuple(value) if isinstance(value, dict) else (), *map(_key_of, _contents(value))
        return _key_of(value)


def _key_of(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return type(value), *map(_key_of, value)
    return key_of_plain(value) if is_plain(value) else _Identity(value)


def _is_same(value: Any, other: Any) -> bool:
    return value is other or _key_of(value) == _key_of(other)


def _contents(container: list[Any] | dict[Any, Any]) -> Iterable[Any]:
    """Give a live view of a container's values."""
    return container if isinstance(container, list) else dict.values(container)


def _join(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)


def _check_module(name: str, module: torch.nn.Module) -> None:
    role = f"'{name}'" if name else "the wrapped module"
    if isinstance(module, torch.jit.ScriptModule) or "_onnxweld" in vars(module):
        raise UnsupportedError(f"{role} is compiled already: wrap plain torch modules")
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params():
        raise UnsupportedError(f"{role} is lazy: call the module once before wrapping it")
    for kind in _HOOKS:
        if getattr(module, kind):
            raise UnsupportedError(
                f"{role} has {kind.strip('_').replace('_', ' ')}, which would never be called: "
                "register hooks on the wrapper, or on parameters"
            )
