"""The table of the current view."""

from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from probe_tui.tui.listings.base import Listing
from probe_tui.tui.styles import QUIET, plain
from probe_tui.tui.widgets.lines import CursorList


class RowTable(CursorList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
    ]
    header_lines = 1

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self.listing = listing
        self._empty_text = ""

    @property
    def count(self) -> int:
        return self.listing.size

    @property
    def row(self) -> int | None:
        return self.listing.row_at(self.cursor)

    def show(self, listing: Listing, row: int | None, title: str, empty_text: str) -> None:
        """Keep `row` under the cursor, and on the same line of the screen, if the listing has it."""
        line = self.cursor - self.top
        self.listing, self._empty_text = listing, empty_text
        self.border_title = plain(title)
        index = (None if row is None else listing.index_of(row)) or 0
        self.top = max(0, index - line)
        self.place_cursor(index)

    def place_cursor(self, index: int, centre: bool = False) -> None:
        super().place_cursor(index, centre)
        self.border_subtitle = f"{min(self.cursor + 1, self.count):,}/{self.count:,}"

    def action_sideways(self, columns: int) -> None:
        self.listing.scroll_sideways(columns)
        self.refresh()

    def heading(self, y: int, width: int) -> Text:
        return self.listing.heading(width)

    def item(self, index: int, width: int) -> Text:
        return self.listing.line(index, width)

    def when_empty(self) -> Text:
        return plain(self._empty_text, QUIET)
