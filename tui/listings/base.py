"""The seam between the table widget and a view."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from rich.text import Text

from probe_tui.core.query.trend import Series
from probe_tui.core.report.results import Results
from probe_tui.core.report.sheets import Sheet
from probe_tui.tui.styles import KEY, plain


class Listing(ABC):
    """The lines of one view, for one selection."""

    when_empty = "No rows."

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def heading(self, width: int, top: int) -> Text:
        """`top` is the first line in view."""

    @abstractmethod
    def line(self, index: int, width: int) -> Text: ...

    @abstractmethod
    def sheet(self) -> Sheet:
        """Exactly these lines, for export."""

    def row_at(self, index: int) -> int | None:
        """The table row that the detail panes show for a line."""
        return None

    def index_of(self, row: int) -> int | None:
        """It unfolds whatever hides the row."""
        return None

    def series_at(self, index: int) -> Series | None:
        """What the Trend pane plots, if that is not the row's own series."""
        return None

    def index_after(self, before: "Listing", index: int) -> int | None:
        """Where a line of the listing that this one replaces has gone."""
        row = before.row_at(index)
        return None if row is None else self.index_of(row)

    def warm_up(self, row: int | None, lines: range, width: int) -> None:  # noqa: B027 - most need not
        """Work out ahead, away from the keys, what showing this row or these lines will need."""

    def counter(self, index: int) -> str:
        return f"{min(index + 1, self.size):,}/{self.size:,}"

    def move_sideways(self, index: int, direction: int) -> int:
        """Show further columns, or fold. Returns the line for the cursor."""
        return index

    def toggle(self, index: int) -> None:  # noqa: B027 - most views have nothing to fold
        pass


@dataclass(frozen=True)
class Marks:
    """What the lines of any view point out."""

    starts: frozenset[int]  # rows at which a fault starts
    bookmarks: frozenset[int]

    @classmethod
    def of(cls, results: Results, bookmarks: frozenset[int]) -> "Marks":
        table, sources = results.table, [suspect for suspect in results.suspects if suspect.is_source]
        starts = {s.row for s in sources} | {
            s.focus for s in sources if table.call[s.focus] == table.call[s.row]
        }
        return cls(frozenset(starts), bookmarks)

    def bookmark(self, row: int) -> Text:
        return plain("◆" if row in self.bookmarks else " ", KEY)
