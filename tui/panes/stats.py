"""Stats: a row's recorded figures at once, then what a pass over its values adds."""

import math

from rich.text import Text

from probe_tui.core.detail.overlay import open_pair
from probe_tui.core.detail.survey import Survey, survey
from probe_tui.tui.background import Latest
from probe_tui.tui.panes.base import DocumentPane, Subject, side_by_side, widest
from probe_tui.tui.panes.figures import (
    difference_phrases,
    difference_table,
    flat_side_table,
    flow,
    judgement,
    side_table,
    verdict_line,
)
from probe_tui.tui.panes.findings import nonfinite_places, passing_tolerance, range_losses, range_table
from probe_tui.tui.panes.histograms import error_histogram, value_histograms
from probe_tui.tui.styles import BAD, QUIET, fit, plain

_ROOMY = (110, 16)  # from this width and height on, the tables stand upright and side by side
_TALLEST_BARS = 6
_LOWEST_CHARTS = 3
_MAIN_FIGURES = 4
_MORE = "  z shows more"
_GAP = 3


class StatsPane(DocumentPane):
    tab = "Stats"

    def __init__(self) -> None:
        super().__init__()
        self._reader = Latest(self)
        self._found: Survey | None = None
        self._problem = ""

    @property
    def busy(self) -> bool:
        return self._reader.busy

    def show(self, subject: Subject | None) -> None:
        if subject is None or not subject.same_as(self.subject):
            self._reader.cancel()
            self._found, self._problem, self.top = None, "", 0
        if subject is not None and not (self._found or self._problem or self.busy):
            table, row, tolerance = subject.table, subject.row, subject.scan.options.tolerance
            self._reader.submit(
                lambda cancelled: survey(open_pair(table, row, tolerance), cancelled),
                self._read,
                self._failed,
            )
        super().show(subject)

    def on_hide(self) -> None:
        if not self.display:
            self._reader.cancel()

    def on_unmount(self) -> None:
        self._reader.cancel()

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        found = self._found
        lines = self.wrap(verdict_line(subject), width)
        remarks = [line for remark in self._remarks(subject) for line in self.wrap(remark, width)]
        ranges = range_table(subject, found) if found else []
        if width >= _ROOMY[0] and height >= _ROOMY[1]:
            lines += [
                *side_by_side([side_table(subject), difference_table(subject), ranges], width),
                *remarks,
            ]
            return [*lines, Text(), *self._charts(subject, width, height - len(lines) - 1)]
        flat = flat_side_table(subject, width)
        lines += flat if widest(flat) <= width else side_table(subject)
        rest = [*flow(difference_phrases(subject), width), *ranges]
        if len(lines + remarks + rest) + _LOWEST_CHARTS > height:
            return self._condensed(subject, [judgement(subject), *flat], width, height)
        return [*lines, *remarks, *self._charts(subject, width, height - len(lines + remarks + rest)), *rest]

    def _condensed(self, subject: Subject, lines: list[Text], width: int, height: int) -> list[Text]:
        """What fits without scrolling. The minor figures give way first, and then the charts."""
        found, remarks = self._found, list(filter(None, self._remarks(subject)))
        lines += [line for remark in flow(remarks, width) for line in self.wrap(remark, width)]
        charts = self._charts(subject, width, _LOWEST_CHARTS)
        charts *= len(lines + charts) < height
        losses = range_losses(subject, found) if found else []
        phrases = difference_phrases(subject)
        figures = flow([*phrases[:_MAIN_FIGURES], *losses, *phrases[_MAIN_FIGURES:]], width)
        room = max(1, height - len(lines + charts))
        if len(figures) > room and lines[0].cell_len + len(_MORE) <= width:
            lines[0] = fit(lines[0], width - len(_MORE)) + plain(_MORE, QUIET)
        return [*lines, *figures[:room], *charts]

    def _remarks(self, subject: Subject) -> list[Text]:
        found = self._found
        remarks = [plain(self._problem, BAD)] if self._problem not in subject["note"] else []
        if found is None:
            return [plain("reading the values…", QUIET)] if self.busy else remarks
        if found.pair.signs:
            remarks.append(plain("The dump holds only the signs of the values.", QUIET))
        elif not found.pair.has_values and subject["evidence"] in ("statistics", "checksum"):
            remarks.append(plain("The dump holds no values for this tensor.", QUIET))
        elif found.pair.is_printed and subject["coverage"] != 1:
            remarks.append(plain("Only the printed cells are counted.", QUIET))
        return [*remarks, *nonfinite_places(subject, found), passing_tolerance(found)]

    def _charts(self, subject: Subject, width: int, height: int) -> list[Text]:
        found = self._found
        if found is None or not found.histograms or math.prod(found.pair.shape) == 1:
            return []
        sides = len(found.histograms)
        lines = max(1, min(_TALLEST_BARS, (height - 1) // sides))
        errors = found.errors if found.errors and found.errors.atol else None
        values = value_histograms(subject, found, width // 2 if errors else width, lines)
        if errors is None:
            return values
        beside = error_histogram(errors, subject["failing"], width - widest(values) - _GAP, lines * sides)
        return side_by_side([values, beside], width, _GAP)

    def _read(self, found: Survey) -> None:
        self._found, self._problem = found, "; ".join(found.pair.problems)
        self.rewrite()

    def _failed(self, problem: str) -> None:
        self._problem = problem
        self.rewrite()
