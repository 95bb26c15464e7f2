"""What all detail panes share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from probe_tui.core.engine.scan import Scan
from probe_tui.core.query.cells import cell
from probe_tui.core.query.trend import Series
from probe_tui.core.report.results import Results
from probe_tui.core.table.columns import PairedBy, Verdict
from probe_tui.core.table.table import Table
from probe_tui.tui.styles import GOLDEN, TEST, fit
from probe_tui.tui.widgets.lines import Document, Lines


@dataclass(frozen=True)
class Subject:
    """The row under the table's cursor. `subject["rel_l2"]` is one of its cells."""

    scan: Scan
    results: Results
    row: int
    series: Series | None = None  # in the trend view

    @property
    def table(self) -> Table:
        return self.results.table

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.table.verdict[self.row])

    @property
    def sides(self) -> list[tuple[str, str, str]]:
        """Each side's column prefix, title and style."""
        styled = zip(self.table.sides, (GOLDEN, TEST), strict=False)
        return [(side.name, side.label or "value", style) for side, style in styled]

    @property
    def titles(self) -> list[str]:
        return [title for _, title, _ in self.sides]

    def __getitem__(self, column: str) -> Any:
        return cell(self.table, column, self.row)

    def same_as(self, other: "Subject | None") -> bool:
        """Whether arrays that were read for `other` are still right."""
        if other is None or other.scan is not self.scan or other.row != self.row:
            return False
        if PairedBy.HAND in (self.table.paired_by[self.row], other.table.paired_by[other.row]):
            return other.results is self.results
        return other.verdict == self.verdict and other["budget"] == self["budget"]


class Pane(Lines):
    tab = ""
    shows_values = True  # or else where the row stands, which a pair made by hand does not change
    subject: Subject | None = None

    @property
    def key_hints(self) -> tuple[tuple[str, str], ...]:
        return ()

    @property
    def busy(self) -> bool:
        """Whether a read is under way."""
        return False

    def show(self, subject: Subject | None) -> None:
        raise NotImplementedError


class DocumentPane(Document, Pane):
    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def show(self, subject: Subject | None) -> None:
        self.subject = subject
        self.rewrite()

    def compose_lines(self, width: int, height: int) -> list[Text]:
        return [] if self.subject is None else self.write(self.subject, width, height)

    def wrap(self, text: Text, width: int) -> list[Text]:
        return list(text.wrap(self.app.console, max(width, 1))) if text else []


def grid(rows: Sequence[Sequence[Text | str]], left_aligned: Sequence[int] = (0,)) -> list[Text]:
    """Columns as wide as their content."""
    cells = [[Text(item) if isinstance(item, str) else item for item in row] for row in rows]
    widths = [max(item.cell_len for item in column) for column in zip(*cells, strict=True)]
    return [
        Text("  ").join(
            fit(item, widths[i], i not in left_aligned) for i, item in enumerate(row) if widths[i]
        )
        for row in cells
    ]


def widest(lines: Sequence[Text]) -> int:
    return max((line.cell_len for line in lines), default=0)


def side_by_side(blocks: Sequence[Sequence[Text]], width: int, gap: int = 4) -> list[Text]:
    """As many blocks in a row as fit, and the rest below."""
    lines: list[Text] = []
    top = used = 0
    for block in filter(None, blocks):
        if used and used + widest(block) > width:
            top, used = len(lines) + 1, 0
        lines += [Text()] * (top + len(block) - len(lines))
        for y, line in enumerate(block, top):
            lines[y] = fit(lines[y], used) + line
        used += widest(block) + gap
    return lines
