"""The package's public names, a line each. No annotation is listed, nor anything that another library decides."""

import dataclasses
import dis
import enum
import functools
import importlib
import inspect
from collections.abc import Sequence

MODULES = ["", ".backend", ".bench", ".functions", ".numpy", ".numpy.linalg", ".torch"]

#: Public without being in an `__all__`, since IPython or the Array API standard looks for them.
HOOKS = {"": ["load_ipython_extension"], ".numpy": ["__array_api_version__", "__array_namespace_info__"]}

#: Users are given these and do not make them, so their constructors are free to change.
RESULTS = {"Array", "BackendRep", "Binding", "CallTree", "Comparison", "ModelMetadata", "NamespaceInfo", "NodeArg"}
RESULTS |= {"OrtValue", "Profile", "TracedFunction", "ZipMapResult"}

#: How a class is made, shown and pickled, which is free to change, and differs between versions of Python.
MACHINERY = {"annotate", "annotate_func", "delattr", "init", "new", "post_init", "replace", "repr", "setattr"}
MACHINERY |= {"getstate", "reduce", "setstate"}


def spelt(value):
    """Write a default or a constant in the same way under every version of Python and numpy."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        given = [field.name for field in dataclasses.fields(value) if getattr(value, field.name) != field.default]
        return f"{type(value).__name__}({', '.join(f'{name}={spelt(getattr(value, name))}' for name in given)})"
    if type(value) in (type(None), bool, int, float, str, tuple, list, dict):
        return repr(value)
    assert type(value) is object, f"no stable spelling for {value!r}"
    return "..."


class Verbatim(str):
    __repr__ = str.__str__


def python_form_of(method):
    """The extension's methods give their signature as text, with each default as a place in a tuple."""
    [(text, _, defaults)] = method.__nb_signature__
    for place, default in enumerate(defaults or ()):
        text = text.replace(f"\\={place}", spelt(default)).replace(f"\\{place}", spelt(default))
    scope = {}
    exec(f"from __future__ import annotations\n{text}: ...", scope)
    return scope[method.__name__]


def parameters_of(function, skip=0):
    """`skip` is 1 where the first parameter is the object or its class."""
    if hasattr(function, "__nb_signature__"):
        function = python_form_of(function)
    fields = getattr(function, "__dataclass_fields__", {})
    listed = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        default = parameter.default
        if parameter.name in fields and fields[parameter.name].default_factory is not dataclasses.MISSING:
            default = fields[parameter.name].default_factory()
        default = default if default is parameter.empty else Verbatim(spelt(default))
        listed.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(listed))


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "onnxweld"


def public_bases(cls):
    for base in cls.__mro__[1:]:
        if is_ours(base):
            if "._" not in base.__module__:
                yield base.__name__
        elif base in (int, Sequence, Exception, ValueError, TypeError, enum.Enum):
            yield base.__name__
        elif base.__module__.startswith(("onnx.", "torch.")):
            yield f"{base.__module__.partition('.')[0]}'s {base.__name__}"


def member_line(name, member):
    if isinstance(member, property | functools.cached_property):
        return name
    if isinstance(member, staticmethod | classmethod):
        return name + parameters_of(member.__func__, skip=isinstance(member, classmethod)) + " of the class"
    return name + parameters_of(member, skip=1) if callable(member) else f"{name} = {spelt(member)}"


def members_of(cls):
    """Each member's line, by its name."""
    if issubclass(cls, enum.Enum):
        return {member.name: f"{member.name} = {member.value}" for member in cls}
    lines = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            stored = [step.argval for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR"]
            lines |= {name: name for name in stored if name[0] != "_"}
        for name, member in vars(base).items():
            if name[0] != "_":
                lines[name] = member_line(name, member)
            elif name.endswith("__") and callable(member) and name.strip("_") not in MACHINERY:
                lines[name] = name
    return lines | {name: name for name in getattr(cls, "__dataclass_fields__", ()) if name[0] != "_"}


def class_lines(path, cls):
    if cls.__name__ in RESULTS or issubclass(cls, enum.Enum) or not inspect.isfunction(cls.__init__):
        yield path
    else:
        yield path + (parameters_of(cls) if dataclasses.is_dataclass(cls) else parameters_of(cls.__init__, skip=1))
    yield from sorted(f"{path} derives from {base}" for base in public_bases(cls))
    yield from (f"{path}.{line}" for _, line in sorted(members_of(cls).items()))


def lines_of(path, thing):
    if inspect.ismodule(thing) or path.endswith("_version__"):
        yield path
    elif isinstance(thing, type) and is_ours(thing):
        yield from class_lines(path, thing)
    elif isinstance(thing, type) or not callable(thing):
        # numpy 1 calls its bool `bool_`.
        yield f"{path} = {spelt(thing).rstrip('_')}"
    else:
        yield path + parameters_of(thing) if is_ours(thing) else path


def lines():
    for suffix in MODULES:
        module = importlib.import_module("onnxweld" + suffix)
        names = getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]
        for name in sorted([*names, *HOOKS.get(suffix, [])]):
            yield from lines_of(f"{module.__name__}.{name}", getattr(module, name))
