"""Tables and figures for a terminal. A user's names stay text there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_WIDTH_WHEN_PIPED = 160


def plain(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def duration(seconds: float) -> str:
    """Show a time in the unit that suits it."""
    unit, size = next((entry for entry in _UNITS if seconds >= entry[1]), _UNITS[-1])
    value = seconds / size
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, right: Sequence[str] = ()) -> None:
    """Print a table. The columns named in `right` hold figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(
            column, justify="right" if column in right else "left", no_wrap=column in right, overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else _WIDTH_WHEN_PIPED
    console.print(table)
