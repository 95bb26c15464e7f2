"""The table of the current view."""

from typing import Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip

from probe_tui.tui.listings.base import Listing
from probe_tui.tui.styles import QUIET, plain
from probe_tui.tui.widgets.lines import CursorList

_LINES_KEPT = 1000
_MARGIN = 10  # lines


class RowTable(CursorList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
    ]
    header_lines = 1

    class HeaderClicked(Message):
        def __init__(self, column: str) -> None:
            super().__init__()
            self.column = column

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self.listing = listing
        self._empty_text, self._height = "", 0
        self._drawn: dict[tuple[int, int], Strip] = {}

    @property
    def count(self) -> int:
        return self.listing.size

    @property
    def row(self) -> int | None:
        return self.listing.row_at(self.cursor)

    @property
    def in_view(self) -> tuple[range, int]:
        """The lines that the next keys may show, and their width. Any thread may ask."""
        return range(max(0, self.top - _MARGIN), self.top + self._height + _MARGIN), self.line_width - 1

    def on_resize(self) -> None:
        self._height = self.size.height

    def show(self, listing: Listing, index: int | None, title: str, empty_text: str) -> None:
        """The cursor goes to `index`, and stays on its line of the screen."""
        line = self.cursor - self.top
        self.listing, self._empty_text = listing, empty_text
        self._drawn.clear()
        self.border_title = plain(title)
        self.top = max(0, (index or 0) - line)
        self.place_cursor(index or 0)

    def go_to(self, row: int) -> bool:
        """Whether the listing has the row."""
        line, size = self.cursor - self.top, self.count
        if (index := self.listing.index_of(row)) is None:
            return False
        self._drawn.clear()
        if size != self.count:  # it was unfolded, so that the old lines are no guide
            self.top = index - max(line, self.page_lines * 2 // 3)
        self.place_cursor(index, centre=True)
        return True

    def place_cursor(self, index: int, centre: bool = False) -> None:
        super().place_cursor(index, centre)
        self.border_subtitle = self.listing.counter(self.cursor)

    def action_sideways(self, direction: int) -> None:
        self._redraw_at(self.listing.move_sideways(self.cursor, direction))

    def toggle(self) -> None:
        self.listing.toggle(self.cursor)
        self._redraw_at(self.cursor)

    def _redraw_at(self, index: int) -> None:
        self._drawn.clear()
        self.place_cursor(index)
        self.moved()

    def clicked(self, target: tuple[Any, ...], offset: int) -> None:
        if target[0] == "sort":
            self.post_message(self.HeaderClicked(target[1]))
        else:
            self.toggle()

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
        return self.listing.heading(width, self.top)

    def item(self, index: int, width: int) -> Text:
        return self.listing.line(index, width)

    def when_empty(self) -> Text:
        return plain(self._empty_text, QUIET)
