"""Writing files: refusing a wrong name before any work, and leaving the old file whole after a failure."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from onnxweld import _core
from onnxweld._errors import InputError


def check_destination(path: str | os.PathLike[str], suffixes: Collection[str] = ()) -> str:
    """Refuse a file that could not be written, or that has none of some suffixes. Gives its own, in lower case."""
    file = Path(path)
    if suffixes and file.suffix.lower() not in suffixes:
        cause = f"the name must end in {', '.join(suffixes)}"
    elif not file.parent.is_dir():
        cause = "there is no such folder"
    elif file.is_dir():
        cause = "it is a folder"
    elif not os.access(file.parent, os.W_OK):
        cause = "permission denied"
    else:
        return file.suffix.lower()
    raise InputError(f"cannot write '{file}': {cause}")


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Make `path` hold either all of `data`, or what it held before."""
    _core.write_atomically(path, data)
