"""A table's columns, as numbers or as text."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxweld._errors import InputError
from onnxweld._tables.numbers import COMMA, POINT, is_missing, is_number, marks_of, parse
from onnxweld._tables.records import refusal

# Of a column's cells, joined: what numpy reads as it stands.
_PLAIN_INTEGERS = re.compile(r"[0-9+-]*")
_PLAIN_DECIMALS = re.compile(r"[0-9+\-.eE]*")
# What pandas calls an index that has no name: on saving it, and on saving it again after reading it as a column.
_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?")
_CELLS_SAMPLED = 200
_LONGEST_CELL_SHOWN = 40


def shown(cell: str) -> str:
    """Quote a cell for a message."""
    return repr(cell if len(cell) <= _LONGEST_CELL_SHOWN else f"{cell[:_LONGEST_CELL_SHOWN]}...")


def holds_numbers(cells: Iterable[str]) -> bool:
    """Tell whether at least half of the cells that have a value are numbers."""
    kinds = [is_number(cell) for cell in cells if not is_missing(cell)]
    return bool(kinds) and 2 * sum(kinds) >= len(kinds)


@dataclass
class Table:
    """The rows of a file, by column. A cell is read as a number only when that is asked for."""

    path: Path
    separator: str
    #: None without a header.
    names: list[str] | None
    #: The line of the header, or else of the first row.
    first_line: int
    columns: list[list[str]]
    #: Of each row.
    lines: list[int]
    #: What was left out that a user may miss.
    notes: list[str] = field(default_factory=list)
    #: The positions of the columns that are no input's.
    set_aside: set[int] = field(default_factory=set)

    def label(self, position: int) -> str:
        """Call a column by its name, or else by its number."""
        return shown(self.names[position]) if self.names and self.names[position] else str(position + 1)

    def free_positions(self) -> list[int]:
        """List the columns, less those set aside and an unnamed index."""
        indices = {i for i, name in enumerate(self.names or []) if _INDEX.fullmatch(name)}
        return [i for i in range(len(self.columns)) if i not in self.set_aside and i not in indices]

    def refusal(self, row: int, position: int, cause: str) -> InputError:
        """Make the error for a cell."""
        return refusal(self.path, self.lines[row], f"column {self.label(position)}: {cause}")

    def is_text(self, position: int) -> bool:
        """Tell whether most of a column's values are not numbers."""
        cells = self.columns[position][:_CELLS_SAMPLED]
        return not holds_numbers(cells) and not all(map(is_missing, cells))

    def numbers(self, position: int) -> NDArray[Any]:
        """Read a column as int64 if all its cells are integers, and otherwise as float64 with NaN for a missing one."""
        cells = self.columns[position]
        joined = "".join(cells)
        with contextlib.suppress(ValueError, OverflowError):
            if _PLAIN_INTEGERS.fullmatch(joined):
                return np.array(cells, np.int64)
            if _PLAIN_DECIMALS.fullmatch(joined) and self.separator != ";" and not self._has_commas:
                numbers = np.array(cells, np.float64)
                if np.isfinite(numbers).all():
                    return numbers
        mark = self._decimal_mark(position)
        values = [self._number(row, position, mark) for row in range(len(cells))]
        fit = all(isinstance(value, int) and -(2**63) <= value < 2**63 for value in values)
        return np.array(values, np.int64 if fit else np.float64)

    def _number(self, row: int, position: int, mark: str) -> float:
        cell = self.columns[position][row]
        if (number := parse(cell, mark)) is not None:
            if math.isinf(number) and cell[-1].isdecimal():
                raise self.refusal(row, position, f"{shown(cell)} is too large")
            return number
        if is_missing(cell):
            return math.nan
        if cell.endswith("%") and is_number(cell[:-1].strip()):
            raise self.refusal(row, position, f"{shown(cell)} may or may not mean hundredths; write it without the %")
        raise self.refusal(row, position, f"{shown(cell)} is not a number")

    def _decimal_mark(self, position: int) -> str:
        """Go by the column's own cells, and then by the other columns'. 1,234 alone does not tell."""
        cells, witnesses = self.columns[position], self._witnesses(position)
        if len(witnesses) > 1:
            first, second = sorted(witnesses.values())
            cause = f"{shown(cells[second])} and {shown(cells[first])} on line {self.lines[first]}"
            raise self.refusal(second, position, f"{cause} have different decimal marks")
        if len(marks := set(witnesses) or self._marks) == 1:
            return next(iter(marks))
        for row, cell in enumerate(cells):
            # A point is a decimal point, unless semicolons or other columns suggest a locale where it is not.
            is_doubtful = COMMA in cell or (POINT in cell and (self.separator == ";" or bool(marks)))
            if is_doubtful and is_number(cell):
                readings = f"{parse(cell, POINT)} or {parse(cell, COMMA)}"
                fix = "write it without a thousands separator, or with a fourth decimal"
                raise self.refusal(row, position, f"{shown(cell)} may be {readings}; {fix}")
        return POINT

    def _witnesses(self, position: int) -> dict[str, int]:
        """Give, for each mark, the first row whose cell is a number with that mark only."""
        cells, found = self.columns[position], dict[str, int]()
        joined = "".join(cells)
        most = (POINT in joined) + (COMMA in joined)
        for row, cell in enumerate(cells):
            if len(found) == most:
                break
            if (POINT in cell or COMMA in cell) and len(marks := marks_of(cell)) == 1:
                found.setdefault(marks[0], row)
        return found

    @functools.cached_property
    def _numeric(self) -> list[int]:
        return [position for position in range(len(self.columns)) if not self.is_text(position)]

    @functools.cached_property
    def _marks(self) -> set[str]:
        return {mark for position in self._numeric for mark in self._witnesses(position)}

    @functools.cached_property
    def _has_commas(self) -> bool:
        commas = [position for position, cells in enumerate(self.columns) if COMMA in "".join(cells)]
        return not all(map(self.is_text, commas))
