"""The frame around the detail panes, with their tabs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.message import Message

from probe_tui.core.report.results import Results
from probe_tui.tui.background import Latest
from probe_tui.tui.names import Shortener
from probe_tui.tui.panes.base import Pane, Subject
from probe_tui.tui.panes.call import CallPane
from probe_tui.tui.panes.curve import CurvePane
from probe_tui.tui.panes.diff import DiffPane
from probe_tui.tui.panes.ratio import RatioPane
from probe_tui.tui.panes.stats import StatsPane
from probe_tui.tui.panes.trend import TrendPane
from probe_tui.tui.styles import clickable, plain, target_at

if TYPE_CHECKING:
    from probe_tui.core.engine.by_hand import HandPair

_TITLE_START = 3  # cells from the frame's corner


class ShownHandPair(NamedTuple):
    base: "HandPair"  # before any expression
    results: Results


class Detail(Container):
    class Changed(Message):
        """Other keys apply now."""

    def __init__(self, of_curves: bool) -> None:
        super().__init__()
        self.diff = DiffPane(lambda: self.post_message(self.Changed()))
        self.trend: Pane = CurvePane() if of_curves else TrendPane()
        self.panes: list[Pane] = [self.diff, StatsPane(), RatioPane(), self.trend, CallPane()]
        self.pane: Pane = self.trend if of_curves else self.diff
        self.comparer = Latest(self)
        self.hand_pair: ShownHandPair | None = None  # shown in place of the row, until the cursor leaves that
        self._of_row: Subject | None = None

    @property
    def busy(self) -> bool:
        return self.pane.busy or self.comparer.busy

    @property
    def is_in_use(self) -> bool:
        """Whether the user is looking into the row, and would mind it being changed."""
        return self.has_focus_within or self.hand_pair is not None

    @property
    def subject(self) -> Subject | None:
        if self.hand_pair is None or self._of_row is None:
            return self._of_row
        return Subject(self._of_row.scan, self.hand_pair.results, 0)

    def compose(self) -> ComposeResult:
        yield from self.panes

    def on_mount(self) -> None:
        self.switch(self.pane)

    def on_resize(self) -> None:
        self._name_the_row()

    def on_click(self, event: events.Click) -> None:
        x, y = event.screen_offset - self.region.offset
        if y == 0 and (found := target_at(self._tabs(), x - _TITLE_START)):
            self.switch(self.panes[found[0][0]])

    def switch(self, pane: Pane) -> None:
        had_focus, self.pane = self.pane.has_focus, pane
        for other in self.panes:
            other.display = other is pane
        if had_focus:
            self.screen.set_focus(pane)
        self.border_title = self._tabs()
        self._show_pane()

    def show(self, subject: Subject | None) -> None:
        if subject is None or self._of_row is None or subject.row != self._of_row.row:
            self.comparer.cancel()
            self.hand_pair = None
        self._of_row = subject
        if subject is not None and subject.series is not None and not len(subject.series.rows):
            self.switch(self.trend)  # a summary is no tensor, and the other panes have nothing on it
        self._show_pane()

    def _show_pane(self) -> None:
        self.pane.show(self.subject if self.pane.shows_values else self._of_row)
        self._name_the_row()

    def compare(
        self,
        base: "HandPair",
        work: Callable[[], Results],
        done: Callable[[], None],
        failed: Callable[[str], None],
    ) -> None:
        def show(results: Results) -> None:
            self._show_hand_pair(ShownHandPair(base, results))
            done()

        self.comparer.submit(lambda _: work(), show, failed)

    def drop_hand_pair(self) -> None:
        self.comparer.cancel()
        self._show_hand_pair(None)

    def _show_hand_pair(self, pair: ShownHandPair | None) -> None:
        self.hand_pair = pair
        self.show(self._of_row)
        self.post_message(self.Changed())

    def _tabs(self) -> Text:
        return Text(" ").join(
            clickable(plain(f" {at + 1} {pane.tab} ", "bold reverse" * (pane is self.pane)), at)
            for at, pane in enumerate(self.panes)
        )

    def _name_the_row(self) -> None:
        name, room = "", max(8, self.size.width - 4)
        if (subject := self.pane.subject) is not None:
            name, other = subject["name"], subject["test_name"]
            if subject.series is not None:
                name = other = subject.series.name
            if other not in ("", name) and cell_len(f"{name} → {other}") < room:
                name = f"{name} → {other}"
        self.border_subtitle = plain(Shortener([name])(name, room))
