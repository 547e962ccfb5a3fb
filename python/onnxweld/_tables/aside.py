"""The parts of a data set that are no input of the model, such as its targets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxweld._tables.layout import name_key
from onnxweld._tables.numbers import is_missing
from onnxweld._tables.records import refusal
from onnxweld._tables.table import Table, shown
from onnxweld._text import listed


@dataclass
class Aside:
    """Collects columns or arrays by name, from the first file that has each. A column may go by its number too."""

    wanted: list[str] = field(default_factory=list)
    #: Those that are read as they are written, even if they look like numbers.
    as_text: list[str] = field(default_factory=list)
    found: dict[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def missing(self) -> list[str]:
        """The names that no file has had yet."""
        return [name for name in self.wanted if name not in self.found]

    def take_arrays(self, arrays: dict[str, NDArray[Any]]) -> None:
        """Move what is wanted out of `arrays`."""
        self.found |= {name: arrays.pop(name) for name in self.missing if name in arrays}

    def take_columns(self, table: Table, *, all_of_them: bool) -> None:
        """Read what is wanted of a table, which then offers it to no input."""
        positions = {name: position for name in self.missing if (position := _position(table, name)) is not None}
        self.found |= {name: self.read(table, position, name) for name, position in positions.items()}
        if all_of_them and self.missing:
            choices = listed(table.names) if table.names else f"1 to {len(table.columns)}, since it has no header"
            cause = f"there is no column {shown(self.missing[0])}; the columns are {choices}"
            raise refusal(table.path, table.first_line, cause)
        table.set_aside.update(positions.values())

    def read(self, table: Table, position: int, name: str) -> NDArray[Any]:
        """Read a column for `name`. It may have no gaps, though as text "None" and "NA" may well be classes."""
        cells, is_text = table.columns[position], name in self.as_text
        for row, cell in enumerate(cells):
            if not cell or (not is_text and is_missing(cell)):
                raise table.refusal(row, position, "the value is missing; fill it in, or delete the row")
        return np.array(cells, object) if is_text else table.numbers(position)


def _position(table: Table, name: str) -> int | None:
    labels, count = table.names or [], len(table.columns)
    matches = [i for i, label in enumerate(labels) if label == name]
    matches = matches or [i for i, label in enumerate(labels) if name_key(label) == name_key(name)]
    if len(matches) > 1:
        raise refusal(table.path, table.first_line, f"more than one column is called {shown(name)}; give its number")
    if matches:
        return matches[0]
    if name.removeprefix("-").isdecimal() and 0 < abs(number := int(name)) <= count:
        return number - 1 if number > 0 else count + number
    return None
