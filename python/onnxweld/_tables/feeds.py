"""A table's columns as a model's inputs, by the rules for a DataFrame."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxweld._core import Model, NodeArg
from onnxweld._errors import InputError
from onnxweld._feeds import numpy_dtype
from onnxweld._frames import MISSING_TEXT, FrameReader, cast_column, stored_columns
from onnxweld._sample_inputs.needs import Needs, needs_of
from onnxweld._tables.aside import Aside
from onnxweld._tables.layout import name_key, read_table
from onnxweld._tables.numbers import is_missing
from onnxweld._tables.records import refusal
from onnxweld._tables.table import Table, shown
from onnxweld._text import counted, listed

_NOT_A_FEATURE = re.compile(r"index|id|row|target|label|class|y|outcome", re.IGNORECASE)


def read_feeds(
    path: Path, model: Model, ports: list[NodeArg], *, all_of_them: bool, aside: Aside | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Fill some inputs from a file: `all_of_them`, or else those that its header names, or else the first.

    The columns that `aside` asks for go there, and to no input.

    Returns:
        The arrays, and notes on what was left out.
    """
    metadata = model.metadata()["custom_metadata_map"]
    stored = stored_columns(metadata)
    names = {port.name: stored.get(port.name, [port.name]) for port in ports}
    wanted = ports if all_of_them else ports[:1]
    aside, width = aside or Aside(), _total_width(wanted)
    expected = [name for port in wanted for name in names[port.name]]
    table = read_table(path, expected, width and width + len(aside.missing))
    aside.take_columns(table, all_of_them=all_of_them)
    if not all_of_them:
        present = set(map(name_key, table.names or []))
        wanted = [port for port in ports if present.issuperset(map(name_key, names[port.name]))] or wanted
    try:
        if len(wanted) == 1 and wanted[0].name not in stored and not _is_named(table, wanted[0]):
            match = [(wanted[0], _features(table, _width(wanted[0]), wanted))]
            if table.names and len(match[0][1]) > 1:
                table.notes.append(f"input '{wanted[0].name}' has no names for its columns, so they go in this order")
        elif table.names is None:
            match = _in_order(table, wanted)
        else:
            labels = _respelled(table.names, [name for port in wanted for name in names[port.name]])
            positions = FrameReader(wanted, [], metadata, "the header").positions(labels)
            match = [(port, positions[port.name]) for port in wanted]
    except InputError as error:
        raise refusal(path, table.first_line, str(error)) from None
    reader = _Reader(table, model)
    return {port.name: reader.read(port, positions) for port, positions in match}, table.notes


def _width(port: NodeArg) -> int | None:
    """Count the cells in a row of an input, if that is fixed. An image lies flat."""
    sizes = [size for size in port.shape[1:] if isinstance(size, int)]
    return math.prod(sizes) if port._has_rank and len(sizes) == len(port.shape[1:]) else None


def _total_width(ports: Sequence[NodeArg]) -> int | None:
    widths = [width for port in ports if (width := _width(port)) is not None]
    return sum(widths) if len(widths) == len(ports) else None


def _is_named(table: Table, port: NodeArg) -> bool:
    return _width(port) == 1 and name_key(port.name) in map(name_key, table.names or [])


def _respelled(labels: list[str], names: list[str]) -> list[str]:
    """Spell a label as the name that it differs from only in case, spaces or punctuation, unless that name is there."""
    absent = {name_key(name): name for name in names if name not in labels}
    return [label if label in names else absent.get(name_key(label), label) for label in labels]


def _features(table: Table, width: int | None, ports: Sequence[NodeArg]) -> list[int]:
    """Take the columns in order. Any too many must be plainly no features: by their names, or as text among numbers."""
    names = table.names or []
    positions = table.free_positions()
    if width is None or len(positions) == width:
        return positions
    text = {i for i in positions if table.is_text(i)} if all(port._dtype != "string" for port in ports) else set()
    named = {i for i in positions if names and _NOT_A_FEATURE.fullmatch(names[i])}
    for extra in (text, text | named):
        if len(positions) - len(extra) == width:
            table.notes.append(f"these columns are left out: {', '.join(map(table.label, sorted(extra)))}")
            return [i for i in positions if i not in extra]
    takes = f"input '{ports[0].name}' takes" if len(ports) == 1 else "the inputs take"
    found = f": {listed([names[i] for i in positions])}" if names else ""
    fix = "; delete those that it does not take" if len(positions) > width else ""
    aside = " and ".join(map(table.label, sorted(table.set_aside)))
    has = f"{len(positions)} besides column {aside}" if aside else len(positions)
    raise InputError(f"{takes} {counted(width, 'column')}, but the file has {has}{found}{fix}")


def _in_order(table: Table, ports: list[NodeArg]) -> list[tuple[NodeArg, list[int]]]:
    if (width := _total_width(ports)) is None:
        raise InputError("it cannot be split among inputs of open widths; give each its own file, as NAME=FILE")
    positions = iter(_features(table, width, ports))
    if len(ports) > 1:
        table.notes.append(f"without a header, the columns are taken to be {listed([port.name for port in ports])}")
    return [(port, [next(positions) for _ in range(_width(port) or 0)]) for port in ports]


class _Reader:
    """Reads columns in the dtypes of a model's inputs."""

    def __init__(self, table: Table, model: Model) -> None:
        self._table, self._model = table, model

    def read(self, port: NodeArg, positions: list[int]) -> NDArray[Any]:
        table, width, rows = self._table, _width(port), len(self._table.lines)
        if not port.type.startswith("tensor") or port._dtype == "undefined" or not positions:
            raise InputError(f"'{table.path}' cannot fill input '{port.name}', a {port.type}")
        if width not in (None, len(positions)):
            cause = f"input '{port.name}' takes {width} columns; give it a file of its own, as {port.name}=FILE"
            raise refusal(table.path, table.first_line, cause)
        if port._dtype == "string":
            columns = [self._texts(port, column, position) for column, position in enumerate(positions)]
        else:
            columns = [self._numbers(port, position) for position in positions]
        matrix = np.stack(columns, axis=1)
        if width is None:
            return matrix
        row_shape = [size for size in port.shape[1:] if isinstance(size, int)]
        return matrix.reshape([] if not port.shape and rows == 1 else [rows, *row_shape])

    def _numbers(self, port: NodeArg, position: int) -> NDArray[Any]:
        numbers, dtype = self._table.numbers(position), numpy_dtype(port._dtype)
        try:
            return cast_column(numbers, dtype)
        except InputError:
            row = next(row for row in range(len(numbers)) if not _fits(numbers[row : row + 1], dtype))
        cell = self._table.columns[position][row]
        what = "a missing value" if is_missing(cell) else shown(cell)
        raise self._table.refusal(row, position, f"{what} does not fit input '{port.name}', a {port.type}")

    def _texts(self, port: NodeArg, column: int, position: int) -> NDArray[Any]:
        """A cell has lost its spaces, which a category may have. "NA" is missing unless it is a category."""
        elements = self._needs[port.name].elements
        categories = [x for x in elements[column].categories or elements[None].categories if isinstance(x, str)]
        known = {_composed(category.strip()): category for category in categories} | {x: x for x in categories}

        def spelled(cell: str) -> str:
            is_absent = is_missing(cell) if known else not cell
            return known.get(cell, known.get(_composed(cell), MISSING_TEXT if is_absent else cell))

        table = self._table
        texts, valid = list(map(spelled, table.columns[position])), {*categories, MISSING_TEXT}
        if known and (rows := [row for row, text in enumerate(texts) if text not in valid]):
            table.notes.append(
                f"column {table.label(position)} has categories that the model does not know, "
                f"first {shown(texts[rows[0]])} on line {table.lines[rows[0]]}"
            )
        return np.array(texts, object)

    @functools.cached_property
    def _needs(self) -> dict[str, Needs]:
        return needs_of(self._model)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _fits(numbers: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    try:
        cast_column(numbers, dtype)
    except InputError:
        return False
    return True
