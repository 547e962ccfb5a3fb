"""Run a model once, and show or save its outputs."""

from __future__ import annotations

import argparse
import io
import json
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from onnxweld import InputError, ZipMapResult
from onnxweld._cli.inputs import add_model_arguments, open_model
from onnxweld._cli.terminal import print_table
from onnxweld._files import write_atomically
from onnxweld._report.tables import csv_of

_VALUES_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser)
    parser.add_argument(
        "--value", action="append", metavar="NAME", help="give this value of the graph (default: the model's outputs)"
    )
    parser.add_argument("--json", action="store_true", help="print every value as JSON")
    parser.add_argument("--output", type=Path, metavar="FILE", help="save the values in an .npz, .json or .csv file")


def execute(options: argparse.Namespace) -> None:
    """Run the command."""
    if options.output and options.output.suffix not in _WRITERS:
        raise InputError(f"cannot write '{options.output}': --output must be an .npz, .json or .csv file")
    session, feeds = open_model(options)
    names = options.value or [port.name for port in session.get_outputs()]
    results = dict(zip(names, session.run(names, feeds), strict=True))
    if options.output:
        if options.output.suffix == ".csv":
            _check_rows(results, feeds)
        write_atomically(options.output, _WRITERS[options.output.suffix](results))
    print_values(results, as_json=options.json)


def print_values(results: dict[str, Any], *, as_json: bool) -> None:
    """Print every element as JSON, or the first few in a table."""
    if as_json:
        print(json_of(results))
    else:
        print_table(["value", "type", "shape", "first elements"], ([name, *_summary(x)] for name, x in results.items()))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that `float` reads back."""
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list | ZipMapResult):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_of(results: dict[str, Any]) -> str:
    """Write values as strict JSON."""
    return json.dumps(_plain(results))


def _as_npz(results: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    # Not `np.savez`, which would take a value called "file" for its own argument.
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in results.items():
            if not isinstance(value, np.ndarray):
                raise InputError(f"'{name}' is not a tensor, so it cannot go in an .npz file; use .json")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value.astype(str) if value.dtype == object else value)
    return buffer.getvalue()


def _check_rows(results: dict[str, Any], feeds: dict[str, Any]) -> None:
    rows = next((len(x) for x in feeds.values() if isinstance(x, np.ndarray) and x.ndim), 1)
    for name, value in results.items():
        shape = value.values.shape if isinstance(value, ZipMapResult) else getattr(value, "shape", ())
        if shape[:1] != (rows,):
            raise InputError(f"'{name}' does not have a row for each of the {rows} of the input; use .json for it")


def _as_csv(results: dict[str, Any]) -> bytes:
    """Give a column for each element of a row, called `name[1,2]`, or `name[class]` for a ZipMap."""
    columns: dict[str, Any] = {}
    for name, value in results.items():
        if isinstance(value, ZipMapResult):
            labels, value = list(map(str, value.columns)), value.values
        else:
            labels = [",".join(map(str, index)) for index in np.ndindex(value.shape[1:])]
        for label, column in zip(labels, value.reshape(len(value), len(labels)).T, strict=True):
            # numpy's scalars print with no more digits than their dtype needs.
            columns[f"{name}[{label}]" if len(labels) > 1 else name] = list(column)
    return csv_of(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)).encode()


_WRITERS: dict[str, Callable[[dict[str, Any]], bytes]] = {
    ".npz": _as_npz,
    ".json": lambda results: json_of(results).encode(),
    ".csv": _as_csv,
}


def _summary(value: Any) -> list[str]:
    if not isinstance(value, np.ndarray):
        items = value if isinstance(value, list | ZipMapResult) else [value]
        return [type(value).__name__, f"[{len(items)}]", str(_plain(items[0])) if items else ""]
    first = value.ravel()[:_VALUES_SHOWN].tolist()
    shown = [f"{item:.6g}" if isinstance(item, float) else repr(item) for item in first]
    more = ["..."] if value.size > len(first) else []
    return ["string" if value.dtype == object else value.dtype.name, str(list(value.shape)), ", ".join(shown + more)]
