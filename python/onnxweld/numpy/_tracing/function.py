"""Traced functions: from a call's arguments to a graph, and from that to a session or a model."""

from __future__ import annotations

import functools
import inspect
import os
import re
import types
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from onnxweld import _core, _runtimes
from onnxweld._base.arguments import as_count, full_name_of
from onnxweld._base.devices import as_device_array, open_device
from onnxweld._base.errors import InputError, TraceError, UnsupportedError
from onnxweld._base.model import deliver
from onnxweld._reads import Recorder, observe
from onnxweld.numpy._tracing.array import Array
from onnxweld.numpy._tracing.complex_array import from_interleaved, is_complex
from onnxweld.numpy._tracing.forms import form_of_result
from onnxweld.numpy._tracing.gradient import differentiated
from onnxweld.numpy._tracing.nesting import checked_zero, flatten_results, leaf_names, unused_name
from onnxweld.numpy._tracing.nodes import plain_array
from onnxweld.numpy._tracing.plain_arrays import ArrayRecorder, Site
from onnxweld.numpy._tracing.promotion import traced
from onnxweld.numpy._tracing.refusals import explained, refusal_behind, refusing_what_is_caught
from onnxweld.numpy._tracing.scope import CURRENT, Captures, Scope, escaped, interleaved_view

if TYPE_CHECKING:
    import onnx
    from typing_extensions import Unpack

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# A function that fills a cache wastes one trace for each entry, which deserves no warning.
_MOST_WASTED_TRACES = 16

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Trace:
    """A function's graph for some arguments.

    Attributes:
        hidden: The feeds that follow the arguments', which the function read from outside.
        guards: Tell whether the graph serves a later call, and fetch its hidden inputs. If None, it serves none.
    """

    scope: Scope
    feeds: dict[str, NDArray[Any]]
    outputs: list[tuple[str, int]]
    results: _core.Tree
    hidden: dict[str, NDArray[Any]]
    guards: _core.Guards | None

    def model(self, opset: int | None, ir_version: int | None) -> _core.Model:
        """Export the graph; by default at the earliest opset that has all its operators."""
        if opset is not None:
            return self.scope.graph.model(self.outputs, opset, ir_version, self.scope.portable)
        while True:
            try:
                return self.scope.graph.model(self.outputs, opset, ir_version, self.scope.portable)
            except UnsupportedError as error:
                tried = re.search(r"(?:cannot be written in opset|needs opset \d+, not) (\d+)", str(error))
                if tried is None or int(tried[1]) == _core.newest_opset:
                    raise
                opset = int(tried[1]) + 1


class TracedFunction(_core.Dispatcher):
    """A function that is traced once for each set of dtypes and ranks, and then runs as a graph. Made by `jit`."""

    __module__ = "onnxweld"

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        static_argnames: str | Iterable[str] = (),
        runtime: str = "onnxweld",
        opset: int | None = None,
        ir_version: int | None = None,
        threads: int | None = None,
        device: str = "cpu",
        _eager: bool = False,
    ) -> None:
        if not callable(function):
            raise InputError(f"jit takes a function, not {full_name_of(function)}")
        _runtimes.check_name(runtime)
        _runtimes.check_device(runtime, device)
        self._parameters = _parameters_of(function)
        names = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
        by_position = [name for name, given in self._parameters.items() if given.kind in _BY_POSITION]
        takes_any = any(given.kind == given.VAR_KEYWORD for given in self._parameters.values())
        if (unknown := names - set(self._parameters)) and not takes_any:
            raise InputError(f"static_argnames has {min(unknown)!r}, which is no parameter of the function")
        super().__init__(CURRENT, [place for place, name in enumerate(by_position) if name in names], names, _eager)
        functools.update_wrapper(self, function, updated=())
        self._function, self._by_position, self._eager = function, by_position, _eager
        self._wasted_traces = 0
        self._options: dict[str, Any] = {
            "static_argnames": names,
            "runtime": runtime,
            "opset": opset,
            "ir_version": ir_version,
            "threads": None if threads is None else as_count(threads, "threads"),
            "device": device,
        }

    def to_onnx(
        self,
        /,
        *args: Any,
        opset: int | None = None,
        ir_version: int | None = None,
        path: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> onnx.ModelProto | None:
        """Export the function for arguments of these dtypes and ranks, and of any sizes.

        Inputs are named after the parameters. Outputs are `output`, or `output_0` and so on, or a dict's keys.

        Args:
            *args: Examples of the function's arguments.
            opset: 17 or later. By default that given to `jit`, or else the earliest that has all that is needed.
            ir_version: By default that given to `jit`, or else the earliest that the opset allows.
            path: Where to write the model, in place of returning it.
            **kwargs: More examples.
        """
        options = self._options
        return deliver(
            self._trace(args, kwargs).model(opset or options["opset"], ir_version or options["ir_version"]), path
        )

    def grad(self, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> TracedFunction:
        """Give the traced gradient of this function, which must return a float without axes.

        Args:
            argnums: The position of the argument to differentiate by; for several, the gradients are a tuple.
            has_aux: The function returns `(value, extra)`, and the new one `(gradient, extra)`.
        """
        return TracedFunction(differentiated(self._function, argnums, has_aux, with_value=False), **self._options)

    def value_and_grad(self, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> TracedFunction:
        """Like `grad`, for a function that gives what this one does, and then the gradient."""
        return TracedFunction(differentiated(self._function, argnums, has_aux, with_value=True), **self._options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        module = inspect.getmodule(self._function)
        name = getattr(self._function, "__qualname__", "")
        if getattr(module, name, None) is self:
            return name
        return functools.partial(TracedFunction, **self._options), (self._function,)

    def __repr__(self) -> str:
        return f"onnxweld.jit({self._function!r})"

    def _model_for(self, runtime: str, trace: Trace) -> _core.Model:
        """The engine has every operator of the newest opset, some of which an earlier one can only approximate."""
        opset = self._options["opset"] or (_core.newest_opset if runtime == "onnxweld" else None)
        return trace.model(opset, self._options["ir_version"] if opset != _core.newest_opset else None)

    def _model_and_feeds(self, runtime: str, arguments: Any) -> tuple[_core.Model, dict[str, NDArray[Any]]]:
        if arguments is None:
            raise InputError("a traced function has no types until it is called, so give arguments for it")
        if isinstance(arguments, dict):
            trace = self._trace((), arguments, runtime)
        else:
            trace = self._trace(arguments if isinstance(arguments, tuple) else (arguments,), {}, runtime)
        return self._model_for(runtime, trace), trace.feeds

    def _trace(
        self, args: Sequence[Any], kwargs: dict[str, Any], runtime: str | None = None, statics: list[Any] | None = None
    ) -> Trace:
        """Trace the function. Outside arrays become hidden inputs given a call's `statics`, and else constants."""
        return record_function(
            self._function,
            self._statics_of(args, kwargs) if statics is None else statics,
            functools.partial(self._record, args, kwargs, captures_arrays=statics is not None),
            portable=runtime != "onnxweld",
            device=self._options["device"],
        )

    def _record(
        self, args: Sequence[Any], kwargs: dict[str, Any], scope: Scope, recorder: Recorder, *, captures_arrays: bool
    ) -> Trace:
        captures = Captures(scope, recorder)
        scope.captures = captures if captures_arrays else None
        names = [*self._by_position[: len(args)], *(f"args_{i}" for i in range(len(args) - len(self._by_position)))]
        feeds: dict[str, NDArray[Any]] = {}
        arguments = []
        with scope.entered():
            for name, (tree, arrays, weak) in zip([*names, *kwargs], self._describe(tuple(args), kwargs), strict=True):
                self._check_statics(name, tree)
                leaves = []
                for leaf, array, is_weak in zip(leaf_names(name, tree, len(arrays), feeds), arrays, weak, strict=True):
                    feeds[leaf] = _as_feed(array)
                    extents = [None] * array.ndim + [2] * is_complex(array)
                    fed = Array(scope.input(leaf, feeds[leaf].dtype, extents))
                    leaves.append((from_interleaved(fed) if is_complex(array) else fed)._copied(weak=is_weak))
                arguments.append(tree.rebuild(leaves))
            named = dict(zip(kwargs, arguments[len(args) :], strict=True))

            def call() -> tuple[list[Array], _core.Tree]:
                return flatten_results(self._function(*arguments[: len(args)], **named), are_outputs=True)

            results, tree = call() if self._eager else observe(call, recorder)
            numbers = [scope.number_of(x._value) for x in results]
            outputs = list(zip(leaf_names("", tree, len(numbers), feeds), numbers, strict=True))
            if scope.assertions and not outputs:  # The tree has no place for this output, so a call drops it.
                outputs = [(unused_name("checked", feeds), scope.number_of(checked_zero()))]
        return Trace(scope, feeds, outputs, tree, captures.feeds, recorder.guards(captures.slots))

    def _statics_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return [static for tree, _, _ in self._describe(tuple(args), kwargs) for static in tree.statics()]

    def _check_statics(self, name: str, tree: _core.Tree) -> None:
        for static in tree.statics():
            if isinstance(static, Array):
                raise escaped()
            if not isinstance(static, Hashable):
                raise InputError(f"the static argument '{name}' must be hashable, and holds {full_name_of(static)}")

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any], statics: list[Any]) -> tuple[Any, ...]:
        trace = self._trace(args, kwargs, self._options["runtime"], statics)
        self._wasted_traces += trace.guards is None
        if trace.guards is None and self._wasted_traces == _MOST_WASTED_TRACES:
            warnings.warn(
                f"{self!r} changes a value that it reads, so it is traced in every call, which is slow: "
                "pass the value as an argument, and return the new one",
                RuntimeWarning,
                stacklevel=2,
            )
        return self._runner_for(trace), trace.results, trace.guards, list(trace.hidden.values())

    def _runner_for(self, trace: Trace) -> Any:
        if not trace.outputs:
            return lambda _: []
        runtime, threads = self._options["runtime"], self._options["threads"]
        model = self._model_for(runtime, trace)
        if runtime == "onnxweld":
            return _core.Session(model, threads or 0, True, device=open_device(self._options["device"]))
        peer, names = _runtimes.open_runtime(runtime, model, threads=threads), [*trace.feeds, *trace.hidden]

        def run(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
            return [np.array(result) for result in peer.run(None, dict(zip(names, map(_as_feed, arrays), strict=True)))]

        return run

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Trace a call from another traced function. As in any call, writes to the arguments are not seen outside."""

        def own(name: str, argument: Any) -> Any:
            if name in self._options["static_argnames"]:
                return argument
            leaves, tree = _core.flatten(argument)
            return tree.rebuild([_own_copy(leaf) for leaf in leaves])

        names = self._by_position + [""] * len(args)
        return self._function(*map(own, names, args), **{name: own(name, value) for name, value in kwargs.items()})


def record_function(
    function: Callable[..., Any],
    statics: list[Any],
    record: Callable[[Scope, Recorder], _Result],
    *,
    portable: bool,
    device: str = "cpu",
) -> _Result:
    """Have `record` trace a function in a new scope, and again whenever it must be given other stand-ins."""
    traced_sites: set[Site] = set()
    withheld: dict[int, Any] = {}
    while True:
        scope = Scope(getattr(function, "__name__", "function"), portable=portable, device=device)
        recorder = ArrayRecorder(function, statics, traced_sites, withheld)
        try:
            with refusing_what_is_caught():
                result = record(scope, recorder)
        except Exception as error:
            if _withhold_confused(recorder):
                continue
            site = recorder.site_to_blame() if refusal_behind(error, scope) else None
            # A function that has changed what it reads would give another result the second time.
            if site is None or recorder.guards([]) is None:
                told = explained(error, scope)
                if told is error:
                    raise
                raise told from None
            traced_sites.add(site)
        else:
            if not _withhold_confused(recorder):
                break
    if recorder.draws.happened():
        raise TraceError(
            "the function draws random numbers with numpy or Python, which would be the same in every call: "
            "draw them outside, and pass them as an argument"
        )
    return result


def _withhold_confused(recorder: Recorder) -> bool:
    """Tell whether an `is` may have met a stand-in for its other operand, and if so keep that from the next trace."""
    confused, withheld = recorder.stand_ins.confused, recorder.stand_ins.withheld
    if confused and (confused.keys() <= withheld.keys() or recorder.guards([]) is None):
        raise TraceError(
            f"the function compares {next(iter(confused.values()))!r} by identity, and the trace holds a stand-in "
            "for it: compare with == in place of `is`"
        ) from None
    withheld.update(confused)
    return bool(confused)


def _as_feed(array: NDArray[Any]) -> NDArray[Any]:
    return interleaved_view(array) if is_complex(array) else array


def _own_copy(leaf: Any) -> Any:
    if isinstance(leaf, Array):
        return leaf._copied(weak=leaf._weak)._as(leaf._form)
    return (
        leaf
        if type(leaf) in (bool, int, float, complex)
        else traced(leaf if isinstance(leaf, np.ndarray | np.number) else as_argument(leaf))
    )


def _parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return {}


def as_argument(given: Any) -> NDArray[Any] | _core.DeviceArray:
    """Read an argument that is not a plain array or number."""
    if isinstance(given, Array):
        raise escaped()
    if (on_device := as_device_array(given)) is not None:
        return on_device
    array = plain_array(given)
    is_data = isinstance(given, list) or hasattr(given, "__array__") or hasattr(given, "__array_interface__")
    if array.dtype == object and not is_data:
        raise TraceError(
            f"an argument of type {full_name_of(given)} cannot be traced: name it in static_argnames, or pass arrays"
        )
    return array


class _Options(TypedDict, total=False):
    static_argnames: str | Iterable[str]
    runtime: str
    opset: int | None
    ir_version: int | None
    threads: int | None
    device: str


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[_Options]) -> TracedFunction: ...
@overload
def jit(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], TracedFunction]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    runtime: str = "onnxweld",
    opset: int | None = None,
    ir_version: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Any:
    """Make a function of numpy arrays run as one fused graph. It may be a decorator, with or without options.

    Args:
        function: It takes and gives arrays and numbers, or tuples, lists and dicts of them.
        static_argnames: Arguments that stay plain Python values. Each new value of one is traced anew.
        runtime: "onnxweld", "onnxruntime", "reference" or "openvino".
        opset: Of the graph, from 17 on.
        ir_version: Of the graph.
        threads: The most threads that a call uses.
        device: "cpu", "cuda", or such as "cuda:1". If any argument is on that GPU, the results stay there.
    """
    make = functools.partial(
        TracedFunction,
        static_argnames=static_argnames,
        runtime=runtime,
        opset=opset,
        ir_version=ir_version,
        threads=threads,
        device=device,
    )
    return make if function is None else make(function)


def with_complex_rule(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of real arrays take complex ones, by the rule for its name, or else refuse them by that name."""

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if is_complex([*args, *kwargs.values()]):
            return Array._dispatch.call_complex(name, function, args, kwargs)
        return function(*args, **kwargs)

    return either


def as_result_of(name: str, result: Any) -> Any:
    """Mark a result that has no axes as the scalar or the array that numpy's function of this name gives."""
    return result._as(form_of_result(name)) if isinstance(result, Array) and not result._weak else result


def traceable(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, Any]:
    """Make a function of the namespace: in a trace it adds nodes, and outside one it computes at once on the engine."""
    in_trace = with_complex_rule(function.__name__, function)
    eager = functools.cache(lambda: TracedFunction(in_trace, _eager=True))

    @functools.wraps(function)
    def either(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        if CURRENT.get() is None:
            return eager()(*args, **kwargs)
        return as_result_of(function.__name__, in_trace(*args, **kwargs))

    either.__module__ = "onnxweld.numpy"
    return either
