"""Tables as plain text, for the terminal and the log alike."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_NAME_WIDTH = 60


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Align a column of names, which may wrap, and columns of numbers, which are never cut."""
    table = Table(box=None, pad_edge=False)
    table.add_column(Text(header[0]), overflow="fold", max_width=_NAME_WIDTH)
    for title in header[1:]:
        table.add_column(Text(title), justify="right")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().rstrip("\n")
