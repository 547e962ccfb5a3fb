"""Writing files so that a failure leaves the old one whole."""

from __future__ import annotations

import os
from pathlib import Path

from onnxweld._errors import InputError


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Make `path` hold either all of `data`, or what it held before."""
    draft = Path(f"{os.fspath(path)}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"cannot write '{os.fspath(path)}': {error.strerror}") from None
