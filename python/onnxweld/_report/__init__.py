"""Results as files and pictures."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onnxweld._errors import InputError
from onnxweld._files import write_atomically
from onnxweld._report.profile_page import html_of
from onnxweld._report.tables import csv_of
from onnxweld._report.timeline import trace_of

if TYPE_CHECKING:
    from onnxweld._profile_result import Profile


def _rows_as_csv(profiles: Sequence[Profile]) -> str:
    return csv_of({"runtime": profile.runtime, **row} for profile in profiles for row in profile.rows)


_WRITERS: dict[str, Callable[[Sequence[Profile]], str]] = {".html": html_of, ".csv": _rows_as_csv, ".json": trace_of}


def writer_for(path: str | os.PathLike[str]) -> Callable[[Sequence[Profile]], str]:
    """Choose the format by the file's suffix. Call it before measuring, to refuse a wrong name early."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"cannot save a profile as '{os.fspath(path)}': the name must end in {', '.join(_WRITERS)}")
    return _WRITERS[suffix]


def save(profile: Profile, path: str | os.PathLike[str], against: Sequence[Profile]) -> None:
    """Write a profile, and those of other runtimes, as a report, a table or a trace."""
    write_atomically(path, writer_for(path)([profile, *against]).encode(errors="backslashreplace"))
