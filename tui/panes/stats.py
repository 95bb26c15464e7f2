"""Stats: both sides' statistics, and the figures of their difference."""

from rich.text import Text

from probe_tui.tui.panes.base import DocumentPane, Subject, side_by_side
from probe_tui.tui.panes.figures import difference_table, side_table, verdict_line


class StatsPane(DocumentPane):
    tab = "Stats"

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        blocks = [side_table(subject), difference_table(subject)]
        return [*self.wrap(verdict_line(subject), width), *side_by_side(blocks, width)]
