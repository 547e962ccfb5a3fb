"""A session's profile, as a Chrome trace with the events and fields that onnxruntime's has."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import warnings
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from onnxweld import _core
from onnxweld._files import write_atomically
from onnxweld._providers import CPU_PROVIDER


class TraceFile:
    """A trace that is being recorded, and the file that it will go to."""

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.trace = _core.Trace()
        self._name = f"{os.fspath(prefix)}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._path = Path(self._name).absolute()
        self._phases: list[str] = []

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a part of loading."""
        start = self.trace.elapsed()
        yield
        self._phases.append(_event("Session", name, threading.get_native_id(), start, self.trace.elapsed(), {}))

    def write(self) -> str:
        """Write what was recorded, and give the file's name."""
        events = ",\n".join([*self._phases, *self._calls()])
        write_atomically(self._path, f"[\n{events}\n]\n".encode())
        if self.trace.dropped:
            warnings.warn(f"the profile was full, so its last {self.trace.dropped} events are left out", stacklevel=4)
        return self._name

    def _calls(self) -> Iterator[str]:
        for op_type, nodes, thread, start, end in self.trace.take_events():
            if op_type is None:
                yield _event("Session", "model_run", thread, start, end, {})
            else:
                details = {"op_name": op_type, "provider": CPU_PROVIDER, "nodes": nodes}
                yield _event("Node", f"{nodes[0] if nodes else '(copy)'}_kernel_time", thread, start, end, details)


def _event(category: str, name: str, thread: int, start: float, end: float, details: dict[str, Any]) -> str:
    # Microseconds, with a fraction, since many steps take less than one.
    times = {"ts": round(start * 1e6, 3), "dur": round((end - start) * 1e6, 3)}
    place = {"pid": os.getpid(), "tid": thread}
    return json.dumps({"cat": category, "name": name, "ph": "X", **place, **times, "args": details})
