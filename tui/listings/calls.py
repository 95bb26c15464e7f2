"""The tensors view as an outline: a line a call, nested by module, with its error in and out."""

import math
import re
from bisect import bisect_right

from rich.text import Text

from probe_tui.core.judge.allowance import LIMIT
from probe_tui.core.phrases import counted, short_number, times
from probe_tui.core.query.cells import cell
from probe_tui.core.query.outline.lines import Line, describe
from probe_tui.core.query.outline.tree import Folding, Folds, Outline
from probe_tui.core.query.selection import Scope
from probe_tui.core.query.sizes import LogScale
from probe_tui.core.report.results import Results
from probe_tui.core.report.sheets import Sheet, make_sheet
from probe_tui.core.table.columns import Verdict, label
from probe_tui.tui.badges import badge, verdict_style
from probe_tui.tui.charts import bar
from probe_tui.tui.listings.base import Listing, Marks
from probe_tui.tui.listings.rows import EXCUSABLE, compact_shape
from probe_tui.tui.names import Shortener
from probe_tui.tui.styles import BAD, QUIET, clickable, fit, plain

_LINES_KEPT = 1000
_FIGURE = 7
_ROOMY = 96  # from this width on, the bars are longer and there are notes
_WIDEST_NAME = 58
_PLACE = re.compile(r"\b(?:(s)tep|(r)ank) ([0-9]+),?")
_STARTS = " ◀ starts here"


class CallListing(Listing):
    def __init__(
        self, results: Results, scope: Scope, folding: Folding, shorten: Shortener, marks: Marks
    ) -> None:
        self._table = table = results.table
        self._folding, self._shorten, self._marks = folding, shorten, marks
        chosen = scope.mask(table)
        self.rows = table.in_order(chosen)
        self._outline, self._scale = Outline(table, chosen, folding), LogScale.of(table)
        self._known: tuple[Folds | None, dict[int, Line], dict[tuple[int, int], Text]] = None, {}, {}

    @property
    def size(self) -> int:
        return len(self._outline.lines)

    def sheet(self) -> Sheet:
        return make_sheet("tensors", self._table, self.rows)

    def row_at(self, index: int) -> int | None:
        return self._line(index).row if index < self.size else None

    def index_of(self, row: int) -> int | None:
        return self._outline.reveal(row)

    def index_after(self, before: Listing, index: int) -> int | None:
        if isinstance(before, CallListing) and before._folding is self._folding and index < before.size:
            key = before._outline.key(index)
            if (found := self._outline.find(key)) is not None:
                return found
        return super().index_after(before, index)

    def warm_up(self, row: int | None, lines: range, width: int) -> None:
        if row is not None:
            self._outline.branches(row - int(self._table.place[row]))
        with self._outline.pinned():
            for index in range(self.size)[lines.start : lines.stop]:
                self.line(index, width)

    def counter(self, index: int) -> str:
        if (row := self.row_at(index)) is None:
            return "0/0"
        position = self._table.position
        return f"{bisect_right(self.rows, position[row], key=position.__getitem__):,}/{len(self.rows):,}"

    def move_sideways(self, index: int, direction: int) -> int:
        """Right unfolds, and then goes inside. Left folds, and then goes out."""
        if index >= self.size:
            return index
        outline, key = self._outline, self._outline.key(index)
        if outline.can_open(key) and outline.folds.is_open(key) == (direction < 0):
            outline.toggle(key)
            return outline.find(key) or 0
        if direction > 0:
            return index + outline.can_open(key)
        return index if (above := outline.parent_line(index)) is None else above

    def toggle(self, index: int) -> None:
        if index < self.size and self._outline.can_open(key := self._outline.key(index)):
            self._outline.toggle(key)

    def is_folded_summary(self, index: int) -> bool:
        """Whether the line only stands for others, which are not in view."""
        return index < self.size and (line := self._line(index)).is_summary and not line.is_open

    def row_to_search_from(self, index: int, backwards: bool) -> int | None:
        """A line that only stands for others is passed by no search: the rows in it are still to come."""
        if index >= self.size or backwards or not self._line(index).is_summary:
            return self.row_at(index)
        before = self._table.position[self._outline.first_row(index)] - 1
        return int(self._table.order[before]) if before >= 0 else None

    def heading(self, width: int, top: int) -> Text:
        names, bars, notes = self._widths(width)
        figure = "error" if len(self._table.sides) > 1 else "|max|"
        ends = [f"1e{end}" if end else "1" for end in (self._scale.low, self._scale.high)]
        ends[0] *= len(ends[0] + ends[1]) < bars
        return Text.assemble(
            "   ",
            clickable(fit(self._enclosing(top, names), names), "sort", "name"),
            clickable(
                plain(f"{figure} in → out".rjust(_FIGURE + 7).ljust(2 * _FIGURE + 5), QUIET),
                "sort",
                "error" if len(self._table.sides) > 1 else "golden_max",
            ),
            plain(ends[0].ljust(bars - len(ends[1])) + ends[1], QUIET),
            plain("  note" * bool(notes), QUIET),
        )

    def line(self, index: int, width: int) -> Text:
        line, texts = self._line(index), self._known[2]
        if (index, width) not in texts:
            texts[index, width] = self._draw(line, width)
        return texts[index, width]

    def _line(self, index: int) -> Line:
        """Remembered until something is folded."""
        if self._known[0] is not self._outline.folds or len(self._known[1]) > _LINES_KEPT:
            self._known = self._outline.folds, {}, {}
        if index not in (lines := self._known[1]):
            lines[index] = describe(self._outline, index)
        return lines[index]

    def _draw(self, line: Line, width: int) -> Text:
        names, bars, notes = self._widths(width)
        failing = line.failing > 0
        style = verdict_style(line.verdict, failing)
        flag = "!" if failing and line.verdict in EXCUSABLE else " "
        bookmark = Text(" ") if line.is_summary else self._marks.bookmark(line.row)
        halves = self._scale.steps(line.after, 2 * bars)
        own_style = style if line.is_bound or self._table.failing[line.row] == failing else ""
        return Text.assemble(
            badge(line.verdict, failing),
            plain(flag, f"bold {BAD}"),
            bookmark,
            self._name(line, names, 1 + (width >= _ROOMY)),
            " ",
            self._figures(line, own_style * failing),
            " ",
            fit(plain(bar(halves), own_style), bars),
            *(("  ", self._note(line)) if notes else ()),
        )

    def _enclosing(self, index: int | None, width: int) -> Text:
        """What a line lies in, which has scrolled out of view."""
        labels: list[str] = []
        while index and index < self.size and (index := self._outline.parent_line(index)) is not None:
            labels[:0] = [] if self._outline.key(index).is_stretch else self._line(index).labels
        # A step's or a layer's number tells most.
        for spare in sorted(labels[:-1], key=lambda it: any(map(str.isdigit, it))):
            if len(" › ".join(labels)) > width:
                labels.remove(spare)
        return plain(" › ".join(labels) or "name", "" if labels else QUIET)

    def _widths(self, width: int) -> tuple[int, int, int]:
        """Of the name with what follows it, of the bar, and of the note."""
        bars = 12 if width >= _ROOMY else 7
        room = width - 3 - (2 * _FIGURE + 5) - bars
        names = min(_WIDEST_NAME, room * 3 // 5 + 4) if width >= _ROOMY else room
        return names, bars, room - names

    def _starts_here(self, line: Line) -> bool:
        return not line.is_summary and line.row in self._marks.starts

    def _name(self, line: Line, width: int, indent: int) -> Text:
        """The label on the left, and on the right the shape or what is folded away."""
        arrow = " " if line.is_open is None else "▾" if line.is_open else "▸"
        lead = Text(" " * min(indent * line.depth, width // 3))
        lead += clickable(plain(f"{arrow} ", QUIET), "fold") if line.is_open is not None else Text("  ")
        room, content = width - len(lead), self._content(line)
        mark = _STARTS * self._starts_here(line)
        wanted = len(" … ".join(line.labels))
        if wanted + len(mark) + 1 + len(content) > room:
            content = re.sub(f" {line.noun}s?(?= )", "", content) * line.is_summary
        room -= len(content) + bool(content)
        mark = mark if wanted + len(mark) <= room else mark[:2]
        room -= len(mark)
        labels = [_PLACE.sub(r"\1\2\3", it) for it in line.labels] if wanted > room else line.labels
        if len(labels) > 1 and len(" … ".join(labels)) > room:
            text = f"{self._shorten(labels[0], max(4, room - 2))} …"
        else:
            text = self._shorten(" … ".join(labels), max(room, 4))
        name = plain(text, QUIET if len(line.labels) > 1 else "bold" * bool(mark)) + plain(
            mark, f"bold {BAD}"
        )
        return lead + fit(name, width - len(lead) - len(content)) + plain(content, QUIET)

    def _content(self, line: Line) -> str:
        table, row = self._table, line.row
        if line.is_summary:
            things = counted(line.count, line.noun)
            if line.verdict == Verdict.PENDING:
                return f"{things}, reading"
            if line.failing:
                return f"{line.failing:,} fail{'s' * (line.failing == 1)}"
            if line.unjudged:
                return f"{things}, {line.unjudged:,} unchecked"
            if line.verdict not in (Verdict.IDENTICAL, Verdict.CLOSE):
                return things
            return f"{things} agree{'s' * (line.count == 1)}"
        sides = [side for side in table.sides if side.present[row]]
        if table.scalar[row]:
            return "= " + " → ".join(dict.fromkeys(side.text[row] for side in sides))
        return " → ".join(
            map(compact_shape, dict.fromkeys(filter(None, (side.shape[row] for side in sides))))
        )

    def _figures(self, line: Line, style: str) -> Text:
        width = 2 * _FIGURE + 3
        if not math.isfinite(line.after):
            verdict = line.verdict if line.is_bound else Verdict(self._table.verdict[line.row])
            words = label(verdict).replace("_", " in ") * (verdict > Verdict.CLOSE)
            return fit(plain(words.center(width), style or QUIET), width)
        before = "≤ " if line.is_bound and line.after else ""
        if not math.isnan(line.before):
            before = f"{short_number(line.before)} → "
        after = plain(short_number(line.after), style if line.after or style else QUIET)
        return fit(plain(before.rjust(_FIGURE + 3), QUIET) + after, width)

    def _note(self, line: Line) -> Text:
        table, row = self._table, line.row
        if line.is_summary:
            return Text()
        notes = [] if table.scalar[row] else [str(cell(table, "note", row))]
        # A gradient also takes error from the forward pass, which its line does not show.
        if line.failing and not table.gradient[row] and 0 < LIMIT * line.before < line.after < math.inf:
            notes.insert(0, f"grows {times(line.after / line.before)}×")
        return plain("; ".join(filter(None, notes)), f"bold {BAD}" * self._starts_here(line))
