"""What the table shows in each view."""

from collections.abc import Sequence

from probe_tui.core.query.outline.tree import Folding
from probe_tui.core.query.selection import Selection
from probe_tui.core.report.results import Results
from probe_tui.parsers.model.runs import Run
from probe_tui.tui.listings.base import Listing, Marks
from probe_tui.tui.listings.calls import CallListing
from probe_tui.tui.listings.rows import RowListing
from probe_tui.tui.listings.settings import SettingsListing
from probe_tui.tui.listings.trend import TrendListing
from probe_tui.tui.names import Shortener
from probe_tui.tui.trail import Trail


class Lister:
    """The user's choices of how rows are listed. It makes the listing, in any thread."""

    def __init__(self, view: str, trail: Trail, runs: Sequence[Run]) -> None:
        self.view, self._trail = view, trail
        self.is_flat = False
        self.columns: dict[str, dict[str, bool]] = {}  # by view: what the user turned on or off
        self.start(runs)
        self._shortener: tuple[Sequence[str], Shortener] = (), Shortener(())

    def start(self, runs: Sequence[Run]) -> None:
        """With the runs of another scan, which numbers its rows differently."""
        self._folding = runs, Folding()

    def make(self, results: Results, selection: Selection) -> Listing:
        if self.view == "settings":
            return SettingsListing(results)
        if (names := results.table.name.values) is not self._shortener[0]:
            self._shortener = names, Shortener(names)
        shorten = self._shortener[1]
        if self.view == "trend":
            return TrendListing(results, selection, shorten)
        marks = Marks.of(results, frozenset(self._trail.bookmarks(results.table)))
        is_flat = self.is_flat or results.table.setup.has_curves
        if self.view == "tensors" and not (is_flat or selection.is_narrowed or selection.sort):
            runs, folding = self._folding
            folding = folding if runs is results.runs else Folding()  # a thread may still list the old scan
            return CallListing(results, selection.scope, folding, shorten, marks)
        return RowListing(results, selection, self.view, shorten, self.columns.get(self.view, {}), marks)
