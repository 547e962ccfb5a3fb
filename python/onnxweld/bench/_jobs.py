"""Running jobs, here or on an executor, with their rows streamed to the caller and to a file."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from typing import Any, Protocol

import cloudpickle

from onnxweld._arguments import check_choice
from onnxweld._errors import Error, InputError
from onnxweld.bench._results import FORMAT, ResultFile, Row, as_stored, has_failed

#: Is told how many jobs are done, how many there are, and the label of the one at hand.
Progress = Callable[[int, int, str], object]


class Job(Protocol):
    """Work that can be sent to another machine, and that turns its own failures into rows."""

    @property
    def label(self) -> str:
        """What progress calls it."""

    def identity(self) -> dict[str, Any]:
        """Give all that decides its rows, in JSON's types."""

    def __call__(self) -> list[Row]:
        """Give at least one row, each with `suite`, `model`, `runtime` and `status`."""


def stream(
    jobs: Sequence[Job],
    *,
    output: str | os.PathLike[str] | None,
    executor: Executor | None,
    on_error: str,
    progress: Progress | None,
) -> Iterator[Row]:
    """Check the options, and give the rows as they come. Those that `output` has already come first, from there."""
    check_choice("on_error", on_error, ("record", "raise"))
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
    file = None if output is None else ResultFile(output)
    named = {hashlib.sha256(json.dumps(job.identity(), sort_keys=True).encode()).hexdigest()[:16]: job for job in jobs}
    earlier = {name: file.earlier[name] for name in named if name in file.earlier} if file else {}
    waiting = {name: job for name, job in named.items() if name not in earlier}

    def tell(done: int, label: str) -> None:
        if progress is not None:
            progress(len(earlier) + done, len(named), label)

    def rows() -> Iterator[Row]:
        for old in earlier.values():
            yield from old
        for name, made in _in_order(waiting, tell) if executor is None else _as_they_finish(waiting, executor, tell):
            made = [
                {"format": FORMAT, **as_stored(row), "job": name, "job_rows_left": len(made) - i}
                for i, row in enumerate(made, 1)
            ]
            if file is not None:
                file.add(made)
            for row in made:
                if on_error == "raise" and has_failed(row):
                    raise Error(
                        f"{row['model']} on {row['runtime']}: {row['status']} at {row['stage']}: {row['error']}"
                    )
                yield row

    return rows()


def _in_order(jobs: dict[str, Job], tell: Callable[[int, str], None]) -> Iterator[tuple[str, list[Row]]]:
    for done, (name, job) in enumerate(jobs.items()):
        tell(done, job.label)
        yield name, job()


def _as_they_finish(
    jobs: dict[str, Job], executor: Executor, tell: Callable[[int, str], None]
) -> Iterator[tuple[str, list[Row]]]:
    futures = {executor.submit(_perform, cloudpickle.dumps(job)): name for name, job in jobs.items()}
    try:
        for done, future in enumerate(as_completed(futures), 1):
            tell(done, jobs[futures[future]].label)
            yield futures[future], future.result()
    finally:
        for future in futures:
            future.cancel()


def _perform(job: bytes) -> list[Row]:
    """A job comes as bytes, since an executor's own pickling may refuse a case's lambdas."""
    rows: list[Row] = pickle.loads(job)()
    return rows
