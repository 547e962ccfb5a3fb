"""From a file's bytes to cells: its encoding, its separator and its quotes."""

from __future__ import annotations

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnxweld._errors import InputError
from onnxweld._tables.numbers import is_number

# A comma comes last, since it is also found within numbers.
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
_RECORDS_SAMPLED = 200
# UTF-32's marks come first, since one of them starts as UTF-16's does.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)


class Record(NamedTuple):
    """The cells of a row, without the spaces around them, and the line on which it starts."""

    line: int
    cells: list[str]


def refusal(path: Path, line: int, cause: str) -> InputError:
    """Make the error for a line that cannot be read."""
    return InputError(f"'{path}', line {line}: {cause}")


def read_records(path: Path, is_lone_name: Callable[[str], bool]) -> tuple[list[Record], str]:
    """Give the rows that are not blank, and the separator. A first line that `is_lone_name` heads a single column."""
    try:
        text = _decode(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror or error}") from None
    if declared := _SEPARATOR_LINE.match(text):
        text, separator = text[declared.end() :], declared[1]
        if separator == '"':
            raise refusal(path, 1, "a quote cannot be the separator")
    elif is_lone_name(re.split("[\r\n]", text.lstrip(), maxsplit=1)[0].strip().strip('"')):
        separator = _NO_SEPARATOR
    else:
        separator = _find_separator(path, text)
    return list(_split(path, text, separator)), separator


def _decode(path: Path, data: bytes) -> str:
    if data.startswith(_WORKBOOK_STARTS):
        raise InputError(f"cannot read '{path}': it is a workbook or an archive; save the sheet as CSV")
    encodings = [encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            fault = data[: error.start].count(b"\n")
            continue
        if "\0" not in text:
            # Files that were joined have a mark each, and DOS ends a file with Ctrl-Z.
            return text.replace("\ufeff", "").removesuffix("\x1a")
        fault = text[: text.index("\0")].count("\n")
    raise refusal(path, fault + 1, "it is not text in UTF-8, UTF-16 or Windows-1252")


def _split(path: Path, text: str, separator: str) -> Iterator[Record]:
    lines: Iterator[str] = io.StringIO(text, newline="")
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    elif f'" {separator}' in text or re.search('" +[\r\n]', text):
        lines = (_without_spaces_after_quotes(line, separator) for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            # A lone empty cell is a missing value only if it is written as "".
            if len(cells) > 1 or (cells and (cells[0].strip() or '""' in text)):
                yield Record(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        is_open = "end of data" in str(error) or "field limit" in str(error)
        cause = (
            "a quote is never closed" if is_open else 'text follows a closing quote; write a quote within a cell as ""'
        )
        raise refusal(path, line, cause) from None


def _without_spaces_after_quotes(line: str, separator: str) -> str:
    """Python's reader skips the spaces before a quoted cell, but not those after it."""
    return re.sub(rf'("(?:[^"]|"")*")(?: +(?={re.escape(separator)}|\r|\n|$))?', r"\1", line)


def _sample(path: Path, text: str, separator: str) -> list[Record]:
    records: list[Record] = []
    with contextlib.suppress(InputError):
        records.extend(itertools.islice(_split(path, text, separator), _RECORDS_SAMPLED))
    return records


def _find_separator(path: Path, text: str) -> str:
    """Take the one that gives the most rows of one width. Failing that, spaces may stand between numbers."""
    scores = {}
    for separator in _SEPARATORS:
        widths = Counter(len(record.cells) for record in _sample(path, text, separator))
        scores[separator] = max((count for width, count in widths.items() if width > 1), default=0)
    best = max(scores, key=scores.__getitem__)
    spaced = sum(len(cells) > 1 and all(map(is_number, cells)) for _, cells in _sample(path, text, " "))
    if spaced > scores[best]:
        return " "
    return best if scores[best] else ","
