"""The ways in which a number is written in a cell."""

from __future__ import annotations

import re

#: The decimal marks.
POINT, COMMA = ".", ","

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "nil", "?", "\\n"])
_WORDS: dict[str, float] = {"true": 1, "false": 0, "yes": 1, "no": 0} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
# Kinds of minus sign, space and apostrophe, and the full-width forms of East Asian keyboards.
_PLAIN_FORMS = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | {
    ord(letter) + 0xFEE0: ord(letter) for letter in "0123456789+-."
}
_CURRENCY = re.compile(r" ?[$€£¥₹] ?")
# How a spreadsheet is told that a cell is text.
_AS_TEXT = re.compile(r"""="(.*)"|'(.*)""")


def _grammar(mark: str) -> re.Pattern[str]:
    """Digits may be grouped in threes, or in twos before the last three as in India, by one sign throughout."""
    signs = f"[{COMMA if mark == POINT else POINT} ']"
    grouped = rf"[1-9]\d{{0,2}}(?P<sign>{signs})(?:(?:\d{{3}}(?P=sign))*|(?:\d{{2}}(?P=sign))*)\d{{3}}"
    return re.compile(rf"[+-]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_GRAMMARS = {mark: _grammar(mark) for mark in (POINT, COMMA)}


def is_missing(cell: str) -> bool:
    """Tell whether a cell says that it has no value."""
    return cell.lower() in _MISSING


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number with either decimal mark."""
    return bool(marks_of(cell))


def marks_of(cell: str) -> list[str]:
    """List the decimal marks with which a cell is a number."""
    return [mark for mark in _GRAMMARS if parse(cell, mark) is not None]


def parse(cell: str, mark: str) -> float | None:
    """Read a number, which is an int if it is written as one. Give None for anything else."""
    text = cell if _GRAMMARS[mark].fullmatch(cell) else _unadorned(cell)
    found = _GRAMMARS[mark].fullmatch(text)
    if found is None:
        return _WORDS.get(text.lower())
    digits = (text.replace(found["sign"], "") if found["sign"] else text).replace(COMMA, POINT)
    # Twenty digits hold any 64-bit integer.
    return int(digits) if digits.lstrip("+-").isdecimal() and len(digits) <= 20 else float(digits)


def _unadorned(cell: str) -> str:
    """Drop a currency sign, and put the minus of an accountant's (5) or 5- in front."""
    if quoted := _AS_TEXT.fullmatch(cell):
        cell = quoted[1] or quoted[2] or ""
    text = _CURRENCY.sub("", cell.translate(_PLAIN_FORMS), count=1)
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    return f"-{text[:-1]}" if text.endswith("-") else text
