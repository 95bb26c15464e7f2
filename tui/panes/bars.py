"""The Diff pane's bars: a strip for each axis, read in a thread of their own, with a cursor."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from rich.text import Text
from textual.message_pump import MessagePump

from probe_tui.core.detail.overlay import OpenPair, rounding_of
from probe_tui.core.detail.plane import Plane
from probe_tui.core.detail.strips import Strip, make_strips
from probe_tui.core.detail.sweep import Cancelled
from probe_tui.core.phrases import number
from probe_tui.core.table.columns import Verdict
from probe_tui.parsers.model.lazy import Array, Shape
from probe_tui.parsers.model.slots import Role
from probe_tui.tui.background import Latest
from probe_tui.tui.charts import EIGHTHS
from probe_tui.tui.panes.base import Subject
from probe_tui.tui.styles import ALARM, BAD, CURSOR, GOLDEN, GOOD, QUIET, TEST, WARNING, clickable, fit, plain

_LEAST_BARS, _WIDEST_BAR = 16, 4


class Bars:
    def __init__(self, owner: MessagePump, arrived: Callable[[], None]) -> None:
        self.reader = Latest(owner)
        self._arrived = arrived
        self.reset()

    def reset(self) -> None:
        self.reader.cancel()
        self._work: Callable[[Cancelled], list[Strip]] | None = None
        self._strips: list[Strip] = []
        self._problem = ""
        self.lines = 0  # that the strips take, or are expected to
        self.has_cursor = False
        self._line = self._entry = 0
        self._room = _LEAST_BARS  # cells for the bars, as last drawn

    def open(self, subject: Subject, pair: OpenPair) -> None:
        from probe_tui.core.explain.logits import names_logits

        table, row = subject.table, subject.row
        if subject.verdict == Verdict.IDENTICAL or (pair.is_lone and not pair.has_numbers):
            self.has_cursor = False
            return
        is_logits = names_logits(table.name[row]) and not table.gradient[row]
        is_logits &= table.role[row] in (Role.NONE, Role.OUTPUT)
        quiet = rounding_of(table, row) if table.failing[row] and not pair.signs else np.nan
        self._work = partial(make_strips, pair, table.telling_name(row), quiet, is_logits)
        self.lines = sum(length > 1 for length in pair.shape)

    def request(self) -> None:
        if self._work is not None and not self.reader.busy:
            self.reader.submit(self._work, self._keep, self._failed)

    def _keep(self, strips: list[Strip]) -> None:
        self._strips, self._work, self.lines = strips, None, len(strips)
        if strips:
            self._line = max(range(len(strips)), key=lambda line: strips[line].contrast)
            self._entry = strips[self._line].worst
        self.has_cursor &= bool(strips)
        self._arrived()

    def _failed(self, problem: str) -> None:
        self._problem, self._work, self.has_cursor = problem, None, False
        self._arrived()

    def move(self, lines: int, bars: int) -> None:
        if not self._strips:
            return
        if (line := max(0, min(self._line + lines, len(self._strips) - 1))) != self._line:
            self._line, self._entry = line, self._strips[line].worst
        if bars:
            starts = self._strips[line].starts(self._room)
            self._go_to_bar(int(np.searchsorted(starts, self._entry, "right")) - 1 + bars)

    def point_at(self, line: int, cell: int) -> None:
        self._line = line
        self._go_to_bar(cell // self._bar_width(self._strips[line]))

    def indices(self, shape: Shape) -> Mapping[int, int] | None:
        """Of the bar under the cursor, by axis."""
        return self._strips[self._line].indices(self._entry, shape) if self._strips else None

    def place_in_slice(self, cursor: tuple[int, ...]) -> tuple[int, ...]:
        """Where to look within a slice. In logits, that is at golden's top token."""
        strip = self._strips[self._line]
        if strip.sides is not None and strip.sides[0].dtype.kind == "i":
            return (*cursor[:-1], int(strip.sides[0][self._entry]))
        return cursor

    def draw(self, subject: Subject, lines: int, width: int) -> list[Text]:
        """Where not all fit, those that tell most."""
        strips = self._strips
        if not strips:
            why = plain(self._problem, BAD) if self._problem else plain("reading the whole tensor…", QUIET)
            return [why, *[Text()] * lines][:lines]
        ranked = sorted(range(len(strips)), key=lambda at: (at != self._line, -strips[at].contrast))
        titles, words = (max(len(getattr(strip, name)) for strip in strips) for name in ("title", "words"))
        self._room = max(_LEAST_BARS, min(width - titles - 3 - words, width * 3 // 5))
        drawn = max(len(strip.starts(self._room)) * self._bar_width(strip) for strip in strips)
        failing = bool(subject["failing"])
        return [
            Text.assemble(
                fit(plain(strips[at].title, QUIET), titles + 1),
                fit(clickable(self._bars(at, failing, len(subject.sides) == 1), "bar", at), drawn + 2),
                plain(strips[at].words, "bold" if strips[at].is_off.any() else QUIET),
            )
            for at in sorted(ranked[:lines])
        ]

    def status(self, pair: OpenPair) -> Text:
        """What the bar under the cursor stands for. Empty while the cursor is on the values."""
        if not (self.has_cursor and self._strips):
            return Text()
        strip, entry = self._strips[self._line], self._entry
        indices = strip.indices(entry, pair.shape)
        line = plain(
            f"[{', '.join(str(indices.get(axis, ':')) for axis in range(len(pair.shape)))}] ", "bold"
        )
        if strip.sides is not None:
            return line + _both(strip, entry)
        if strip.nonfinite[entry] or np.isnan(value := float(strip.values[entry])):
            return line + ("holds a NaN or Inf" if strip.nonfinite[entry] else "unknown")
        figure = "root mean square" if pair.is_lone else "error" if pair.has_numbers else "share unequal"
        return line + plain(f"{figure} ", QUIET) + number(value)

    def row_sums(self, plane: Plane) -> list[Text]:
        """Those of the row that the value under the cursor lies in, if a log gives them."""
        for strip in self._strips:
            if strip.sides is not None and strip.sides[0].dtype.kind == "f":
                entry = int(np.ravel_multi_index(plane.cursor[:-1] or (0,), plane.shape[:-1] or (1,)))
                return [] if np.isnan(strip.values[entry]) else [_both(strip, entry)]
        return []

    def _bar_width(self, strip: Strip) -> int:
        longest = max(len(other.starts(self._room)) for other in self._strips)
        return max(1, min(_WIDEST_BAR, max(longest, _LEAST_BARS) // len(strip.starts(self._room))))

    def _go_to_bar(self, bar: int) -> None:
        """A bar that pools several entries stands for the worst."""
        strip = self._strips[self._line]
        starts = np.append(strip.starts(self._room), len(strip.values))
        first, stop = starts[max(0, min(bar, len(starts) - 2)) :][:2]
        self._entry = int(first + _heights(strip)[first:stop].argmax())

    def _bars(self, line: int, failing: bool, is_lone: bool) -> Text:
        strip, text = self._strips[line], Text()
        starts, width = strip.starts(self._room), self._bar_width(strip)
        heights, is_off = (np.maximum.reduceat(values, starts) for values in (_heights(strip), strip.is_off))
        current = (
            np.searchsorted(starts, self._entry, "right") - 1
            if self.has_cursor and line == self._line
            else -1
        )
        is_spread = not any(other.is_off.any() for other in self._strips)
        usual = "" if is_lone else BAD * is_spread if failing else GOOD
        for at, (height, off) in enumerate(zip(heights.tolist(), is_off.tolist(), strict=True)):
            glyph, style = (
                EIGHTHS[int(np.clip(np.ceil(7 * height), 1, 7))],
                (BAD if failing else WARNING) if off else usual,
            )
            if height <= 0:
                glyph, style = "?" if height < 0 else "·", QUIET
            elif height == np.inf:
                glyph, style = "!", f"bold {ALARM}"
            if at == current:
                glyph, style = "▲", CURSOR
            text.append(glyph * width, style)
        return text


def _heights(strip: Strip) -> Array:
    """As a share of a full bar. Infinite for a NaN or Inf, and negative where nothing is known."""
    return np.where(strip.nonfinite, np.inf, np.nan_to_num(strip.values / (strip.peak or 1.0), nan=-1))


def _both(strip: Strip, entry: int) -> Text:
    assert strip.sides is not None
    golden, test = (number(side[entry].item(), 5) for side in strip.sides)
    return Text.assemble((f"{strip.title.partition(' (')[0]} ", QUIET), (golden, GOLDEN), " → ", (test, TEST))
