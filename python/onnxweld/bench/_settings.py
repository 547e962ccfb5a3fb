"""The options that say how each case is exported and timed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnxweld._errors import InputError
from onnxweld._options import as_count
from onnxweld._timing import positive

EXPORTERS = ("dynamo", "torchscript", "skl2onnx", "jit")
DTYPES = ("float16", "float32", "float64")
GRAPH_OPTIMISERS = ("onnxweld", "onnxscript")
DEVICES = ("cpu", "cuda")
STAGES = ("all", "export", "run")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise InputError unless an option is one of its choices."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


@dataclass(frozen=True)
class Exporting:
    """What decides a case's exported model. `run` describes each."""

    exporter: str | None = None
    dtype: str | None = None
    opset: int | None = None
    dynamic: bool = True
    training: bool = False
    eval_mode: bool = True
    no_grad: bool = True
    checkpointing: bool = False
    fake_tensors: bool = False
    optimize_graph: str | None = None
    infer_shapes: bool = False

    def __post_init__(self) -> None:
        check_choice("exporter", self.exporter, (None, *EXPORTERS))
        check_choice("dtype", self.dtype, (None, *DTYPES))
        check_choice("optimize_graph", self.optimize_graph, (None, *GRAPH_OPTIMISERS))
        if self.opset is not None:
            positive(self.opset, "opset")
        if self.checkpointing and not self.training:
            raise InputError("checkpointing trades memory for time in a backward pass, so it needs training")


@dataclass(frozen=True)
class Running:
    """What decides a timing. `run` describes each."""

    threads: int = 1
    optimize: bool = True
    device: str = "cpu"
    nvtx: bool = False
    warmup: int = 10
    repeat: int = 30

    def __post_init__(self) -> None:
        check_choice("device", self.device, DEVICES)
        positive(self.threads, "threads")
        positive(self.repeat, "repeat")
        as_count(self.warmup, "warmup")
