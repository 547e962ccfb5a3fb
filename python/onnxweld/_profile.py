"""Where a model's time goes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxweld import _core
from onnxweld._errors import InputError
from onnxweld._feeds import Feeds
from onnxweld._model import ModelLike
from onnxweld._sample_inputs import sample_inputs
from onnxweld._session import InferenceSession

_DEFAULT_REPEAT = 10


@dataclass(frozen=True)
class Profile:
    """The time of each step of a model, as it really runs.

    A timing has `median`, `mean`, `std`, `min` and `max` in seconds a call, and `repeat`, `number` and `total`.

    Attributes:
        rows: A dict for each step: `index`, `name`, `op_type`, `nodes` (the user's), `depth` (in subgraphs),
            `batch_size`, the timing, `share`, `flops` and `bytes`.
        wall: The timing of an unprofiled call, by batch size.
    """

    __module__ = "onnxweld"

    rows: list[dict[str, Any]]
    wall: dict[int, dict[str, float]]


def profile(
    model: ModelLike,
    feeds: Feeds | None = None,
    *,
    optimize: bool = True,
    threads: int | None = None,
    repeat: int | None = None,
    number: int | None = None,
) -> Profile:
    """Time each step of a model.

    Args:
        model: A path, bytes or an `onnx.ModelProto`.
        feeds: The inputs. By default they are made up from the model's signature.
        optimize: If false, each of the user's nodes runs, and is timed, by itself.
        threads: The most threads that a call uses.
        repeat: How many rounds to time.
        number: The calls in a round. By default, as many as take about 10 ms.
    """
    session = InferenceSession(model, threads=threads, optimize=optimize)
    return profile_session(session, sample_inputs(session._model) if feeds is None else feeds, repeat, number)


def profile_session(session: InferenceSession, feeds: Feeds, repeat: int | None, number: int | None) -> Profile:
    """Time each step of a model that is already loaded."""
    if number is not None and number < 1:
        raise InputError(f"number must be at least 1, not {number}")
    feeds = session._as_dict(feeds)
    rows, wall = _core.profile(session, feeds, _DEFAULT_REPEAT if repeat is None else repeat, number or 0)
    shapes = (np.shape(feeds[port.name]) for port in session.get_inputs() if port.type.startswith("tensor"))
    batch_size = next((shape[0] for shape in shapes if shape), 1)
    return Profile([{**row, "batch_size": batch_size} for row in rows], {batch_size: wall})
