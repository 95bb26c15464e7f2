"""Diff: golden, test and difference values for any slice, opened at the worst element."""

import json
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from probe_tui.core.inspect.pair import OpenPair, open_pair
from probe_tui.core.inspect.plane import Plane
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.background import Latest
from probe_tui.tui.panes.base import DocumentPane, Subject, side_by_side
from probe_tui.tui.panes.figures import difference_table, side_table, verdict_line
from probe_tui.tui.panes.value_grid import (
    CELL,
    Viewport,
    describe_cursor,
    draw_grid,
    label_width,
    read_viewport,
)
from probe_tui.tui.styles import BAD, QUIET, fit, plain
from probe_tui.tui.widgets.lines import FAR

LAYERS = (("golden", "test", "diff"), ("diff",), ("rel",), ("golden",), ("test",))
_OTHER_LINES = 3  # the verdict, the column numbers and the cursor's element


class DiffPane(DocumentPane):
    tab = "Diff"
    key_hints = (("d", "show"), (":", "go to"), ("[ ]", "slice"))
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
        self._pair: OpenPair | None = None
        self._plane: Plane | None = None
        self._view: Viewport | None = None
        self._problem = ""
        self._mode = 0

    @property
    def busy(self) -> bool:
        return self._reader.busy

    @property
    def plane(self) -> Plane:
        if self._plane is None:
            raise ProbeError("this row has no values to look into")
        return self._plane

    @property
    def page_lines(self) -> int:
        return max(1, self.size.height - _OTHER_LINES)

    def show(self, subject: Subject | None) -> None:
        unchanged = subject is not None and subject.same_as(self.subject)
        self.subject = subject
        if not unchanged:
            self._pair = self._plane = self._view = None
            self._problem, self.top = "", 0
            self._reader.cancel()
            if subject is not None:
                table, row, tolerance = subject.table, subject.row, subject.scan.options.tolerance
                self._reader.submit(lambda _: open_pair(table, row, tolerance), self._opened, self._failed)
        if not self.busy:  # otherwise the last picture stays for a moment, which flickers less
            self.rewrite()
        else:
            self.set_timer(0.1, self._admit_delay)

    def go_to(self, plane: Plane) -> None:
        pair, before = self._pair, self._view
        assert pair is not None
        self._plane = plane
        across = (self.size.width - 2 - label_width(pair, plane)) // len(self._layers()) - 1
        rows = _scroll(before.rows if before else None, plane.row, self.page_lines, plane.height)
        columns = _scroll(
            before.columns if before else None, plane.column, max(1, across // CELL), plane.width
        )
        self._reader.submit(lambda _: read_viewport(pair, plane, rows, columns), self._read, self._failed)

    @property
    def is_keyed(self) -> bool:
        return self._pair is not None and self._pair.keyed is not None

    def go_to_text(self, text: str) -> None:
        plane = self.plane
        assert self._pair is not None
        self.go_to(plane.parse(self._pair.key_to_index(text)))

    def next_mode(self) -> None:
        self._mode = (self._mode + 1) % len(LAYERS)
        self.go_to(self.plane)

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

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        verdict = verdict_line(subject)
        if self._view is None:
            return [*self.wrap(verdict, width), *self._instead_of_values(subject, width)]
        where = plain(
            f"  {self._view.plane.label} of {'×'.join(map(str, self._view.plane.shape)) or 'a scalar'}", QUIET
        )
        body = draw_grid(self._view, self._layers())[: max(1, height - 2)]
        return [fit(verdict, width - where.cell_len) + where, *body, describe_cursor(self._view)]

    def _instead_of_values(self, subject: Subject, width: int) -> list[Text]:
        if self.busy:
            return [plain("reading…", QUIET)]
        lines = self.wrap(plain(self._problem, BAD), width) if self._problem not in subject["note"] else []
        lines += side_by_side([side_table(subject), difference_table(subject)], width)
        if subject["evidence"] in ("statistics", "checksum"):
            lines.append(plain("The dump holds no values for this tensor.", QUIET))
        return lines

    def _layers(self) -> tuple[str, ...]:
        assert self._pair is not None and self.subject is not None
        if self.subject.table.single:
            return ("value",)
        if self._pair.golden is None or self._pair.test is None:
            return ("test",) if self._pair.golden is None else ("golden",)
        return LAYERS[self._mode]

    def _admit_delay(self) -> None:
        if self.busy:
            self.rewrite()

    def _opened(self, pair: OpenPair) -> None:
        assert self.subject is not None
        self._pair, self._problem = pair, "; ".join(pair.problems)
        if pair.has_values:
            self.go_to(Plane.through(pair.shape, tuple(json.loads(self.subject["worst_index"] or "[]"))))
        else:
            self.rewrite()

    def _read(self, view: Viewport) -> None:
        self._view = view
        self.rewrite()

    def _failed(self, problem: str) -> None:
        self._plane = self._view = None
        self._problem = problem
        self.rewrite()


def _scroll(shown: range | None, cursor: int, room: int, length: int) -> range:
    """Move as little as possible for a step, and centre after a jump."""
    near = shown is not None and shown.start - 1 <= cursor <= shown.stop
    start = min(cursor, max(shown.start, cursor - room + 1)) if shown and near else cursor - room // 2
    start = max(0, min(start, length - room))
    return range(start, min(start + room, length))
