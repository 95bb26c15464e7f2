"""The frame around the detail panes, with their tabs."""

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container

from probe_tui.tui.panes.base import Pane, Subject
from probe_tui.tui.panes.call import CallPane
from probe_tui.tui.panes.diff import DiffPane
from probe_tui.tui.panes.ratio import RatioPane
from probe_tui.tui.panes.stats import StatsPane
from probe_tui.tui.panes.trend import TrendPane
from probe_tui.tui.styles import plain


class Detail(Container):
    def __init__(self) -> None:
        super().__init__()
        self.diff = DiffPane()
        self.trend = TrendPane()
        self.panes: list[Pane] = [self.diff, StatsPane(), RatioPane(), self.trend, CallPane()]
        self.pane: Pane = self.diff
        self._subject: Subject | None = None

    def compose(self) -> ComposeResult:
        yield from self.panes

    def on_mount(self) -> None:
        self.switch(self.pane)

    def on_resize(self) -> None:
        self._name_the_row()

    def switch(self, pane: Pane) -> None:
        had_focus, self.pane = self.pane.has_focus, pane
        for other in self.panes:
            other.display = other is pane
        if had_focus:
            self.screen.set_focus(pane)
        self.border_title = Text(" ").join(
            Text.assemble((f" {n} {other.tab} ", "bold reverse" if other is pane else ""))
            for n, other in enumerate(self.panes, 1)
        )
        pane.show(self._subject)

    def show(self, subject: Subject | None) -> None:
        self._subject = subject
        if subject is not None and subject.series is not None and not len(subject.series.rows):
            self.switch(self.trend)  # a summary is no tensor, and the other panes have nothing on it
        self.pane.show(subject)
        self._name_the_row()

    def _name_the_row(self) -> None:
        name = ""
        if self._subject is not None:
            name, other = self._subject["name"], self._subject["test_name"]
            if self._subject.series is not None:
                name = other = self._subject.series.name
            if other not in ("", name) and cell_len(f"{name} → {other}") < self.size.width - 6:
                name = f"{name} → {other}"
        self.border_subtitle = plain(name)
