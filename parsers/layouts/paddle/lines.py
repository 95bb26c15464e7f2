"""The pass that collects a log's [PRECISION] lines by device."""

import math
import re
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.paddle.grammar import MAX_ENTRY_CHARS, parse_words, split_entry
from probe_tui.parsers.layouts.paddle.sites import Site
from probe_tui.parsers.layouts.paddle.usual_ends import read_ends
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Stats

MARKER = "[PRECISION]"
MAX_DAMAGED_ROWS = 100  # further damaged lines of a log are only counted

_MARKER_BYTES = MARKER.encode()
_USUAL_HEAD = re.compile(rb"\[PRECISION\] (in \[[^][]{0,%d}\], numel=[0-9]{1,19})" % (MAX_ENTRY_CHARS // 2))
_WIDTH = len(Stats._fields)


@dataclass(slots=True)
class Lines:
    """The lines of one device, in columns."""

    sites: Coded[Site]  # none of them is blank
    stats: Array  # a row a line, with the fields of `Stats`
    numbers: Array
    damaged: list[tuple[int, str]] = field(default_factory=list)  # line number and cause

    def take(self, rows: Array) -> "Lines":
        return Lines(self.sites.take(rows), self.stats[rows], self.numbers[rows])


class _SiteCodes(dict[bytes, int]):
    """For what stands before the figures of a line, its index in `sites`; or -1 if that is not usual."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._by_words: dict[str, int] = {}

    def __missing__(self, head: bytes) -> int:
        head = head[head.find(_MARKER_BYTES) :]  # a launcher's prefix may differ in every line
        if head not in self and (usual := _USUAL_HEAD.fullmatch(head)):
            with suppress(DumpError):
                self[head] = self.of_words(usual[1].decode())
        return self.get(head, -1)

    def of_words(self, words: str) -> int:
        if words not in self._by_words:
            self.sites.append(parse_words(words))
            self._by_words[words] = len(self._by_words)
        return self._by_words[words]


class LogReader:
    """Keeps what it has read, should the file break off."""

    def __init__(self) -> None:
        self.damaged: list[tuple[int, str]] = []  # the first few: line number and cause
        self.damaged_count = 0
        self._known = _SiteCodes()
        # The columns. An array grows in place, where joining pieces would hold the log twice.
        self._codes, self._figures, self._numbers = array("i"), array("d"), array("i")

    @property
    def is_empty(self) -> bool:
        return not (self._codes or self.damaged)

    def read(self, passages: Iterable[str]) -> None:
        """Each passage ends with a line. Only the last may lack its newline."""
        number = 1
        for passage in passages:
            text = passage.encode()
            newlines = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
            self._read_lines(text, newlines, number)
            number += len(newlines)
            if last := passage[passage.rfind("\n") + 1 :]:
                self._read_line(last, number)
                if len(last) > 1 and (MARKER.startswith(last) or last.endswith(MARKER)):
                    self._note_damage(number, "the line is cut short")

    def finish(self, by_device: bool) -> dict[int | None, Lines]:
        """The lines by device. A damaged line may not name its own, and goes to the first."""
        lines = Lines(
            Coded(np.frombuffer(self._codes, np.intc), self._known.sites),
            np.frombuffer(self._figures).reshape(-1, _WIDTH),
            np.frombuffer(self._numbers, np.intc),
        )
        if (np.diff(lines.numbers) < 0).any():  # a passage's unusual lines follow its usual ones
            lines = lines.take(np.argsort(lines.numbers, kind="stable"))
        whole: dict[int | None, Lines] = {None: lines}
        devices = _by_device(lines) if by_device else whole
        if self.damaged:
            devices = devices or whole
            next(iter(devices.values())).damaged = self.damaged
        return {} if self.is_empty else devices

    def _read_lines(self, text: bytes, newlines: Array, first: int) -> None:
        """The usual ones in bulk, and all others field by field."""
        starts, ends = np.append(0, newlines + 1)[:-1], read_ends(text, newlines)
        rows = np.flatnonzero(ends.is_usual)
        spans = zip(starts[rows].tolist(), ends.start[rows].tolist(), strict=True)
        heads = [text[start:stop] for start, stop in spans]
        codes = np.fromiter(map(self._known.__getitem__, heads), np.intc, len(heads))
        rows, codes = rows[codes >= 0], codes[codes >= 0]
        figures = np.zeros((len(rows), _WIDTH))
        columns = dict(zip(Stats._fields, figures.T, strict=True))
        columns["norm"][:] = math.nan
        for name in ("min", "max", "mean", "zero"):
            columns[name][:] = getattr(ends, name)[rows]
        self._codes.frombytes(codes.tobytes())
        self._figures.frombytes(figures.tobytes())
        self._numbers.frombytes((rows + first).astype(np.intc).tobytes())
        others = np.delete(np.arange(len(newlines)), rows)
        for row, start, stop in zip(
            *(it.tolist() for it in (others, starts[others], newlines[others])), strict=True
        ):
            self._read_line(text[start : stop + 1].decode(), first + row)

    def _read_line(self, line: str, number: int) -> None:
        # Processes that share a stream, or a rerun after a kill, put several entries on one line.
        entries = line.partition(MARKER)[2]
        for entry in entries.split(MARKER) if entries else ():
            try:
                words, stats = split_entry(entry)
                self._codes.append(self._known.of_words(words))
            except DumpError as error:
                self._note_damage(number, str(error))
            else:
                self._figures.extend(stats)
                self._numbers.append(number)

    def _note_damage(self, number: int, cause: str) -> None:
        self.damaged_count += 1
        if self.damaged_count <= MAX_DAMAGED_ROWS:
            self.damaged.append((number, cause))


def _by_device(lines: Lines) -> dict[int | None, Lines]:
    """In the order in which they first appear."""
    devices = lines.sites.map(lambda site: -1 if site.device is None else site.device, np.int32)
    firsts = np.sort(np.unique(devices, return_index=True)[1]).tolist()
    if len(firsts) == 1:
        return {lines.sites[0].device: lines}
    return {lines.sites[row].device: lines.take(np.flatnonzero(devices == devices[row])) for row in firsts}
