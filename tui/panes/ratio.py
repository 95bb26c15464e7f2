"""Ratio: test / golden for the four statistics."""

import math

import numpy as np
from rich.text import Text

from probe_tui.core.phrases import number
from probe_tui.core.query.ratios import RATIO_BAND, marked_columns, marks
from probe_tui.tui.panes.base import DocumentPane, Subject, grid
from probe_tui.tui.panes.figures import side_table
from probe_tui.tui.styles import GOOD, QUIET, WARNING, plain

_HALF_GAUGE = 10  # cells on either side of the expected ratio; the band ends half way


class RatioPane(DocumentPane):
    tab = "Ratio"

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        remarks = self.wrap(plain(subject["marks"], f"bold {WARNING}"), width)
        if len(subject.sides) == 1:
            return [plain("A ratio needs two runs.", QUIET), *remarks, *side_table(subject)]
        scale = float(subject.table.scale[subject.row])
        marked = marked_columns(int(marks(subject.table, np.array([subject.row]))[0]))
        titles = [plain(f"{title} {subject[f'{side}_dtype']}", style) for side, title, style in subject.sides]
        band = plain(f"expected {number(scale, 6)} ±{RATIO_BAND:.0%}".center(2 * _HALF_GAUGE + 1), QUIET)
        rows: list[list[Text | str]] = [["", *titles, "test / golden", band]]
        for name in ("max", "min", "mean", "norm"):
            values = [number(subject[f"{side}_{name}"], 5) for side, _, _ in subject.sides]
            ratio, off = subject[f"ratio_{name}"], f"ratio_{name}" in marked
            if not any(values):
                continue
            # The marks pass over a golden 0 whose test value is within rounding, but ∞ is never in the band.
            off = off or (ratio is not None and math.isinf(ratio))
            text = "" if ratio is None else f"{ratio:.6f}" if 0.01 <= abs(ratio) < 1e4 else number(ratio, 4)
            gauge = Text() if ratio is None else _gauge(ratio / scale, off)
            rows.append([plain(name, QUIET), *values, plain(text, f"bold {WARNING}" * off), gauge])
        zeros = [subject[f"{side}_zero"] for side, _, _ in subject.sides]
        if any(zeros):
            rows.append([plain("zeros", QUIET), *map(number, zeros), "", ""])
        if len(rows) == 1:
            return [plain("This row has no statistics to divide.", QUIET), *remarks]
        return grid(rows) + remarks


def _gauge(ratio: float, off: bool) -> Text:
    offset = (ratio - 1) / (2 * RATIO_BAND) * _HALF_GAUGE
    cells = list(f"{'─' * (_HALF_GAUGE // 2)}├{'─' * (_HALF_GAUGE // 2 - 1)}┼{'─' * (_HALF_GAUGE // 2 - 1)}┤")
    cells += "─" * (_HALF_GAUGE // 2)
    place = round(max(-_HALF_GAUGE, min(offset, _HALF_GAUGE))) + _HALF_GAUGE
    cells[place] = "▶" if offset > _HALF_GAUGE else "◀" if offset < -_HALF_GAUGE else "●"
    before, after = "".join(cells[:place]), "".join(cells[place + 1 :])
    style = WARNING if off else GOOD if abs(ratio - 1) <= RATIO_BAND else QUIET  # noise around zero
    return Text.assemble((before, QUIET), (cells[place], style), (after, QUIET))
