"""What the overview's parts share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from textual.binding import Binding, BindingType

from probe_tui.core.report.results import Results
from probe_tui.tui.widgets.lines import Document


class Part(Document):
    """A picture with a cursor, which always stands on a row."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
        Binding("L,shift+right", "sideways(10)"),
        Binding("H,shift+left", "sideways(-10)"),
    ]

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results
        self.x = self.y = 0

    @property
    def row(self) -> int | None:
        raise NotImplementedError

    @property
    def indices(self) -> Mapping[int, int]:
        """Where in that row's tensor, by axis."""
        return {}

    def show(self, results: Results) -> None:
        self.results = results
        self.rewrite()

    def action_sideways(self, cells: int) -> None:
        self.x += cells
        self.rewrite()

    def action_move(self, lines: int) -> None:
        self.y += lines
        self.rewrite()

    def clicked(self, target: tuple[Any, ...], offset: int) -> None:
        self.y, cell_width = target
        self.x = offset // cell_width
        self.rewrite()

    def on_focus(self) -> None:
        self.rewrite()

    def on_blur(self) -> None:
        self.rewrite()


def within(index: int, count: int) -> int:
    return max(0, min(index, count - 1))
