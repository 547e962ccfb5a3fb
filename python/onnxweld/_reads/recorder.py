"""Writing what a function reads from outside into a program of guards."""

from __future__ import annotations

import functools
import inspect
import io
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from onnxweld import _core
from onnxweld._core import Step, missing
from onnxweld._reads.arrays import Arrays, Loans, contents_of
from onnxweld._reads.draws import Draws
from onnxweld._reads.kinds import (
    SNAPSHOTS,
    UNKNOWN,
    WRAPPED,
    is_a,
    is_foreign_array,
    is_observed,
    is_plain,
    package_of,
    runs_observed,
)
from onnxweld._reads.program import Program
from onnxweld._reads.stand_ins import StandIns

# These are guarded by identity. Any other object may be replaced by one of its type that gives the same reads.
_NAMESPACES = (type, types.ModuleType)
_HOLDERS = (dict, list, tuple, types.SimpleNamespace, types.FunctionType, *SNAPSHOTS, *WRAPPED)


class Recorder:
    """Records the reads of one run of a function.

    Args:
        function: The function, or an object that is called.
        statics: The static arguments, which the guards are given anew in each call.
    """

    def __init__(self, function: object, statics: Sequence[object] = ()) -> None:
        self.program = Program()
        self.arrays = Arrays(self.program)
        self.draws = Draws()
        self.stand_ins = StandIns()
        self.is_repeatable = True
        self._seen: set[tuple[int, Step, Hashable]] = set()  # Each place that has been read or written.
        self._tallies: set[tuple[int, Hashable]] = set()
        self._done: set[tuple[str, int]] = set()
        self._loose: dict[int, Any] = {}
        self._cells: dict[str, list[types.CellType]] = {}
        self._statics = list(statics)
        for index, static in enumerate(statics):
            if not is_plain(static):
                self._admit(self.program.add(Step.ARGUMENT, [], index, static))
                self._is_first("identity", static)
        self.add_root(function)
        if is_observed(str(type(function).__module__)):
            self.attribute(type(function), "__call__")
        elif type(function) is functools.partial and package_of(function.func) in ("numpy", "onnxweld"):
            self.escape(function, self.arrays.loans)

    def guards(self, fed: Sequence[int]) -> _core.Guards | None:
        """Give the guards, which fetch the slots `fed`; or None if the next run would differ, whatever they found."""
        guards = self.program.compile(fed)
        return guards if self.is_repeatable and guards.check(self._statics) is not None else None

    def is_exempt(self, holder: Any, key: Any, value: Any) -> bool:
        """Tell whether the tracer keeps track of an attribute or an item in a way of its own."""
        return False

    def delegate_of(self, callee: Any) -> Any:
        """Give the function that a library's object passes its arguments on to, if that is known."""
        return None

    def stand_in_for(self, value: Any, frame: types.FrameType) -> Any:
        """Give what a frame is to load in place of a function or an array, or None to leave it alone."""
        return None

    def meet_operands(self, values: Sequence[Any], frame: types.FrameType) -> None:
        """Note the operands of an instruction that goes to code which is not observed."""

    def meet_call(self, function: Any, arguments: Sequence[Any]) -> None:
        """Note a call that is about to be made."""
        self.draws.meet_call(function, arguments)

    def admit_foreign(self, slot: int) -> None:
        """Guard an object of a library's class, which may hold anything."""
        value = self.program.values[slot]
        self.program.add(Step.IS if is_foreign_array(value) else Step.EQUALS, [slot], value)

    def escape_foreign(self, slot: int) -> None:
        """Guard the elements of another library's array."""
        self.arrays.pin_copy(slot, contents_of)

    def add_root(self, value: Any) -> None:
        """Give a slot to an object that is the same in every call."""
        if self.program.slot_of(value) is None:
            slot = self.program.add(Step.CONSTANT, [], value, value)
            self.program.assign(value, slot)
            self._is_first("identity", value)
            self._open(value)

    def attribute(self, holder: Any, name: str) -> Any:
        """Read an attribute as it is stored, without binding a method or running a property."""
        if self.program.slot_of(holder) is None:
            if is_a(holder, _NAMESPACES):
                self.add_root(holder)
            elif is_observed(str(type(holder).__module__)) and _core.attribute_of(type(holder), name) is not missing:
                self.attribute(type(holder), name)
        return self._read(Step.ATTRIBUTE, holder, name, _core.attribute_of(holder, name))

    def item(self, holder: Any, key: Any) -> Any:
        """Read an item of a dict, a list or a tuple."""
        self._notice_tally(holder, None)
        return self._read(Step.ITEM, holder, key, _core.item_of(holder, key))

    def free_variable(self, name: str, value: Any) -> None:
        """Read a variable of a closure. A frame does not show its cells, so they are found by name and value."""
        for cell in self.cells_of(name, value):
            self.attribute(cell, "cell_contents")

    def cells_of(self, name: str, value: Any) -> list[types.CellType]:
        """Find the cells of outside functions that hold a variable."""
        return [cell for cell in self._cells.get(name, ()) if _core.attribute_of(cell, "cell_contents") is value]

    def loose_attribute(self, name: str) -> None:
        """Read an attribute of an unknown object, which may be any that has escaped."""
        for holder in list(self._loose.values()):
            found = _core.attribute_of(holder, name)
            if found is not missing and (runs_observed(found) or not inspect.isroutine(found)):
                self.escape(self.attribute(holder, name))

    def loosen(self, holder: Any) -> None:
        """Note that an object may be reached later through a value that the shadow stack does not know."""
        self._loose[id(holder)] = holder

    def derive(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function of outside objects now, and in the guards. An exception gives `missing`."""
        try:
            value = function(*arguments)
        except Exception:
            value = missing
        if not arguments or self.program.holds_outside(arguments):
            self._admit(self.program.add_call(function, arguments, value))
        return value

    def twin_of(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Compute with outside arrays now, and in the guards. Give `missing` if that cannot be done."""
        value = self.arrays.evaluate(function, operands) if self.program.holds_outside(tuple(operands)) else missing
        if not (is_a(value, np.ndarray) or is_plain(value)) or (
            type(value) is tuple and value and not is_a(value[0], int)
        ):
            return missing
        self._admit(self.program.add_call(function, operands, value), is_twin=True)
        return value

    def identify(self, value: Any) -> None:
        """Guard which object something is."""
        if (slot := self.program.slot_of(value)) is not None and self._is_first("identity", value):
            self.program.add(Step.IS, [slot], self.program.values[slot])

    def look_for(self, mapping: dict[Any, Any], key: Hashable) -> None:
        """Guard whether a dict has a key."""
        slot = self.program.slot_of(mapping)
        if slot is not None and self._seen.isdisjoint([(slot, Step.ITEM, key), (slot, Step.CALL, key)]):
            self._seen.add((slot, Step.CALL, key))
            self.derive(dict.__contains__, mapping, key)

    def write(self, kind: Step, holder: Any, key: Hashable) -> None:
        """Note that the function assigns to a place, so that reading it afterwards needs no guard."""
        if (slot := self.program.slot_of(holder)) is not None:
            self._seen.add((slot, kind, key))

    def tally(self, holder: Any, key: Hashable = None) -> None:
        """Note that the function counts in a place, or with no key adds to a container, without looking at it.

        That needs no guard. If it does look later, each run gives another result.
        """
        if (slot := self.program.slot_of(holder)) is not None:
            self._tallies.add((slot, key))

    def measure(self, container: Any) -> None:
        """Guard the length of a container."""
        self._notice_tally(container, None)
        if self.program.slot_of(container) is not None and self._is_first("length", container):
            self.derive(len, container)

    def expose(self, value: Any) -> None:
        """Note that the items of a container go to variables, as in a loop, where they can be followed."""
        if is_a(value, dict):
            self._keys_of(value)
        elif not is_a(value, (list, tuple)):
            self.escape(value)
        pending, visited = [value], set()
        while pending:  # A loop's target may unpack the items further.
            value = pending.pop()
            if self.arrays.is_twin(value):
                self.escape(value)
            elif is_a(value, (list, tuple)) and id(value) not in visited:
                visited.add(id(value))
                pending += self.items_of(value)

    def escape(self, value: Any, loans: Loans | None = None, *, whole: bool = False) -> None:
        """Guard all that a value holds. Arrays join the `loans`, if the tracer may be about to take them.

        An object's attributes are guarded only when something reads them, unless `whole` is set, or it is one of
        numpy's, such as a polynomial, whose methods are not observed.
        """
        pending, visited = [value], set()
        while pending:
            value = pending.pop()
            if id(value) not in visited and value is not UNKNOWN and value is not missing:
                visited.add(id(value))
                if is_a(value, (np.ndarray, np.number)):
                    self.arrays.lend(value, loans)
                elif type(value) is tuple or not is_plain(value):
                    pending += self._escape_object(value, whole)

    def _escape_object(self, value: Any, whole: bool) -> list[Any]:
        """Guard an object that is not an array, and give what escapes with it."""
        kind, slot = type(value), self.program.slot_of(value)
        if kind in WRAPPED:
            return [self.attribute(value, name) for name in WRAPPED[kind]]
        if kind is types.BuiltinMethodType or kind is types.MethodWrapperType:
            return [] if is_a(value.__self__, types.ModuleType) else [value.__self__]
        if kind in SNAPSHOTS:
            self._notice_tally(value, None)
            if slot is None:
                return [SNAPSHOTS[kind](value)]
            return [self.derive(SNAPSHOTS[kind], value)] if self._is_first("snapshot", value) else []
        inside = self.items_of(value) if is_a(value, (dict, list, tuple)) else []
        if kind in (dict, list, tuple) or kind is types.FunctionType:
            return inside
        if slot is not None or is_observed(str(kind.__module__)) or is_a(value, (*_NAMESPACES, types.SimpleNamespace)):
            self.loosen(value)
            if whole or (package_of(kind) == "numpy" and not is_a(value, _NAMESPACES)):
                inside += [self.attribute(value, name) for name in _field_names(value)]
        if slot is not None and self._is_first("escape", value):
            self.identify(value)
            if is_foreign_array(value):
                self.escape_foreign(slot)
            elif hasattr(kind, "__next__") and not is_a(value, io.IOBase):
                self.is_repeatable = False
        return inside

    def items_of(self, container: Any) -> list[Any]:
        """Read all the items of a list or a tuple, or all the keys and values of a dict. Give the items or values."""
        slot = self.program.slot_of(container)
        if is_a(container, dict):
            return [self.item(container, key) for key in self._keys_of(container)]
        if slot is None:
            return list((list if is_a(container, list) else tuple).__iter__(container))
        if type(container) is list and all(map(is_plain, container)):
            self._notice_tally(container, None)
            self._notice_tallies(slot, range(-len(container), len(container)))
            if self._is_first("items", container):
                self.program.add(Step.EQUALS, [slot], container.copy())
            return []
        self.measure(container)
        return [self.item(container, index) for index in range(len(container))]

    def _keys_of(self, mapping: dict[Any, Any]) -> list[Any]:
        self._notice_tally(mapping, None)
        if (slot := self.program.slot_of(mapping)) is not None and self._is_first("keys", mapping):
            self.arrays.pin_copy(slot, tuple)
        keys = list(dict.keys(mapping))
        for key in keys:
            if slot is not None and not is_plain(key):
                self.add_root(key)
                self.escape(key)
        return keys

    def _read(self, kind: Step, holder: Any, key: Any, value: Any) -> Any:
        slot = self.program.slot_of(holder)
        if slot is not None and not self.is_exempt(holder, key, value):
            self._notice_tally(holder, key)
            if (slot, kind, key) not in self._seen:
                self._seen.add((slot, kind, key))
                self._admit(self.program.add(kind, [slot], key, value))
        return value

    def _notice_tally(self, holder: Any, key: Hashable) -> None:
        if self._tallies and (slot := self.program.slot_of(holder)) is not None:
            self._notice_tallies(slot, [key])

    def _notice_tallies(self, slot: int, keys: Iterable[Hashable]) -> None:
        self.is_repeatable &= self._tallies.isdisjoint((slot, key) for key in keys)

    def _admit(self, slot: int, *, is_twin: bool = False) -> None:
        """Guard a value that a step has read, as far as any use of it needs."""
        program, value = self.program, self.program.values[slot]
        is_array = is_a(value, np.ndarray) or (is_twin and is_a(value, np.number))
        if value is missing or (is_plain(value) and not is_array):
            program.add(Step.EQUALS, [slot], value)
        elif (first := program.slot_of(value)) is not None:
            program.add(Step.ALIASES, [slot, first])
        else:
            program.assign(value, slot)
            if is_array:
                self.arrays.add(slot, is_twin=is_twin)
            elif is_a(value, _NAMESPACES) or (is_a(value, types.FunctionType) and not runs_observed(value)):
                self._is_first("identity", value)
                program.add(Step.IS, [slot], value)
            elif is_a(value, _HOLDERS) or is_observed(str(type(value).__module__)) or package_of(value) == "argparse":
                program.add(Step.HAS_TYPE, [slot], type(value))
            else:
                self._is_first("identity", value)
                self.admit_foreign(slot)
            self._open(value)

    def _open(self, value: Any) -> None:
        """Read what a call of something uses without any instruction: its code and defaults, or what it wraps."""
        self.draws.meet(value)
        if runs_observed(value):
            self._open_function(value)
        elif type(value) is types.FunctionType or is_a(value, _core.Dispatcher):
            if "__wrapped__" in vars(value):
                self.attribute(value, "__wrapped__")
        else:
            for name in WRAPPED.get(type(value), ()):
                part = self.attribute(value, name)
                if name in ("args", "keywords"):
                    self.items_of(part)

    def _open_function(self, function: types.FunctionType) -> None:
        program, slot = self.program, self.program.slot_of(function)
        assert slot is not None
        self.identify(function)
        program.add(Step.HAS_CODE, [slot], function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if program.slot_of(cell) is None:
                self.add_root(cell)
                self._cells.setdefault(name, []).append(cell)
        if function.__defaults__:
            self.expose(self.attribute(function, "__defaults__"))
        if function.__kwdefaults__:
            self.items_of(self.attribute(function, "__kwdefaults__"))

    def _is_first(self, task: str, value: object) -> bool:
        """Tell whether a task has yet to be done for an outside object, and note that it now is."""
        key = task, id(value)
        is_first = key not in self._done
        self._done.add(key)
        return is_first


def _field_names(holder: Any) -> list[str]:
    slots = [
        name
        for kind in type(holder).__mro__
        for name, field in vars(kind).items()
        if type(field) is types.MemberDescriptorType
    ]
    own = vars(holder) if is_a(holder, _NAMESPACES) else _core.attribute_of(holder, "__dict__")
    return [name for name in [*slots, *(() if own is missing else own)] if not name.startswith("__")]
