"""Tables and progress for a terminal. A user's names stay text there."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from onnxweld._text import plain

_WIDTH_WHEN_PIPED = 160


@contextlib.contextmanager
def progress(message: str) -> Iterator[Callable[[str], object]]:
    """Show what is being done, if on a terminal, and give a function that changes the message.

    It is drawn only when it changes, since a spinner's thread would disturb a timing.
    """

    def tell(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{plain(text)}", end="", file=sys.stderr, flush=True)

    tell(message)
    try:
        yield tell
    finally:
        tell("")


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
