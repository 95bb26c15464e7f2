"""The overview: the whole comparison on one screen."""

from textual.app import ComposeResult
from textual.containers import Container

from probe_tui.core.report.results import Results
from probe_tui.tui.overview.profile import ErrorProfile
from probe_tui.tui.overview.suspects import SuspectList
from probe_tui.tui.overview.verdicts import VerdictGrid


class Overview(Container):
    def __init__(self, results: Results) -> None:
        super().__init__()
        self.suspects = SuspectList(results)
        self._parts = (VerdictGrid(results), self.suspects, ErrorProfile(results))

    def compose(self) -> ComposeResult:
        yield from self._parts

    def show(self, results: Results) -> None:
        for part in self._parts:
            part.show(results)

    @property
    def row(self) -> int | None:
        """Where Enter leads."""
        return next((part.row for part in self._parts if part.has_focus), None)

    def enter(self) -> None:
        self.screen.set_focus(self.suspects if self.suspects.row is not None else self._parts[0])
