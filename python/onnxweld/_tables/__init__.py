"""CSV files, as people and spreadsheets save them. What is certain is read, and the rest is refused with its line.

`records` splits a file into cells, `layout` finds the header and the rows among them, `table` gives their columns as
`numbers` or text, and `feeds` matches those to a model's inputs. Only the last knows of models.
`aside` takes the columns that are no input, such as a target.
"""

from onnxweld._tables.aside import Aside
from onnxweld._tables.feeds import read_feeds
from onnxweld._tables.layout import read_table
from onnxweld._tables.table import Table

#: The endings of the files that are read as tables.
SUFFIXES = (".csv", ".tsv", ".txt")

__all__ = ["SUFFIXES", "Aside", "Table", "read_feeds", "read_table"]
