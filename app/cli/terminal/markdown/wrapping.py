"""Breaking styled text into rows. Unlike rich's wrapping, this may break between Chinese characters."""

from rich.cells import chop_cells
from rich.text import Text

from longtalk.app.cli.terminal.columns import row_breaks


def wrap(text: Text, width: int) -> list[Text]:
    """At least one row. The last keeps its trailing spaces, since more text may be joined to it."""
    rows = list(text.divide(row_breaks(text.plain, max(width, 2), chop_cells)))
    for row in rows[:-1]:
        row.rstrip()
    return rows
