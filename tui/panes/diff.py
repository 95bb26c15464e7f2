"""Diff: the error along each axis, then the values of any slice beside a map of their error."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from probe_tui.core.detail.overlay import OpenPair, open_pair, place_to_open
from probe_tui.core.detail.plane import Plane
from probe_tui.core.detail.worst import first_nonfinite
from probe_tui.core.table.columns import Verdict
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.background import Cancelled, Latest
from probe_tui.tui.panes.bars import Bars
from probe_tui.tui.panes.base import DocumentPane, Subject, side_by_side
from probe_tui.tui.panes.bit_view import draw_bits
from probe_tui.tui.panes.diff_layout import GAP, LEAST_VALUES, Layout, lay_out, modes_of, scroll
from probe_tui.tui.panes.diff_passes import HeatMaps, Index, WorstWalk
from probe_tui.tui.panes.figures import (
    difference_table,
    flow,
    judgement,
    pairing_lines,
    side_table,
    verdict_line,
)
from probe_tui.tui.panes.heat_map import draw_heat
from probe_tui.tui.panes.value_grid import CELL, Viewport, describe_cursor, draw_grid, read_viewport
from probe_tui.tui.styles import BAD, KEY, QUIET, fit, plain
from probe_tui.tui.widgets.lines import FAR

_VALUE_HINTS = (("b", "bars"), ("d", "show"), ("w", "worst"), (":", "go to"), ("[ ]", "slice"))
_BAR_HINTS = (("Enter", "slice there"), ("arrows", "pick a bar"), ("b", "values"))
_ROOMY = 16  # lines, from which the bars stay whatever else is shown


class DiffPane(DocumentPane):
    tab = "Diff"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
        Binding("L,shift+right", "sideways(10)"),
        Binding("H,shift+left", "sideways(-10)"),
        Binding("dollar_sign", f"sideways({FAR})"),
        Binding("circumflex_accent", f"sideways({-FAR})"),
    ]

    def __init__(self, keys_changed: Callable[[], object]) -> None:
        super().__init__()
        self._keys_changed = keys_changed
        self._reader = Latest(self)
        self._maps = HeatMaps(self, self.rewrite)
        self._walk = WorstWalk(self, self._walked)
        self._bars = Bars(self, self._lay_out_again)
        self._pair: OpenPair | None = None
        self._plane: Plane | None = None
        self._view: Viewport | None = None
        self._shown: Layout | None = None  # what `_view` was read for
        self._aim: tuple[int, Mapping[int, int]] | None = None
        self._problem = ""
        self._mode = "all"

    @property
    def busy(self) -> bool:
        return any(
            part.busy for part in (self._reader, self._maps.reader, self._walk.reader, self._bars.reader)
        )

    @property
    def key_hints(self) -> tuple[tuple[str, str], ...]:
        return _BAR_HINTS if self.is_on_bars else _VALUE_HINTS

    @property
    def plane(self) -> Plane:
        if self._plane is None:
            raise ProbeError("this row has no values to look into")
        return self._plane

    @property
    def is_keyed(self) -> bool:
        return self._pair is not None and self._pair.is_keyed

    @property
    def is_on_bars(self) -> bool:
        return self._bars.has_cursor

    @property
    def page_lines(self) -> int:
        return self._shown.rows if self._shown else super().page_lines

    def show(self, subject: Subject | None) -> None:
        unchanged = subject is not None and subject.same_as(self.subject)
        self.subject = subject
        if not unchanged:
            self._pair = self._plane = self._view = self._shown = None
            self._problem, self.top = "", 0
            for part in (self._maps, self._walk, self._bars):
                part.reset()
            self._reader.cancel()
            if subject is not None:
                self._reader.submit(partial(_open, subject), self._opened, self._failed)
        elif self._plane is not None:  # a note may have come, or a map been given up while out of sight
            self.go_to(self._aimed(self._plane))
        if not self._reader.busy:  # otherwise the last picture stays for a moment, which flickers less
            self.rewrite()
        else:
            self.set_timer(0.1, self._admit_delay)

    def aim_at(self, row: int, indices: Mapping[int, int]) -> None:
        """Slice there, once this row is shown."""
        self._aim = (row, indices) if indices else None

    def go_to(self, plane: Plane) -> None:
        pair, before, subject = self._pair, self._view, self.subject
        assert pair is not None and subject is not None
        self._plane = plane
        if not self.size.width:  # it is about to be shown, and is then resized
            return
        width = max(1, self.size.width - 2)
        height = self.size.height - len(self._heading(subject, plane, width)) - 1
        wants_bars = self._mode == "all" or self.is_on_bars or height >= _ROOMY
        bars = self._bars.lines if wants_bars else 0
        layout = lay_out(pair, plane, self._mode, subject, bars, width, height)
        rows = scroll(before.rows if before else None, plane.row, layout.rows, plane.height)
        columns = scroll(before.columns if before else None, plane.column, layout.columns, plane.width)
        self._reader.submit(
            lambda _: read_viewport(pair, plane, rows, columns),
            lambda view: self._read(view, layout),
            self._failed,
        )

    def go_to_text(self, text: str) -> None:
        plane = self.plane
        assert self._pair is not None
        self._bars.has_cursor = False
        self.go_to(plane.parse(self._pair.key_to_index(text)))

    def next_mode(self) -> None:
        plane = self.plane
        assert self._pair is not None
        modes = modes_of(self._pair)
        self._mode = modes[(modes.index(self._mode if self._mode in modes else "all") + 1) % len(modes)]
        self._bars.has_cursor = False
        self.go_to(plane)

    def next_worst(self) -> None:
        plane = self.plane
        assert self._pair is not None and self.subject is not None
        if self.subject.verdict == Verdict.IDENTICAL:
            raise ProbeError("No element differs")
        self._bars.has_cursor = False
        self._walk.step(self._pair, plane.cursor)

    def put_cursor_on_bars(self, on_bars: bool) -> None:
        if on_bars and not self._bars.lines and not (self._pair is None and self._reader.busy):
            raise ProbeError("This row has no error to show along an axis")
        self._bars.has_cursor = on_bars
        self._lay_out_again()
        self._keys_changed()

    def slice_at_bar(self) -> None:
        if self._plane is not None and (indices := self._bars.indices(self._plane.shape)) is not None:
            self._plane = self._plane.at(self._bars.place_in_slice(self._plane.cursor)).sliced(indices)
            self.put_cursor_on_bars(False)

    def clicked(self, target: tuple[Any, ...], offset: int) -> None:
        if (plane := self._plane) is None:
            return
        kind, *place = target
        if kind == "bar":
            self._bars.point_at(place[0], offset)
            self.slice_at_bar()
            return
        if kind == "cell":
            row, column = place[0], place[1] + offset // CELL
        else:
            row, column = place[offset // place[0] + 1]
        self._plane = plane.moved(row - plane.row, column - plane.column)
        self.put_cursor_on_bars(False)

    def action_move(self, lines: int) -> None:
        if self.is_on_bars:
            self._bars.move(lines, 0)
            self.rewrite()
        elif self._plane is None:
            super().action_move(lines)
        else:
            self.go_to(self._plane.moved(lines, 0))

    def action_sideways(self, columns: int) -> None:
        if self.is_on_bars:
            self._bars.move(0, columns)
            self.rewrite()
        elif self._plane is not None:
            self.go_to(self._plane.moved(0, columns))

    def on_resize(self) -> None:
        self._lay_out_again()

    def on_blur(self) -> None:
        if self.is_on_bars and not self.has_focus:
            self.put_cursor_on_bars(False)

    def on_hide(self) -> None:
        if not self.display:
            self.on_unmount()

    def on_unmount(self) -> None:
        for part in (self._maps, self._walk, self._bars):
            part.reader.cancel()

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        view, layout = self._view, self._shown
        if view is None or layout is None:
            heading = [*self.wrap(verdict_line(subject), width), *pairing_lines(subject)]
            return [*heading, *self._instead_of_values(subject, width)]
        lines = [*self._heading(subject, view.plane, width), *self._bars.draw(subject, layout.bars, width)]
        lines += self._body(view, layout, width)
        element, *errors = describe_cursor(view)
        status = self._walk.status(view.plane.cursor)
        phrases = [
            element,
            *([plain(status, KEY)] if status else []),
            *self._bars.row_sums(view.plane),
            *errors,
        ]
        lines.append(self._bars.status(view.pair) or flow(phrases, width)[0])
        if layout.bits:
            lines += draw_bits(view, subject.titles, width) or [plain("No bits to show.", QUIET)]
        return lines

    def _heading(self, subject: Subject, plane: Plane, width: int) -> list[Text]:
        """The verdict and the slice, with the note between them if it fits, and otherwise below."""
        assert self._pair is not None
        array = self._pair.golden or self._pair.test
        hidden = array.printed.open_axes if array and array.printed else ()
        shape = ["…" if axis in hidden else str(n) for axis, n in enumerate((array or plane).shape)]
        where = plain(f"  {plane.label} of {'×'.join(shape) or 'a scalar'}", QUIET)
        how = [fit(line, width) for line in pairing_lines(subject)]
        if self._pair.how:
            where += plain(f"; {self._pair.how}", QUIET)
        room, verdict = width - where.cell_len, verdict_line(subject)
        if verdict.cell_len <= room:
            return [fit(verdict, room) + where, *how]
        is_in_the_bars = self._bars.lines and subject["note"] == subject.table.location[subject.row]
        note = [] if is_in_the_bars else self.wrap(plain(subject["note"], "bold"), width)
        spare = self.size.height - 2 - LEAST_VALUES - min(1, self._bars.lines)
        return [fit(judgement(subject), room) + where, *[*how, *note][: max(0, spare)]]

    def _body(self, view: Viewport, layout: Layout, width: int) -> list[Text]:
        values = draw_grid(view, layout.layers, layout.interleaved) if layout.layers else []
        if not layout.map_width:
            return values
        heat = self._maps.get(view.plane)
        height = layout.height - len(values) * layout.map_below
        if isinstance(heat, str):
            picture = self.wrap(plain(heat, QUIET), layout.map_width)[:height]
        else:
            picture = draw_heat(heat, view.pair, view.plane, layout.map_width, height)
        if layout.map_below:
            return values + picture
        left = width - layout.map_width - GAP
        return [fit(a, left) + " " * GAP + b for a, b in zip_longest(values, picture, fillvalue=Text())]

    def _instead_of_values(self, subject: Subject, width: int) -> list[Text]:
        if self._reader.busy:
            return [plain("reading…", QUIET)]
        lines = self.wrap(plain(self._problem, BAD), width) if self._problem not in subject["note"] else []
        lines += side_by_side([side_table(subject), difference_table(subject)], width)
        if subject["evidence"] in ("statistics", "checksum"):
            lines.append(plain("The dump holds no values for this tensor.", QUIET))
        return lines

    def _lay_out_again(self) -> None:
        if self._plane is not None:
            self.go_to(self._plane)

    def _aimed(self, plane: Plane) -> Plane:
        aim, self._aim = self._aim, None
        return plane.sliced(aim[1]) if aim and self.subject and aim[0] == self.subject.row else plane

    def _admit_delay(self) -> None:
        if self._reader.busy:
            self.rewrite()

    def _opened(self, opened: tuple[OpenPair, Index]) -> None:
        assert self.subject is not None
        pair, place = opened
        self._pair, self._problem = pair, "; ".join(pair.problems)
        if pair.has_values:
            self._bars.open(self.subject, pair)
            self.go_to(self._aimed(Plane.through(pair.shape, place)))
        else:
            self.rewrite()

    def _read(self, view: Viewport, layout: Layout) -> None:
        self._view, self._shown = view, layout
        if self.display:
            self._bars.request()
            if layout.map_width:
                self._maps.request(view.pair, view.plane)
        self.rewrite()

    def _walked(self, index: Index | None) -> None:
        if index is not None and self._plane is not None:
            self.go_to(self._plane.at(index))
        else:
            self.rewrite()

    def _failed(self, problem: str) -> None:
        self._plane = self._view = self._shown = None
        self._problem = problem
        self._bars.reset()
        self.rewrite()


def _open(subject: Subject, cancelled: Cancelled) -> tuple[OpenPair, Index]:
    pair = open_pair(subject.table, subject.row, subject.scan.options.tolerance)
    if pair.has_values and pair.is_lone and subject.verdict == Verdict.NONFINITE:
        return pair, first_nonfinite(pair, cancelled)
    return pair, place_to_open(subject.table, subject.row, pair) if pair.has_values else ()
