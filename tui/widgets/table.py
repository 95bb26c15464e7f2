"""The table of the current view."""

from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.strip import Strip

from probe_tui.tui.listings.base import Listing
from probe_tui.tui.styles import QUIET, plain
from probe_tui.tui.widgets.lines import CursorList

_LINES_KEPT = 1000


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
        self._drawn: dict[tuple[int, int], Strip] = {}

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
        self._drawn.clear()
        self.border_title = plain(title)
        index = (None if row is None else listing.index_of(row)) or 0
        self.top = max(0, index - line)
        self.place_cursor(index)

    def place_cursor(self, index: int, centre: bool = False) -> None:
        super().place_cursor(index, centre)
        self.border_subtitle = f"{min(self.cursor + 1, self.count):,}/{self.count:,}"

    def action_sideways(self, columns: int) -> None:
        self.listing.scroll_sideways(columns)
        self._drawn.clear()
        self.refresh()

    def render_line(self, y: int) -> Strip:
        """A cursor key changes two lines; the others are drawn as they were."""
        index = self.top + y - self.header_lines
        if y < self.header_lines or index == self.cursor:
            return super().render_line(y)
        if len(self._drawn) > _LINES_KEPT:
            self._drawn.clear()
        if (key := (index, self.line_width)) not in self._drawn:
            self._drawn[key] = super().render_line(y)
        return self._drawn[key]

    def heading(self, y: int, width: int) -> Text:
        return self.listing.heading(width)

    def item(self, index: int, width: int) -> Text:
        return self.listing.line(index, width)

    def when_empty(self) -> Text:
        return plain(self._empty_text, QUIET)
