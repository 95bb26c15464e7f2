"""Finds the printed tensors among the lines of a log, and gathers the text of each."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from probe_tui.parsers.containers.run_logs import is_timing
from probe_tui.parsers.layouts.printed.labels import (
    MAX_LABEL_CHARS,
    Label,
    field_name,
    rank_of,
    read_label,
    without_prefix,
)
from probe_tui.parsers.printouts import NUMBER

# `torch.tensor(` is source code, as in a traceback. `x[0]` and `Size([1])` are no tensors either.
_START = re.compile(
    rf"""(?:(?<![\w.])(?:tensor|[Aa]rray)|tf\.Tensor)\((?=\[|\.\.\.|{NUMBER}|\s*$)
    | (?<![^\s=:])\[(?=\[{{0,40}}\ {{0,40}}{NUMBER}[\s,\]])""",
    re.VERBOSE,
)
_CELLS = re.compile(r"(?:[-+0-9.,\s]+|(?<=[0-9.])e|(?<=[0-9.fn])j|nan|inf|True|False)*")
_KEYWORD = re.compile(
    r"\s*(?:dtype|device|grad_fn|requires_grad|size|shape|names|quant\w+|scale|zero_point|axis)="
)
_PARENTHESIS = re.compile(r"[()]")
_PLAIN = re.compile(r"[-+0-9.,e\[\]\s]*")
_FRACTION = re.compile(r"[0-9]\.|nan|inf")
_UNFIT_HEADING = re.compile(r"[0-9]\.[0-9]+(?![\w.]*[a-z_]{3})|\.\.\.|[.!]$|(?:\S+\s+){5}")
_TASK = re.compile(r" {0,5}([0-9]{1,6}):\s")  # `srun --label`
_LINES_LOOKED_AT = 8
_MOST_WORDS = 3  # more before a short list make a sentence, and no name
_LONG_LIST = 9  # more than a machine has devices
_PLAIN_NUMBER = re.compile(r"([\w.]{1,100})\s?[:=]?\s?(?<![\w.])(?:-?[0-9]{1,30}\.[0-9e+-]{1,30}|nan|-?inf)")


@dataclass
class Found:
    """One tensor, from its first character to its last."""

    label: Label
    rank: int | None
    line: int
    is_bare: bool  # only brackets, as NumPy's `str` and a list have
    pieces: list[str] = field(default_factory=list)
    depth: int = 0  # of square brackets
    parentheses: int = 0
    has_body: bool = False  # TensorFlow starts it on the next line
    is_closed: bool = False
    holder: str | None = None  # the name of the tuple, dict or model output that it lies in
    place: int = 0  # in that tuple

    @property
    def text(self) -> str:
        return " ".join(self.pieces)

    def take(self, line: str, start: int) -> int | None:
        """Add its part of a line. Gives where that ends, or None if the line is not its own."""
        at = start
        if not self.pieces and not self.is_bare:
            at, self.parentheses = line.index("(", start) + 1, 1
        is_in_body = self.depth > 0 or not self.has_body
        end, depth = _end_of_cells(line, at, self.depth) if is_in_body else (at, 0)
        if (depth > 0 and end < len(line)) or not (is_in_body or _KEYWORD.match(line)):
            return None
        self.depth, self.has_body = depth, self.has_body or end > at
        if self.is_bare or depth > 0:
            return self._add(line, start, end, is_last=depth <= 0)
        for mark in _PARENTHESIS.finditer(line, end):
            self.parentheses += 1 if mark[0] == "(" else -1
            if not self.parentheses:
                return self._add(line, start, mark.end(), is_last=True)
        return self._add(line, start, len(line))

    def _add(self, line: str, start: int, end: int, is_last: bool = False) -> int:
        self.pieces.append(line[start:end])
        self.is_closed = is_last
        return end


def _end_of_cells(line: str, at: int, depth: int) -> tuple[int, int]:
    """Where the numbers end or their brackets close, and how many of those are open there."""
    while True:
        at = run.end() if (run := _CELLS.match(line, at)) else at
        if not line.startswith(("[", "]"), at):
            return at, depth
        at, depth = at + 1, depth + (1 if line[at] == "[" else -1)
        if depth <= 0:
            return at, 0


class Scanner:
    """Ranks that share a log interleave their lines, so each can have a tensor open."""

    def __init__(self) -> None:
        self.line = 0
        self.plain_number = ""  # the first line that has only a name and a number, as of `loss.item()`
        self._open: dict[int | None, Found] = {}
        self._before: dict[int | None, str] = {}  # the last line, if it held no tensor
        self._last: dict[int | None, Found] = {}  # the tensor on the last line, if it held one

    def scan(self, lines: Iterable[str]) -> Iterator[Found]:
        """Each is given as it begins, and is complete once the next of its rank has begun."""
        lines = iter(lines)
        first = list(islice(lines, _LINES_LOOKED_AT))
        # `print(f"{i}: {x}")` looks alike, but only where a tensor begins.
        has_tasks = all(map(_TASK.match, first)) and not all(map(_START.search, first))
        for self.line, line in enumerate(chain(first, lines), 1):
            task = _TASK.match(line) if has_tasks else None
            if text := line[task.end() if task else 0 :].strip():
                yield from self._read(text, int(task[1]) if task else None)

    def _read(self, line: str, rank: int | None) -> Iterator[Found]:
        is_plain = bool(self._open) and _PLAIN.fullmatch(line) is not None
        if rank is None and not is_plain:
            rank = rank_of(line[:MAX_LABEL_CHARS].partition("tensor(")[0])
        # A prefix that the program wrote itself is on a tensor's first line only.
        owner = rank if rank is not None or not self._open else next(reversed(self._open))
        if current := self._open.get(owner):
            text = line if is_plain else without_prefix(line).strip()
            if (end := current.take(text, 0) if text else 0) is not None:
                if current.is_closed:
                    del self._open[owner]
                    yield from self._tensors(text, end, owner, current)
                return
        yield from self._tensors(line, 0, rank, None)

    def _tensors(self, line: str, after: int, rank: int | None, last: Found | None) -> Iterator[Found]:
        """Those that begin on a line. `last` is the one that ends at `after`."""
        at = after
        while start := _START.search(line, at):
            found = Found(Label(""), rank, self.line, start[0] == "[")
            end = found.take(line, start.start())
            before = line[max(after, start.start() - 2 * MAX_LABEL_CHARS) : start.start()]
            if found.is_bare and end is None:
                at = _end_of_cells(line, start.start(), 0)[0]
                continue
            if found.is_bare and end and not _is_tensor(found, before, line[end : end + 200]):
                at = end
                continue
            self._name(found, before, last)
            rank = found.rank
            self._open.pop(rank, None)
            yield found
            at = after = end or start.end()
            last = found
            if end is not None and not found.is_closed:
                self._open[rank] = found
        if last is None:
            number = None if self.plain_number else _PLAIN_NUMBER.fullmatch(without_prefix(line).strip())
            if number and not is_timing(number[1]):
                self.plain_number = f"{number[1]} on line {self.line:,}"
            self._note_shape(self._last.pop(rank, None), line)
            if not line.endswith("Parameter containing:") or read_label(without_prefix(line)).name:
                self._before.pop(rank, None)  # so that the latest comes last
                self._before[rank] = line[-2 * MAX_LABEL_CHARS :]
        else:
            self._before.pop(rank, None)
            self._last[rank] = last
            if last.is_closed and after < len(line):
                _add_notes(last, read_label(line[after : after + MAX_LABEL_CHARS]))

    def _name(self, found: Found, before: str, last: Found | None) -> None:
        label = read_label(before if last else without_prefix(before))
        found.holder = label.holder
        if last is None:
            found.label = label
            self._add_heading(found)
        elif not label.name:  # the next of a tuple
            _add_notes(last, label)
            found.holder = last.holder if last.place else last.label.name
            found.place = last.place + 1
            found.label = Label(f"{found.holder}.{found.place}".lstrip("."))
        elif last.holder is not None and not last.place and (key := field_name(before)):
            found.holder, found.label = last.holder, Label(f"{last.holder}.{key}".lstrip("."))
        else:
            found.label = label

    def _add_heading(self, found: Found) -> None:
        """The line before may hold the name and the rank, or the shape."""
        rank = next(reversed(self._before), None) if found.rank is None else found.rank
        if not (line := self._before.pop(rank, "")):
            return
        heading = read_label(without_prefix(line))
        if not found.label.name and (line[-1] in ":=" or not _UNFIT_HEADING.search(heading.name)):
            found.label, found.rank = found.label._replace(name=heading.name), rank
        if heading.name == found.label.name:
            _add_notes(found, heading)

    def _note_shape(self, last: Found | None, line: str) -> None:
        """`print("x", x.shape)` may follow the tensor."""
        if last and last.label.name and (label := read_label(without_prefix(line))).name == last.label.name:
            _add_notes(last, label)


def _add_notes(found: Found, notes: Label) -> None:
    label = found.label
    shape = notes.shape if label.shape is None else label.shape
    found.label = label._replace(shape=shape, dtype=label.dtype or notes.dtype)


def _is_tensor(found: Found, before: str, after: str) -> bool:
    """Logs are full of brackets: a process id, a shape, a list among the settings."""
    text = found.pieces[0]
    if before.count("(") + before.count("{") > before.count(")") + before.count("}"):
        return False
    if text.startswith("[[") or (not found.is_closed and "," not in text):
        return True
    if re.search(r"(?:shape|size|strides?|dims?)\W{0,3}$", before[-20:], re.IGNORECASE):
        return False
    name = read_label(without_prefix(before)).name
    if is_timing(name):
        return False
    cells = len(text[:1000].replace(",", " ").strip("[] ").split())
    if cells > 2 and (_FRACTION.search(text) or "," not in text):
        return True
    if _START.search(after) or read_label(after).name:
        return False
    is_label = cells >= _LONG_LIST or before.rstrip().endswith((":", "="))  # unlike `server process [12]`
    return 0 < len(name.split()) <= (_MOST_WORDS if is_label else 1) and "Warning" not in name
