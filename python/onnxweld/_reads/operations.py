"""What each of Python's operations reads of its operands, and what it gives, on the shadow stack."""

from __future__ import annotations

import functools
import operator
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxweld import _core
from onnxweld._core import Step, missing
from onnxweld._reads.arrays import Loans
from onnxweld._reads.kinds import (
    GETTERS,
    PURE_METHODS,
    SNAPSHOTS,
    UNKNOWN,
    is_a,
    is_foreign_array,
    is_observed,
    is_plain,
    is_pure,
    package_of,
    runs_observed,
)
from onnxweld._reads.recorder import Recorder
from onnxweld._reads.stand_ins import unwrapped

_BUILT_IN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
_BUILT_IN_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_CACHED = type(functools.cache(abs))
_BY_IDENTITY = (id, operator.is_, operator.is_not)
_LAYOUT = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes")

# These may compute with an array before they give it to the tracer, as `sum([w, w, x])` does.
_COMPUTE_FIRST = ("builtins", "functools", "_functools", "itertools", "math")
# These modules read an object's attributes by themselves.
_INTROSPECT = ("copy", "dataclasses", "operator", "_operator", "pickle", "_pickle", "reprlib", "pprint")


class Group(list[Any]):
    """Stands for a container that holds these values, in places that are not known."""


class Lazy(list[Any]):
    """Stands for an iterator over these containers, such as a `zip`. The real one does not show what it holds."""


class Operations:
    """The operations of one frame.

    Attributes:
        loans: The arrays that the running instruction was given.
        may_take: Whether the tracer may take them.
        awaits_result: Whether its result is what an observed function is about to return.
    """

    def __init__(self, recorder: Recorder, frame: types.FrameType) -> None:
        self._recorder, self._arrays, self._frame = recorder, recorder.arrays, frame
        self.loans: Loans = {}
        self.may_take = self.awaits_result = False

    def escape(self, value: Any) -> Any:
        """Guard all that a value holds. What is made of it is unknown."""
        self._recorder.escape(value)
        return UNKNOWN

    def hand_over(self, values: Sequence[Any]) -> Any:
        """Give operands to code that is not observed, which may be the tracer."""
        self.may_take = True
        self._recorder.meet_operands(values, self._frame)
        self._recorder.escape(list(values), self.loans)
        return UNKNOWN

    def keep(self, value: Any) -> None:
        """Note that a value is stored. An outside object is known again wherever it turns up, but a twin is not."""
        pending, visited = [value], set()
        while pending:
            value = pending.pop()
            if self._arrays.is_twin(value) or type(value) is Lazy:
                self.escape(value)
            elif self._recorder.program.slot_of(value) is None and id(value) not in visited:
                visited.add(id(value))
                if type(value) in (tuple, list, Group):
                    pending += value
                elif type(value) in _BUILT_IN_METHODS:
                    pending.append(value.__self__)
                elif type(value) is functools.partial:
                    pending += [*value.args, *value.keywords.values()]

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Apply a function that has no side effects: to plain values only now, and to outside arrays in each call."""
        if self._are_plain(operands):
            try:
                with np.errstate(all="ignore"):
                    result = function(*operands)
            except Exception:
                return UNKNOWN
            return result if is_plain(result) else UNKNOWN
        if function is not slice and (result := self._recorder.twin_of(function, operands)) is not missing:
            return result
        return self.hand_over(operands)

    def attribute(self, holder: Any, name: str) -> Any:
        """Follow `holder.name`."""
        recorder = self._recorder
        if holder is UNKNOWN:
            recorder.loose_attribute(name)
            return UNKNOWN
        if type(holder) in weakref.ProxyTypes:
            return self.attribute(recorder.derive(_referent_of, holder), name)
        if is_a(holder, (np.ndarray, np.number)):
            return self._array_attribute(holder, name)
        if type(holder) in (Group, Lazy) or is_foreign_array(holder):
            return self.escape(holder)
        if is_a(holder, types.ModuleType) and not is_observed(holder.__name__):
            value = getattr(holder, name, UNKNOWN)
            recorder.draws.meet(value)
            return value
        if type(holder) is super:
            return self._inherited(holder, name)
        if runs_observed(_core.attribute_of(type(holder), "__getattribute__")):
            return self._await()
        return self._stored_attribute(holder, name)

    def _stored_attribute(self, holder: Any, name: str) -> Any:
        recorder, found = self._recorder, _core.attribute_of(holder, name)
        if not is_plain(found) and found is not _core.attribute_of(holder, name):  # An extension makes it anew.
            self.escape(holder)
            return self.escape(recorder.attribute(holder, name)) if is_a(found, np.ndarray) else UNKNOWN
        recorder.attribute(holder, name)
        if found is missing:
            return self._absent_attribute(holder, name)
        if is_a(holder, type):
            if name == "__dict__":
                recorder.escape(holder, whole=True)
            is_own = any(name in vars(base) for base in holder.__mro__)
            return self._bind(found, None, holder) if is_own else self._bind(found, holder, type(holder))
        return self._bind(found, holder, type(holder)) if found is _core.attribute_of(type(holder), name) else found

    def _absent_attribute(self, holder: Any, name: str) -> Any:
        fallback = _core.attribute_of(type(holder), "__getattr__")
        if runs_observed(fallback) or is_a(holder, types.ModuleType):
            return self._await()
        if type(fallback) is types.FunctionType:  # Such as torch's, which finds parameters and submodules.
            try:
                return fallback(holder, name)
            except Exception:
                return missing
        if fallback is not missing or package_of(type(holder).__mro__[-2:][0]) == "_thread":  # Or `threading.local`.
            return self._recorder.derive(getattr, holder, name)
        return missing

    def _array_attribute(self, array: Any, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(array, name)
        if name in ("T", "mT", "real"):
            return self.compute(operator.attrgetter(name), array)
        is_method = type(getattr(type(array), name, None)) in _BUILT_IN_DESCRIPTORS
        return getattr(array, name) if is_method else self.escape(array)

    def _inherited(self, proxy: Any, name: str) -> Any:
        order, instance = proxy.__self_class__.__mro__, proxy.__self__
        for base in order[order.index(proxy.__thisclass__) + 1 :]:
            if name in vars(base):
                found = self._recorder.attribute(base, name) if is_observed(base.__module__) else vars(base)[name]
                return self._bind(found, None if instance is order[0] else instance, order[0])
        return UNKNOWN

    def _bind(self, found: Any, instance: Any, owner: type) -> Any:
        """Follow what Python does with an attribute that it finds in a class."""
        getter = _core.attribute_of(type(found), "__get__")
        if getter is missing:
            return found
        binds = (types.FunctionType, staticmethod, classmethod, _CACHED, _core.Dispatcher, *_BUILT_IN_DESCRIPTORS)
        if is_a(found, binds):
            return found.__get__(instance, owner)
        if runs_observed(getter) or (is_a(found, property) and runs_observed(found.fget)):
            return self._await()
        self._recorder.escape(instance, whole=is_a(found, property) and package_of(found.fget) in _INTROSPECT)
        return UNKNOWN

    def item(self, holder: Any, key: Any) -> Any:
        """Follow `holder[key]`."""
        if is_a(holder, np.ndarray) or is_a(holder, (str, bytes, range)):
            return self.compute(operator.getitem, holder, key)
        if runs_observed(self._special(holder, "__getitem__")):
            self._lend_twins([key])
            return self._await()
        return self._stored_item(holder, key)

    def _stored_item(self, holder: Any, key: Any) -> Any:
        is_sequence = is_a(holder, (list, tuple)) and type(holder) not in (Group, Lazy)
        if (is_sequence and type(key) is int) or (is_a(holder, dict) and self._is_key(key)):
            return self._recorder.item(holder, key)
        if type(holder) in (list, tuple) and type(key) is slice:
            self._recorder.expose(holder)
            return holder[key]
        return self.hand_over([holder, key])

    def assign(self, kind: Step, holder: Any, key: Any, value: Any) -> None:
        """Follow `holder.key = value`, or `holder[key] = value`."""
        is_item = is_a(holder, dict | list) and type(holder) not in (Group, Lazy) and self._is_key(key)
        is_attribute = kind is Step.ATTRIBUTE and holder is not UNKNOWN and not is_a(holder, np.ndarray)
        if not (is_item or is_attribute):
            self.hand_over([holder, key, value])
            return
        if is_a(holder, (type, types.ModuleType)):
            self._recorder.add_root(holder)
        elif self._recorder.program.slot_of(holder) is None and not is_item:
            self._recorder.loosen(holder)
        self._recorder.write(kind, holder, key)
        self.keep(value)

    def contains(self, holder: Any, key: Any) -> Any:
        """Follow `key in holder`."""
        if is_a(holder, dict) and self._is_key(key):
            self._recorder.look_for(holder, key)
            return UNKNOWN
        return self.escape([holder, key])

    def compare_identities(self, *operands: Any) -> None:
        """Follow `a is b`. The guard on an object's type tells it from None."""
        self._recorder.stand_ins.compare(*operands)
        if not any(map(is_plain, operands)):
            for operand in operands:
                self._recorder.identify(operand)

    def test(self, value: Any) -> None:
        """Follow `if value`."""
        if type(value) in (dict, list, tuple):
            self._recorder.measure(value)
        else:
            self.escape(value)

    def iterate(self, value: Any) -> None:
        """Follow a loop over a value."""
        if type(value) is Lazy:
            for part in value:
                self.iterate(part)
        else:
            self._recorder.expose(value)

    def spread(self, value: Any) -> list[Any]:
        """Follow `*value` or `**value`, and give what comes out."""
        if type(value) is dict:
            return self._recorder.items_of(value)
        return self._recorder.items_of(value) if type(value) in (list, tuple, Group) else [self.escape(value)]

    def call(self, function: Any, arguments: list[Any], named: dict[str, Any], *, has_stars: bool = False) -> Any:
        """Follow a call. With `has_stars`, the arguments are groups."""
        recorder = self._recorder
        if not is_observed(package_of(original := unwrapped(function))):
            function = original  # What a library's function reads is known, and is the same for its stand-in.
        if any(function is each for each in _BY_IDENTITY) and 1 <= len(arguments) <= 2:
            recorder.stand_ins.compare(*arguments)
        recorder.meet_call(function, [*arguments, *named.values()])
        if type(function) is types.MethodType:
            return self.call(function.__func__, [function.__self__, *arguments], named, has_stars=has_stars)
        if type(function) is functools.partial:
            given = function.keywords | named
            return self.call(function.func, [*function.args, *arguments], given, has_stars=has_stars)
        values = [*arguments, *named.values()]
        target, gives_result = self._target_of(function)
        if runs_observed(target):
            self._lend_twins(values)
            return self._await() if gives_result else UNKNOWN
        if not has_stars and (result := self._call_known(function, arguments, named)) is not NotImplemented:
            return result
        if (package := package_of(function)) in _INTROSPECT or operator.attrgetter in map(type, values):
            recorder.escape(values, whole=True)
        return self.escape([function, values]) if package in _COMPUTE_FIRST else self.hand_over([function, *values])

    def _target_of(self, function: Any) -> tuple[Any, bool]:
        """Give the function that receives a call's arguments, and whether the call gives what that returns."""
        if is_a(function, type):
            is_usual = function.__new__ is object.__new__ and is_observed(function.__module__)
            return (self._recorder.attribute(function, "__init__") if is_usual else None), False
        if (delegate := self._recorder.delegate_of(function)) is not None:
            return delegate, False
        return (function if type(function) is types.FunctionType else self._special(function, "__call__")), True

    def _call_known(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        """Follow a call of a function whose reads are known, or else return NotImplemented."""
        is_partial = function is functools.partial and arguments and callable(arguments[0])
        if is_partial or (function is operator.attrgetter and set(map(type, arguments)) == {str}):
            return function(*arguments, **named)
        if (call := _getter_call(function, arguments)) and not named and self._are_plain(call[2:]):
            return self._recorder.derive(*call)
        if type(function) in _BUILT_IN_DESCRIPTORS and arguments and is_a(arguments[0], function.__objclass__):
            function, arguments = function.__get__(arguments[0]), arguments[1:]
        owner = function.__self__ if type(function) in _BUILT_IN_METHODS else None
        if is_a(owner, (np.ndarray, np.number)) and function.__name__ in PURE_METHODS:
            function, arguments = getattr(type(owner), function.__name__), [owner, *arguments]
        elif owner is not None and not is_a(owner, types.ModuleType):
            return NotImplemented if named else self._call_method(owner, function.__name__, arguments)
        elif type(function) is _CACHED and self._are_plain([*arguments, *named.values()]):
            return self._recorder.derive(functools.partial(function, *arguments, **named))
        elif not is_pure(function, on_arrays=not self._are_plain(arguments)):
            return NotImplemented if named else self._call_built_in(function, arguments)
        if not self._are_plain([value for value in named.values() if not is_a(value, type)]):
            return NotImplemented
        return self.compute(functools.partial(function, **named) if named else function, *arguments)

    def _call_method(self, owner: Any, name: str, arguments: list[Any]) -> Any:
        recorder = self._recorder
        match name, arguments:
            case "__getattribute__", [str(attribute)]:
                return self._stored_attribute(owner, attribute)
            case "__getitem__", [key]:
                return self._stored_item(owner, key)
            case "get", [key, *default] if is_a(owner, dict) and self._is_key(key):
                found = recorder.item(owner, key)
                return next(iter(default), None) if found is missing else found
            case "keys", [] if is_a(owner, dict):
                return Lazy([owner])
            case "values" | "items", [] if is_a(owner, dict):
                return Lazy([recorder.items_of(owner)])
            case "append" | "appendleft" | "add", [value] if type(owner) is list or type(owner) in SNAPSHOTS:
                recorder.tally(owner)
                self.keep(value)
                return None
        return NotImplemented

    def _call_built_in(self, function: Any, arguments: list[Any]) -> Any:
        is_built_in = is_a(function, (type, types.BuiltinFunctionType)) and package_of(function) == "builtins"
        match function.__name__ if is_built_in else None, arguments:
            case "isinstance" | "issubclass" | "callable", [_, *kinds]:
                return self.escape(kinds)
            case "type", [value] if value is not UNKNOWN and type(value) not in (Group, Lazy):
                return UNKNOWN if package_of(type(value)) == "onnxweld" else type(value)  # It may stand for another.
            case "len", [value] if is_a(value, np.ndarray):
                return len(value) if value.ndim else UNKNOWN
            case "len", [value] if type(value) in (dict, list, tuple):
                self._recorder.measure(value)
                return len(value)
            case "getattr" | "hasattr" as name, [holder, str(attribute), *default]:
                found = self.attribute(holder, attribute)
                if found is missing and default:
                    return default[0]
                self.escape(default)
                self.awaits_result &= name == "getattr"
                return found if name == "getattr" else UNKNOWN
            case "getattr" | "hasattr", _:
                self._recorder.escape(arguments, whole=True)
                return UNKNOWN
            case "vars", [holder]:
                return self.attribute(holder, "__dict__")
            case "globals", []:
                self._recorder.add_root(self._frame.f_globals)
                return self._frame.f_globals
            case "zip" | "enumerate" | "reversed", _:
                return Lazy(arguments)
            case "super", _:
                return self._super(arguments)
        return NotImplemented

    def _super(self, arguments: list[Any]) -> Any:
        if not arguments and self._frame.f_code.co_argcount:
            arguments = list(map(self._frame.f_locals.get, ("__class__", self._frame.f_code.co_varnames[0])))
        try:
            return super(*arguments) if len(arguments) == 2 else UNKNOWN
        except TypeError:
            return UNKNOWN

    def _special(self, value: Any, name: str) -> Any:
        """Look up a special method of the user's, as the interpreter does."""
        kind = type(value)
        return self._recorder.attribute(kind, name) if is_observed(str(kind.__module__)) else None

    def _lend_twins(self, values: list[Any]) -> None:
        """Give arguments to an observed function, which adopts the twins among them."""
        for value in values:
            if self._arrays.is_twin(value):
                self._arrays.lend(value, self.loans)
            else:
                self.keep(value)

    def _await(self) -> Any:
        self.awaits_result = True
        return UNKNOWN

    def _are_plain(self, values: Sequence[Any]) -> bool:
        return is_plain(tuple(values)) and not self._recorder.program.holds_outside(tuple(values))

    def _is_key(self, key: Any) -> bool:
        return type(key) is not slice and self._are_plain([key])


def _getter_call(function: Any, arguments: list[Any]) -> tuple[Any, ...] | None:
    """Give a call of one of the `GETTERS` as that method, its object and its arguments."""
    if is_a(function, weakref.ref):
        function, arguments = type(function).__call__, [function, *arguments]
    elif type(function) is types.BuiltinMethodType:
        function, arguments = getattr(type(function.__self__), function.__name__, None), [function.__self__, *arguments]
    is_getter = any(function is getter for getter in GETTERS) and arguments and arguments[0] is not UNKNOWN
    return (function, *arguments) if is_getter else None


def _referent_of(proxy: Any) -> Any:
    """Give the object behind a weak proxy, which shows it only through its bound methods."""
    return proxy.__reduce_ex__.__self__
