"""What holds the places of the banner, the table and the panes on the first screen."""

from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from probe_tui.tui.styles import GOLDEN, QUIET, TEST, plain
from probe_tui.tui.widgets.lines import Lines

READING = "Reading…"


class StandIn(Lines):
    def __init__(self, place: str, *lines: Text) -> None:
        super().__init__(classes=place)
        self._lines = lines

    def screen_line(self, y: int, width: int) -> Text:
        return Text(" ") + self._lines[y] if y < len(self._lines) else Text()


def run_titles(paths: Sequence[Path], reference: str) -> Text:
    """`reference` stands in golden's place, where no run does."""
    names = _distinct_names(paths)
    names = [reference, ", ".join(names)] if reference else names
    titles = ("golden", "test") if len(names) > 1 else ("run",)
    return Text("  ").join(
        Text.assemble((f"{title} ", QUIET), plain(name, style))
        for title, style, name in zip(titles, (GOLDEN, TEST), names, strict=False)
    )


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [path.resolve().parts for path in paths]
    depth = next((n for n in range(1, 6) if len({p[-n:] for p in parts}) == len(parts)), 1)
    return ["/".join(p[-depth:]).replace("//", "/") for p in parts]
