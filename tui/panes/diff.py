"""Diff: the values of any slice, opened at the worst element, beside a map of the error."""

from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from probe_tui.core.detail.overlay import OpenPair, open_pair, place_to_open
from probe_tui.core.detail.plane import Plane
from probe_tui.core.table.columns import Verdict
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.background import Latest
from probe_tui.tui.panes.base import DocumentPane, Subject, side_by_side
from probe_tui.tui.panes.bit_view import BIT_LINES, draw_bits
from probe_tui.tui.panes.diff_layout import GAP, Layout, lay_out, modes_of, scroll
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
from probe_tui.tui.panes.value_grid import Viewport, describe_cursor, draw_grid, read_viewport
from probe_tui.tui.styles import BAD, KEY, QUIET, fit, plain
from probe_tui.tui.widgets.lines import FAR

_LEAST_BODY = 4  # lines that a long note leaves to the values and the cursor's element


class DiffPane(DocumentPane):
    tab = "Diff"
    key_hints = (("d", "show"), ("w", "worst"), (":", "go to"), ("[ ]", "slice"))
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "sideways(1)"),
        Binding("left,h", "sideways(-1)"),
        Binding("L,shift+right", "sideways(10)"),
        Binding("H,shift+left", "sideways(-10)"),
        Binding("dollar_sign", f"sideways({FAR})"),
        Binding("circumflex_accent", f"sideways({-FAR})"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._reader = Latest(self)
        self._maps = HeatMaps(self, self.rewrite)
        self._walk = WorstWalk(self, self._walked)
        self._pair: OpenPair | None = None
        self._plane: Plane | None = None
        self._view: Viewport | None = None
        self._shown: Layout | None = None  # what `_view` was read for
        self._problem = ""
        self._mode = "all"

    @property
    def busy(self) -> bool:
        return self._reader.busy or self._maps.reader.busy or self._walk.reader.busy

    @property
    def plane(self) -> Plane:
        if self._plane is None:
            raise ProbeError("this row has no values to look into")
        return self._plane

    @property
    def is_keyed(self) -> bool:
        return self._pair is not None and self._pair.is_keyed

    @property
    def page_lines(self) -> int:
        return self._shown.rows if self._shown else super().page_lines

    def show(self, subject: Subject | None) -> None:
        unchanged = subject is not None and subject.same_as(self.subject)
        self.subject = subject
        if not unchanged:
            self._pair = self._plane = self._view = self._shown = None
            self._problem, self.top = "", 0
            self._reader.cancel()
            self._maps.reset()
            self._walk.reset()
            if subject is not None:
                table, row, tolerance = subject.table, subject.row, subject.scan.options.tolerance
                self._reader.submit(lambda _: open_pair(table, row, tolerance), self._opened, self._failed)
        elif self._plane is not None:  # a note may have come, or a map been given up while out of sight
            self.go_to(self._plane)
        if not self._reader.busy:  # otherwise the last picture stays for a moment, which flickers less
            self.rewrite()
        else:
            self.set_timer(0.1, self._admit_delay)

    def go_to(self, plane: Plane) -> None:
        pair, before, subject = self._pair, self._view, self.subject
        assert pair is not None and subject is not None
        self._plane = plane
        width = max(1, self.size.width - 2)
        height = self.size.height - len(self._heading(subject, plane, width)) - 1
        layout = lay_out(pair, plane, self._mode, subject.titles, width, height)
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
        self.go_to(plane.parse(self._pair.key_to_index(text)))

    def next_mode(self) -> None:
        plane = self.plane
        assert self._pair is not None
        modes = modes_of(self._pair)
        self._mode = modes[(modes.index(self._mode if self._mode in modes else "all") + 1) % len(modes)]
        self.go_to(plane)

    def next_worst(self) -> None:
        plane = self.plane
        assert self._pair is not None and self.subject is not None
        if self.subject.verdict == Verdict.IDENTICAL:
            raise ProbeError("No element differs")
        self._walk.step(self._pair, plane.cursor)

    def action_move(self, lines: int) -> None:
        if self._plane is None:
            super().action_move(lines)
        else:
            self.go_to(self._plane.moved(lines, 0))

    def action_sideways(self, columns: int) -> None:
        if self._plane is not None:
            self.go_to(self._plane.moved(0, columns))

    def on_resize(self) -> None:
        if self._plane is not None:
            self.go_to(self._plane)

    def on_hide(self) -> None:
        if not self.display:
            self.on_unmount()

    def on_unmount(self) -> None:
        self._maps.reader.cancel()
        self._walk.reader.cancel()

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        view, layout = self._view, self._shown
        if view is None or layout is None:
            return [*self.wrap(verdict_line(subject), width), *self._instead_of_values(subject, width)]
        lines = [*self._heading(subject, view.plane, width), *self._body(view, layout, width)]
        element, *errors = describe_cursor(view)
        status = self._walk.status(view.plane.cursor)
        lines.append(flow([element, *([plain(status, KEY)] if status else []), *errors], width)[0])
        if layout.bits:
            bits = draw_bits(view, subject.titles, width)
            lines += bits[:BIT_LINES] if layout.height else bits or [plain("No bits to show.", QUIET)]
        return lines

    def _heading(self, subject: Subject, plane: Plane, width: int) -> list[Text]:
        """The verdict and the slice, with the note between them if it fits, and otherwise below."""
        where = plain(f"  {plane.label} of {'×'.join(map(str, plane.shape)) or 'a scalar'}", QUIET)
        room, verdict = width - where.cell_len, verdict_line(subject)
        how = [fit(line, width) for line in pairing_lines(subject)]
        if verdict.cell_len <= room:
            return [fit(verdict, room) + where, *how]
        note = self.wrap(plain(subject["note"], "bold"), width)
        return [
            fit(judgement(subject), room) + where,
            *[*how, *note][: max(0, self.size.height - 1 - _LEAST_BODY)],
        ]

    def _body(self, view: Viewport, layout: Layout, width: int) -> list[Text]:
        groups = [(layer,) for layer in layout.layers] if layout.stacked else [layout.layers]
        values = [line for layers in groups if layers for line in draw_grid(view, layers)]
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

    def _admit_delay(self) -> None:
        if self._reader.busy:
            self.rewrite()

    def _opened(self, pair: OpenPair) -> None:
        assert self.subject is not None
        self._pair, self._problem = pair, "; ".join(pair.problems)
        if pair.has_values:
            place = place_to_open(self.subject.table, self.subject.row, pair.shape)
            self.go_to(Plane.through(pair.shape, place))
        else:
            self.rewrite()

    def _read(self, view: Viewport, layout: Layout) -> None:
        self._view, self._shown = view, layout
        if layout.map_width and self.display:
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
        self.rewrite()
