"""Telling a file's header and rows from its titles, comments and totals."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from onnxweld._errors import InputError
from onnxweld._frames import as_identifier
from onnxweld._tables.numbers import is_missing, is_number, marks_of, parse
from onnxweld._tables.records import Record, read_records, refusal
from onnxweld._tables.table import Table, holds_numbers, shown
from onnxweld._text import counted

_RECORDS_SAMPLED = 200
_TOTAL = re.compile(r"(grand |sub-? ?)?(totals?|totaal|totale|sum|summe|gesamt(summe)?|suma|somme) ?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(mean|average|avg|median|min|max|count) ?:?", re.IGNORECASE)
# A spreadsheet rounds what it shows of a sum.
_SUM_TOLERANCE = 1e-6
# In fewer rows, the last may be the sum of the others by chance.
_FEWEST_ROWS_SUMMED = 3


def name_key(name: str) -> str:
    """Give the form in which names are compared: whatever their case, spaces and punctuation."""
    return as_identifier(" ".join(unicodedata.normalize("NFC", name).casefold().split()))


def read_table(path: Path, names: Collection[str] = (), width: int | None = None) -> Table:
    """Read a file. The `names` and the `width` that the caller expects, if any, settle what the file alone does not."""
    keys = set(map(name_key, names))
    records, separator = read_records(path, lambda line: width == 1 and name_key(line) in keys)
    if not any(any(cells) for _, cells in records):
        raise InputError(f"cannot read '{path}': it is empty")
    layout = _Layout(path, records)
    header, start = layout.find_header(keys)
    columns = _length(header.cells) if header else layout.filled_width(start, width)
    rows = layout.without_totals(layout.rows(start, header, columns))
    if not rows:
        raise refusal(path, (header or records[-1]).line, "no rows follow")
    return Table(
        path,
        separator,
        header.cells[:columns] if header else None,
        (header or rows[0]).line,
        [[cells[position] for _, cells in rows] for position in range(columns)],
        [line for line, _ in rows],
        layout.notes,
    )


def _length(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return next((length for length in range(len(cells), 0, -1) if cells[length - 1]), 0)


def _filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith(("# ", "//", "```")) or cells[0] == "#"


class _Layout:
    """A file's records, with what most of them are like."""

    def __init__(self, path: Path, records: list[Record]) -> None:
        self._path, self._records = path, records
        self.notes: list[str] = []
        sample = [cells for _, cells in records[:_RECORDS_SAMPLED] if any(cells)] or [records[0].cells]
        # Titles are text, so rows that hold numbers say more. Of two widths that tie, the later wins.
        sample = [cells for cells in sample if any(map(is_number, cells))] or sample
        self._width = Counter(map(len, reversed(sample))).most_common(1)[0][0]
        usual = [cells for cells in sample if len(cells) == self._width]
        self._most_filled = max(map(_filled, usual))
        self._numeric = [i for i in range(self._width) if holds_numbers(cells[i] for cells in usual)]

    def find_header(self, keys: set[str]) -> tuple[Record | None, int]:
        """Give the header, if there is one, and the position of the first record after it and the titles."""
        for position, record in enumerate(self._records[:_RECORDS_SAMPLED]):
            if keys and keys <= set(map(name_key, self._as_header(record).cells)) and self._is_wide(record.cells):
                return self._as_header(record), position + 1
        header = None
        for position in range(self._after_preamble(), len(self._records)):
            record = self._records[position]
            if self._starts_rows(record.cells):
                if header is not None:
                    return self._as_header(header), position
                return (record, position + 1) if self._is_numbering(position) else (None, position)
            if self._is_wide(record.cells) and (header is None or not _is_comment(record.cells)):
                if header is not None and not _is_comment(header.cells):
                    self.notes.append(f"line {header.line} is taken for a title")
                header = record
        return self._header_of_text(keys)

    def filled_width(self, start: int, expected: int | None) -> int:
        """Count the columns of a file without a header. Empty ones at the end count only if they are expected."""
        usual = (cells for _, cells in self._records[start:] if len(cells) == self._width)
        filled = max(map(_length, usual), default=self._width)
        return expected if expected is not None and filled < expected == self._width else filled

    def rows(self, start: int, header: Record | None, width: int) -> list[Record]:
        """Give the records that hold data, each with at least `width` cells."""
        rows: list[Record] = []
        names = header.cells[:width] if header else None
        last = max((line for line, cells in self._records if _filled(cells) > 1 or width == 1), default=0)
        for record in self._records[start:]:
            line, cells = record
            if not any(cells) and len(cells) > 1:
                if rows and line < last:
                    self.notes.append(f"line {line} has only separators, and is skipped")
            elif cells[:width] == names and self._numeric:
                self.notes.append(f"line {line} repeats the header, and is skipped")
            elif _is_comment(cells) and (0 in self._numeric or len(cells) < width):
                continue
            elif rows and line > last and self._is_footnote(cells):
                self.notes.append(f"line {line} is taken for a footnote")
            elif len(cells) < width or any(cells[width:]):
                count = len(cells) if len(cells) < width else _length(cells)
                others = f"the header on line {header.line} has" if header else "the other rows have"
                raise refusal(self._path, line, f"it has {counted(count, 'cell')}, but {others} {width}")
            else:
                rows.append(record)
        return rows

    def without_totals(self, rows: list[Record]) -> list[Record]:
        """Skip the rows that are surely totals, and refuse those that may be."""
        kept: list[Record] = []
        labels = [next(filter(None, cells), "") for _, cells in rows]
        for row, label in zip(rows, labels, strict=True):
            if not (self._numeric and (_TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label))):
                kept.append(row)
            elif (kept and row.cells.index(label) in self._numeric) or (
                _TOTAL.fullmatch(label) and self._sums(kept, row)
            ):
                self.notes.append(f"line {row.line} is a summary, {shown(label)}, and is skipped")
            elif _TOTAL.fullmatch(label) and labels.count(label) == 1:
                raise refusal(self._path, row.line, f"{shown(label)} may be a row of totals; delete or rename it")
            else:
                kept.append(row)
        if len(kept) > _FEWEST_ROWS_SUMMED and len(self._numeric) > 1 and self._sums(kept[:-1], kept[-1], varied=True):
            raise refusal(self._path, kept[-1].line, "it is the sum of the rows above; delete it, or move it up")
        return kept

    def _sums(self, rows: list[Record], total: Record, *, varied: bool = False) -> bool:
        """Tell whether each number of `total` adds up its column. Small counts do so by chance, unless `varied`."""
        positions = [i for i in self._numeric if i < len(total.cells) and is_number(total.cells[i])]
        for i in positions:
            readings = [
                ([parse(cells[i], mark) or 0 for _, cells in rows], parse(total.cells[i], mark) or 0)
                for mark in marks_of(total.cells[i])
            ]
            sums = [terms for terms, stated in readings if math.isclose(sum(terms), stated, rel_tol=_SUM_TOLERANCE)]
            if not sums:
                return False
            varied = varied and len(set(sums[0]) - {0}) < _FEWEST_ROWS_SUMMED
        return bool(positions) and not varied

    def _is_wide(self, cells: Sequence[str]) -> bool:
        """Tell whether a record spans the table. pandas leaves the name of an index empty."""
        return 2 * (_filled(cells) + (not cells[0] and any(cells))) > self._most_filled

    def _holds_values(self, cells: Sequence[str]) -> bool:
        numeric = [cells[i] for i in self._numeric if i < len(cells)]
        is_title = len(cells) < self._width and not is_number(cells[0]) and not any(map(is_number, cells[2:]))
        return bool(numeric) and not is_title and (any(map(is_number, numeric)) or all(map(is_missing, numeric)))

    def _after_preamble(self) -> int:
        """Find a header that fills every column, below shorter lines that start with text, as "Exported,2024" does."""
        for position, (_, cells) in enumerate(self._records):
            if _filled(cells) + (not cells[0]) >= max(self._most_filled, 2):
                return 0 if self._holds_values(cells) or not self._numeric else position
            if is_number(next(filter(None, cells), "")):
                break
        return 0

    def _starts_rows(self, cells: Sequence[str]) -> bool:
        """Tell whether a record is a row of data, which may have gaps, and no title or header."""
        if _is_comment(cells) or not any(cells) or not self._numeric:
            return False
        if self._is_wide(cells):
            return self._holds_values(cells)
        is_text = not is_number(cells[0]) and not is_missing(cells[0])
        return not (is_text and (len(cells) < self._width or 0 in self._numeric))

    def _is_footnote(self, cells: Sequence[str]) -> bool:
        label = next(filter(None, cells), "")
        return bool(label) and " " in label and not is_number(label) and (0 in self._numeric or len(cells) == 1)

    def _as_header(self, record: Record) -> Record:
        """Drop the mark from a header that is written as a comment, as numpy's is."""
        line, (first, *others) = record
        is_mark = first == "#" and len(record.cells) > self._width
        return Record(line, others if is_mark else [first.removeprefix("# ").strip(), *others])

    def _header_of_text(self, keys: set[str]) -> tuple[Record, int]:
        """No row has numbers, so only a known name tells a header from a row."""
        position, record = next((i, record) for i, record in enumerate(self._records) if self._is_wide(record.cells))
        if keys.isdisjoint(map(name_key, record.cells)) and position + 1 < len(self._records):
            wanted = ", ".join(map(shown, sorted(keys))) or "the columns"
            cause = f"{shown(record.cells[0])} may be a name or a value, since no column holds numbers"
            raise refusal(self._path, record.line, f"{cause}; start with a header that names {wanted}")
        return record, position + 1

    def _is_numbering(self, start: int) -> bool:
        """Tell whether a record is the 0, 1, 2 with which pandas heads columns that have no names."""
        line, cells = self._records[start]
        numbers = cells[not cells[0] : _length(cells)]
        if not numbers or numbers != list(map(str, range(len(numbers)))) or start + 1 == len(self._records):
            return False
        below = [cell for _, cells in self._records[start + 1 : start + _RECORDS_SAMPLED] for cell in cells if cell]
        counts_rows = not cells[0] and self._records[start + 1].cells[0].isdecimal()
        if counts_rows or not any(cell.lstrip("-").isdecimal() for cell in below):
            self.notes.append(f"line {line} numbers the columns, and is taken for a header")
            return True
        if len(numbers) == 1:
            return False
        raise refusal(self._path, line, "0, 1, ... may be a row, or the header that pandas writes; name the columns")
