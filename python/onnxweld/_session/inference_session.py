"""Running a model."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from onnxweld import _core
from onnxweld._base.arguments import as_count, full_name_of
from onnxweld._base.devices import open_device
from onnxweld._base.errors import InputError, UnsupportedError
from onnxweld._base.model import ModelLike, ModelMetadata, deliver_derived, load_model, pack_model, unpack_model
from onnxweld._data.feeds import Feeds
from onnxweld._ort_compat.io_binding import IOBinding
from onnxweld._ort_compat.options import GraphOptimizationLevel, RunOptions, SessionOptions, refuse_ort_format
from onnxweld._ort_compat.ort_value import SessionWithOrtValues
from onnxweld._ort_compat.profile_file import ChromeTraceFile
from onnxweld._ort_compat.providers import ProviderOptions, Providers, choose_device, providers_of
from onnxweld._session.operators import Operators, with_operators


class InferenceSession(SessionWithOrtValues):
    """A model that is ready to run. Calls from many threads at once are safe, and a session can be pickled.

    Args:
        path_or_bytes: The model: a path, bytes or an `onnx.ModelProto`.
        sess_options: Options in onnxruntime's form. Later changes to them have no effect.
        providers: onnxruntime's execution providers. The first of CUDA's and the CPU's chooses the device. One that is
            not available is passed over, with a warning.
        provider_options: A dict for each provider. Only CUDA's `device_id` has an effect.
        device: "cpu", "cuda", or such as "cuda:1". By default as `providers` say, or else "cpu". It never falls back.
        threads: The most threads that one call uses. By default `sess_options.intra_op_num_threads`, or else every CPU
            that the process may use.
        optimize: If false, the graph runs node by node, as written.
        precision: With "bfloat16", float32 matmuls, convolutions, attention and recurrent layers round their operands
            to that, on a processor that multiplies it faster. With "full", nothing has fewer bits than the model asks
            for.
        memory_limit: The most bytes of tensors and working memory that reading the model, preparing it, or any one
            call may hold at once. A call that needs more raises an `InputError`.
        operators: For each operator that onnxweld lacks, such as "my.domain::Swish", a numpy function that is called as
            `function(*inputs, **attributes)`. It is traced if it can be, and otherwise called in each run.
        disabled_optimizers: Ignored, since it names onnxruntime's passes.
        enable_fallback: Ignored, since a failed run never falls back.
        read_config_from_model: Ignored, since options are never read from the model.

    Raises:
        ModelError: The model is unreadable, invalid, or over the memory limit.
        UnsupportedError: It has operators that cannot be run, which the message names; or `device` cannot be used.
    """

    __module__ = "onnxweld"

    _write_trace: Callable[[], str | None] | None = None
    _precision = "full"
    _operators: Operators = None

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        device: str | None = None,
        threads: int | None = None,
        optimize: bool = True,
        precision: Literal["full", "bfloat16"] = "full",
        memory_limit: int | None = None,
        operators: Operators = None,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool | int = True,
        read_config_from_model: bool | int = False,
    ) -> None:
        self._device = choose_device(device, providers, provider_options)
        self._options = options = _settle_options(sess_options, threads, optimize)
        if precision not in ("full", "bfloat16"):
            raise InputError(f"precision must be 'full' or 'bfloat16', not {precision!r}")
        self._precision = precision
        self._memory_limit = _settle_memory_limit(memory_limit)
        provider = next(iter(providers_of(self._device)))
        trace_file = ChromeTraceFile(options.profile_file_prefix, provider) if options.enable_profiling else None
        phase: Callable[[str], Any] = trace_file.phase if trace_file else contextlib.nullcontext
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        with phase("model_loading_array" if self._model_path is None else "model_loading_uri"):
            model = with_operators(_load(path_or_bytes, options, self._memory_limit), operators)
        if operators:
            self._operators = dict(operators)
        with phase("session_initialization"):
            self._start(self, model.with_sizes(options._sizes) if options._sizes else model, self._device)
        if options.optimized_model_filepath:
            portable = with_operators(self._model, operators, portable=True)
            deliver_derived(portable.simplified(self._optimizes), options.optimized_model_filepath)
        if trace_file:
            self._event_log = trace_file.log
            self._write_trace = weakref.finalize(self, trace_file.write)

    @property
    def device(self) -> str:
        """Where the model runs: "cpu", or such as "cuda:0"."""
        return self._device

    def get_inputs(self) -> list[_core.NodeArg]:
        """List the inputs that must be fed."""
        return self._inputs

    def get_outputs(self) -> list[_core.NodeArg]:
        """List the model's outputs: as declared, with what follows from the inputs' types filled in."""
        return list(self._inferred_outputs)

    def get_overridable_initializers(self) -> list[_core.NodeArg]:
        """List the inputs that have a default. Before IR 4 every initializer had to be an input, so those list none."""
        return self._parameters if self._model.ir_version >= 4 else []

    def get_modelmeta(self) -> ModelMetadata:
        """Give what the model says of itself."""
        return ModelMetadata(**self._model.metadata())

    def get_session_options(self) -> SessionOptions:
        """Give a copy of the options that are in force."""
        return copy.copy(self._options)

    def intermediates(self, feeds: Feeds) -> dict[str, Any]:
        """Run the model, and give every value that a node of its main graph computes, by name and in running order."""
        names = [name for node in self._model.nodes() for name in node["outputs"]]
        return dict(zip(names, self.run(names, feeds), strict=True)) if names else {}

    def bind(self, inputs: Feeds, *, outputs: Mapping[str, Any] | None = None) -> _core.Binding:
        """Fix the arrays that runs read and write, so that `run()` does no look-up and no allocation.

        Outputs that are left out are allocated once. An output may be an input's array: results are as if all inputs
        were read first. A frame is bound as a copy. Any array may be on the session's GPU.

        Raises:
            InputError: An array would need a copy, an output is read-only, or two outputs overlap.
        """
        if isinstance(inputs, Mapping) and all(isinstance(value, np.ndarray) for value in inputs.values()):
            return _core.Binding(self._engine, inputs, outputs)
        return _FrameBinding(self._engine, inputs, outputs)

    def stream(
        self, pairs: Mapping[str, str] | None = None, *, initial: Mapping[str, Any] | None = None
    ) -> _core.Stream:
        """Start a series of calls that hand state, such as a KV cache, from one to the next.

        Args:
            pairs: For each input that is state, the output that replaces it. By default they go by the usual names,
                such as "past_key_values.0.key" and "present.0.key", or "h_in" and "h_out".
            initial: First values, which are copied. Without one, a cache starts empty and other state as zeros, at the
                first call's batch size. An input that is here and has no pair keeps its value.

        Raises:
            InputError: No names pair, a name is unknown, or a value or an output does not suit its input.
        """
        return _core.Stream(self._engine, pairs, initial)

    def io_binding(self) -> IOBinding:
        """Make an empty binding in onnxruntime's form, for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on the bound inputs, and compute the bound outputs."""
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self:
            raise InputError("the binding must come from this session's io_binding()")
        if run_options is None:
            iobinding._run()
        else:
            _core.call_with_run_options(iobinding._run, run_options)

    def end_profiling(self) -> str:
        """Stop profiling, write the Chrome trace, and give its path: "" if profiling is not on."""
        self._event_log = self._engine._event_log = None
        return (self._write_trace and self._write_trace()) or ""

    def get_providers(self) -> list[str]:
        """List the execution providers in use. The CPU's is always the last."""
        return list(providers_of(self._device))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Give each provider's options."""
        return providers_of(self._device)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Choose the device anew. Calls in progress, and what `bind` has made, stay on the old one."""
        device = choose_device(None, providers, provider_options)
        if device == self._device:
            return
        # The extension's part of an object is made only once, so `run` is shadowed by that of another.
        if type(self).run is not _core.Session.run:
            raise UnsupportedError(f"a {type(self).__name__} has its own run(), so it cannot change its device")
        successor = _core.Session.__new__(_core.Session)
        self._start(successor, self._model, device)
        successor._event_log = self._event_log
        vars(self).update(_successor=successor, _device=device, run=successor.run)

    def disable_fallback(self) -> None:
        """Do nothing: a failed run never falls back to another provider."""

    def enable_fallback(self) -> None:
        """Do nothing: a failed run never falls back to another provider."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The files that the options name are this session's, so a copy writes neither.
        options = self.get_session_options()
        options.enable_profiling, options.optimized_model_filepath = False, ""
        options._initializers = options._external_initializers = {}  # The model has their values.
        rebuilt = ("_write_trace", "_inferred_outputs", *(("_successor", "run") if self._successor else ()))
        attributes = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return _uninitialised, (type(self),), (pack_model(self._model), attributes | {"_options": options})

    def __setstate__(self, state: tuple[dict[str, bytes], dict[str, Any]]) -> None:
        files, attributes = state
        vars(self).update(attributes)
        self._start(self, with_operators(unpack_model(files), self._operators), open_device(self._device))

    def _start(self, engine: _core.Session, model: _core.Model, device: str) -> None:
        threads, in_bfloat16 = max(self._options.intra_op_num_threads, 0), self._precision == "bfloat16"
        _core.Session.__init__(engine, model, threads, self._optimizes, self._memory_limit, in_bfloat16, device)

    @property
    def _optimizes(self) -> bool:
        return self._options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL

    @functools.cached_property
    def _inferred_outputs(self) -> list[_core.NodeArg]:
        return self._model.inferred_outputs()


class _FrameBinding(_core.Binding):
    """A binding that copies the frames that it is given."""

    def __init__(self, session: _core.Session, inputs: Feeds, outputs: Mapping[str, Any] | None) -> None:
        self._frames = session._frames
        super().__init__(session, self._frames.feeds(inputs), outputs)

    def rebind(self, inputs: Feeds | None = None, *, outputs: Mapping[str, Any] | None = None) -> None:
        super().rebind(None if inputs is None else self._frames.feeds(inputs), outputs=outputs)


def _load(source: ModelLike, options: SessionOptions, memory_limit: int) -> _core.Model:
    if not (options._initializers or options._external_initializers):
        return load_model(source, memory_limit)
    from onnxweld._ort_compat.initializers import load_with_initializers

    return load_with_initializers(source, options, memory_limit)


def _settle_options(given: SessionOptions | None, threads: int | None, optimize: bool) -> SessionOptions:
    """Make a checked copy of the options, with the keywords folded in."""
    if given is not None and not isinstance(given, SessionOptions):
        raise InputError(f"sess_options must be an onnxweld.SessionOptions, not {full_name_of(given)}")
    options = copy.copy(given) or SessionOptions()
    if threads is not None:
        options.intra_op_num_threads = as_count(threads, "threads")
    elif not (isinstance(options.intra_op_num_threads, int | np.integer) and options.intra_op_num_threads < 0):
        options.intra_op_num_threads = as_count(options.intra_op_num_threads, "intra_op_num_threads")
    if options.graph_optimization_level not in list(GraphOptimizationLevel):
        raise InputError(f"{options.graph_optimization_level!r} is not an onnxweld.GraphOptimizationLevel")
    if not optimize:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    if os.fspath(options.optimized_model_filepath).lower().endswith(".ort"):
        refuse_ort_format()
    return options


def _settle_memory_limit(given: int | None) -> int:
    """Check the limit, and give it as the extension takes it: 0 for none."""
    if given is None:
        return 0
    limit = as_count(given, "memory_limit", bits=64)
    if limit == 0:
        raise InputError("memory_limit must be a number of bytes above 0, or None for no limit")
    return limit


def _uninitialised(kind: type[InferenceSession]) -> InferenceSession:
    return kind.__new__(kind)
