"""The settings view: what each run recorded about itself, the differences first."""

from rich.text import Text

from probe_tui.core.report.results import Results
from probe_tui.core.report.sheets import Sheet, make_sheet
from probe_tui.tui.listings.base import Listing
from probe_tui.tui.names import Shortener
from probe_tui.tui.styles import GOOD, QUIET, WARNING, fit, plain


class SettingsListing(Listing):
    when_empty = "These dumps record no settings."

    def __init__(self, results: Results) -> None:
        self._results = results
        self._titles = [side.label or "value" for side in results.table.sides]
        self._longest_name = max((len(setting.name) for setting in results.settings), default=7)
        self._shorten = Shortener([setting.name for setting in results.settings])

    @property
    def size(self) -> int:
        return len(self._results.settings)

    def sheet(self) -> Sheet:
        table = self._results.table
        return make_sheet("settings", table, table.order[:0], self._results.settings)

    def heading(self, width: int, top: int) -> Text:
        return plain(f"  {self._columns(('setting', *self._titles), width).plain}", QUIET)

    def line(self, index: int, width: int) -> Text:
        name, golden, test, changed = self._results.settings[index]
        unset = "(unset)" if changed else ""
        columns = self._columns(
            (name, unset if golden is None else golden, unset if test is None else test), width
        )
        if changed:
            return plain(f"≠ {columns.plain}", f"bold {WARNING}")
        return plain("  " if golden is None or test is None else "= ", GOOD) + columns

    def _columns(self, texts: tuple[str, ...], width: int) -> Text:
        name_width = min(self._longest_name, (width - 2) // 2)
        value_width = (width - 6 - name_width) // len(self._titles)
        name = fit(self._shorten(texts[0], name_width), name_width)
        return Text("  ").join([name, *(fit(text, value_width) for text in texts[1:])])
