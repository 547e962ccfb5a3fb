"""DataFrames as inputs: which columns go to which input, and in what dtype.

A frame's dtypes are mostly its reader's guesses, so unlike an array it is cast to what the model takes, as long as each
value keeps its meaning. pandas is never imported here: whoever has a frame has imported it already.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxweld._core import NodeArg
from onnxweld._errors import InputError, ModelError
from onnxweld._feeds import numpy_dtype
from onnxweld._text import listed

#: The key of a model's metadata that holds, as JSON, the names of the columns of each input.
COLUMNS_KEY = "onnxweld.columns"
#: ONNX has no missing string. This is the name that skl2onnx gives to the category NaN.
MISSING_TEXT = "nan"


def is_frame(value: object) -> bool:
    """Tell whether this is a pandas DataFrame or Series."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series))


def as_identifier(column: str) -> str:
    """Give the name that skl2onnx gives to a column's input."""
    name = re.sub(r"[^\w+]", "_", column)
    return f"_{name}" if re.match("[0-9]", name) else name


def values_of(column: Any) -> NDArray[Any]:
    """Unpack any of pandas' arrays to numpy's: numbers, with NaN where one is missing, or else objects."""
    if isinstance(column, np.ndarray):
        return column
    if hasattr(column, "codes"):
        categories, codes = np.asarray(column.categories), column.codes
        if codes.min(initial=0) >= 0:
            return np.asarray(categories[codes])
        # The code of a missing value is -1, which picks what is appended.
        padded = np.append(categories.astype(np.float64 if categories.dtype.kind in "biuf" else object), np.nan)
        return np.asarray(padded[codes])
    if column.dtype.kind not in "biuf":
        return np.asarray(column, dtype=object)
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan) if column.isna().any() else column)


def is_missing(value: object) -> bool:
    """Tell whether this is NaN, or None, or pandas' NA."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def as_text(values: NDArray[Any]) -> NDArray[Any]:
    """Give a column of strings, in which a missing value is `MISSING_TEXT`."""
    items = values.tolist()
    if set(map(type, items)) <= {str}:
        return values.astype(object, copy=False)
    for item in items:
        if not isinstance(item, str | bytes) and not is_missing(item):
            raise InputError(f"it holds {item!r}, which is not a string")
    return np.array([item if isinstance(item, str | bytes) else MISSING_TEXT for item in items], object)


def _as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind != "O":
        raise InputError(f"it is {values.dtype}")
    items = [np.nan if is_missing(item) else item for item in values.tolist()]
    for item in items:
        if not isinstance(item, Real | Decimal | np.bool_):
            raise InputError(f"it holds {item!r}, which is not a number")
    numbers = np.array(items)
    return numbers.astype(np.float64) if numbers.dtype.kind == "O" else numbers


def cast_column(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast to a float by rounding, but not to infinity; to an integer or a bool only exactly."""
    if dtype.kind == "O":
        return as_text(values)
    if values.dtype == dtype:
        return values
    numbers = _as_numbers(values)
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype, order="C")
    changed = cast != numbers if dtype.kind in "biu" else np.isinf(cast)
    if np.count_nonzero(changed) and (lost := numbers[changed & (cast != numbers)]).size:
        raise InputError("it has missing values" if is_missing(lost[0]) else f"it holds {lost[0]}, which does not fit")
    return cast


def _column_at(frame: Any, position: int) -> Any:
    # The public way makes a Series, which takes ten times as long: longer than most models take for a row.
    if hasattr(type(frame), "_get_column_array"):
        return frame._get_column_array(position)
    return frame.iloc[:, position].array


def _find(wanted: Sequence[str], labels: Sequence[str], source: str, *, as_inputs: bool) -> list[int]:
    """Give the position of the one column that goes by each name."""
    positions: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        for name in {label, as_identifier(label) if as_inputs else label}:
            positions.setdefault(name, []).append(position)
    if missing := [name for name in wanted if name not in positions]:
        raise InputError(f"{source} has no column for {listed(missing)}; its columns are {listed(labels)}")
    for name in wanted:
        if len(positions[name]) > 1:
            found = listed([labels[position] for position in positions[name]])
            raise InputError(f"{source} has more than one column for '{name}': {found}")
    return [positions[name][0] for name in wanted]


@dataclass(frozen=True)
class _Input:
    name: str
    type: str
    #: None to keep the frame's own.
    dtype: np.dtype[Any] | None
    shape: list[int | str | None]
    #: The names that `to_onnx` stored.
    columns: list[str] | None

    @property
    def takes_one_column(self) -> bool:
        return self.shape[1:] in ([], [1])

    def read(self, frame: Any, positions: list[int]) -> NDArray[Any]:
        if len(positions) == 1:
            column = self._read_column(frame, positions[0])
            return column if len(self.shape) == 1 else column[:, None]
        if (matrix := self._read_at_once(frame, positions)) is not None:
            return matrix
        return np.stack([self._read_column(frame, position) for position in positions], axis=1)

    def _read_column(self, frame: Any, position: int) -> NDArray[Any]:
        try:
            values = values_of(_column_at(frame, position))
            return values if self.dtype is None else cast_column(values, self.dtype)
        except InputError as error:
            label = frame.columns[position]
            raise InputError(f"column '{label}' cannot be input '{self.name}', a {self.type}: {error}") from None

    def _read_at_once(self, frame: Any, positions: list[int]) -> NDArray[Any] | None:
        """Read plain numbers as floats. None leaves all else, and finding the column at fault, to the slow way."""
        if self.dtype is None or self.dtype.kind != "f":
            return None
        if getattr(frame, "_can_fast_transpose", False):  # It is one numpy array inside.
            matrix = frame.to_numpy()
            if positions != list(range(matrix.shape[1])):
                matrix = matrix[:, positions]
        else:
            columns = [values_of(_column_at(frame, position)) for position in positions]
            if any(column.dtype.kind not in "biuf" for column in columns):
                return None
            matrix = np.array(columns).T
        try:
            return cast_column(matrix, self.dtype)
        except InputError:
            return None


class FrameReader:
    """Reads frames for the inputs of one model. Messages call what holds the labels `source`."""

    def __init__(
        self, required: list[NodeArg], optional: list[NodeArg], metadata: dict[str, str], source: str = "the frame"
    ) -> None:
        self._source = source
        stored = stored_columns(metadata)
        self._inputs = {
            port.name: _Input(
                port.name,
                port.type,
                None if port._dtype == "undefined" else numpy_dtype(port._dtype),
                port.shape,
                stored.get(port.name),
            )
            for port in required + optional
            if port.type.startswith("tensor")
        }
        self._required = required
        #: A frame's labels, and the positions of each input's columns among them.
        self._last_match: tuple[list[str], list[tuple[_Input, list[int]]]] | None = None

    def feeds(self, frame: Any) -> dict[str, NDArray[Any]]:
        """Fill every input from a frame that stands in place of the feed."""
        if frame.ndim == 1:
            if len(self._required) != 1:
                raise InputError(f"a Series is one column, but the model has {len(self._required)} inputs")
            return {port.name: self.value(frame, port.name) for port in self._required}
        labels, match = _labels_of(frame), self._last_match
        if match is None or match[0] != labels:
            match = self._last_match = labels, self._match(labels)
        return {port.name: port.read(frame, positions) for port, positions in match[1]}

    def value(self, value: Any, name: str) -> Any:
        """Read a frame or Series that is the value of one input. Any other value is left as it is."""
        port = self._inputs.get(name)
        if port is None or not is_frame(value):
            return value
        if value.ndim == 1:
            column = port.read(value.to_frame(), [0])
            return column if port.shape else column[:, 0]
        labels = _labels_of(value)
        if port.columns is not None and len(labels) > 1:
            return port.read(value, _find(port.columns, labels, self._source, as_inputs=False))
        return port.read(value, _all_columns(port, labels))

    def positions(self, labels: list[str]) -> dict[str, list[int]]:
        """Find each input's columns among some labels."""
        return {port.name: positions for port, positions in self._match(labels)}

    def _match(self, labels: list[str]) -> list[tuple[_Input, list[int]]]:
        for required in self._required:
            if required.name not in self._inputs:
                raise InputError(f"a frame cannot fill input '{required.name}', a {required.type}")
        ports = [self._inputs[required.name] for required in self._required]
        if all(port.columns is not None for port in ports):
            found = iter(
                _find([name for port in ports for name in port.columns or []], labels, self._source, as_inputs=False)
            )
            return [(port, [next(found) for _ in port.columns or []]) for port in ports]
        if len(ports) == 1 and (len(labels) == 1 or not ports[0].shape or not ports[0].takes_one_column):
            return [(ports[0], _all_columns(ports[0], labels))]
        positions = _find([port.name for port in ports], labels, self._source, as_inputs=True)
        return [(port, [position]) for port, position in zip(ports, positions, strict=True)]


def _labels_of(frame: Any) -> list[str]:
    return list(map(str, frame.columns.tolist()))


def _all_columns(port: _Input, labels: list[str]) -> list[int]:
    width = 1 if len(port.shape) == 1 else port.shape[1] if len(port.shape) == 2 else None
    if not labels or (isinstance(width, int) and width != len(labels)):
        expected = width if isinstance(width, int) else "some"
        raise InputError(f"input '{port.name}' takes {expected} columns, but the frame has {len(labels)}")
    return list(range(len(labels)))


def stored_columns(metadata: dict[str, str]) -> dict[str, list[str]]:
    """Give the names of the columns of each input, where `to_onnx` has stored them."""
    try:
        stored = json.loads(metadata.get(COLUMNS_KEY, "{}"))
    except (ValueError, RecursionError):
        stored = None
    if isinstance(stored, dict) and all(
        isinstance(names, list) and set(map(type, names)) == {str} for names in stored.values()
    ):
        return stored
    raise ModelError(f"the metadata '{COLUMNS_KEY}' must be a JSON object with a list of column names for each input")
