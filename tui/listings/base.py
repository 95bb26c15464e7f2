"""The seam between the table widget and a view."""

from abc import ABC, abstractmethod

from rich.text import Text

from probe_tui.core.query.trend import Series
from probe_tui.core.report.sheets import Sheet


class Listing(ABC):
    """The lines of one view, for one selection."""

    size: int
    when_empty = "No rows."

    @abstractmethod
    def heading(self, width: int) -> Text: ...

    @abstractmethod
    def line(self, index: int, width: int) -> Text: ...

    @abstractmethod
    def sheet(self) -> Sheet:
        """Exactly these lines, for export."""

    def row_at(self, index: int) -> int | None:
        """The table row that the detail panes show for a line."""
        return None

    def index_of(self, row: int) -> int | None:
        return None

    def series_at(self, index: int) -> Series | None:
        """What the Trend pane plots, if that is not the row's own series."""
        return None

    def scroll_sideways(self, columns: int) -> None:  # noqa: B027 - most views fit the width
        pass
