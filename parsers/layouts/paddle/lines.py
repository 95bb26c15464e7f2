"""The grammar of a [PRECISION] line, and the pass that collects a log's lines by device."""

import math
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any

import jiter
import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.paddle.sites import Site, make_site
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_INF, HAS_NAN, HAS_POSITIVE_INF, Stats, nonfinite_bits

MARKER = "[PRECISION]"
MAX_ENTRY_CHARS = 4096  # real ones stay under 400
MAX_DAMAGED_ROWS = 100  # further damaged lines of a log are only counted

# Only a whole %e passes, since the start of a cut number is a number too.
_FINITE = r"-?[0-9]\.[0-9]+[eE][-+][0-9]{2,3}"
_FIGURE = re.compile(rf"({_FINITE}|[-+]?(?i:inf|nan))(?:\(ind\))?(?![\w.])")
_COUNT = re.compile(r"[0-9]{1,19}")
# Nearly every line ends like this, and is read in bulk. All others are read field by field.
_USUAL_SPLIT = ", num_zero="
_USUAL_END = re.compile(rf"[0-9]{{1,15}}, max={_FINITE}, min={_FINITE}, mean={_FINITE}")
_DIGITS_AS_ZERO = str.maketrans("123456789", "0" * 9)
_LINE_END_AS_COMMA = bytes.maketrans(b"\n", b",")
_USUAL_WORDS = re.compile(r" in \[[^][]*\], numel=[0-9]+")
_BULK_LINES = 2048
_WIDTH = len(Stats._fields)
_FIELD = re.compile(r", *(\w+)=([^,]*)")


@dataclass(slots=True)
class Lines:
    """The lines of one device, in columns."""

    sites: list[Site] = field(default_factory=list)
    figures: "array[float]" = field(default_factory=lambda: array("d"))  # each line's Stats, end to end
    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    damaged: list[tuple[int, str]] = field(default_factory=list)  # line number and cause

    def stats(self) -> Array:
        """A row a line, with the fields of `Stats`."""
        return np.frombuffer(self.figures).reshape(-1, _WIDTH)


class LogReader:
    """Keeps what it has read, should the file break off."""

    def __init__(self, by_device: bool) -> None:
        self.devices: dict[int | None, Lines] = {}
        self.damaged: list[int] = []  # the first few line numbers
        self.damaged_count = 0
        self._by_device = by_device
        self._known: dict[str, tuple[Site, Lines]] = {}
        self._usual: dict[str, Site] = {}
        self._strays: list[tuple[int, str]] = []

    def read(self, lines: Iterable[str]) -> None:
        batch: list[str] = []
        first, last = 1, ""
        try:
            for last in lines:
                batch.append(last)
                if len(batch) == _BULK_LINES:
                    self._read_batch(batch, first)
                    batch, first = [], first + _BULK_LINES
        finally:
            self._read_batch(batch, first)
        if len(last) > 1 and (MARKER.startswith(last) or last.endswith(MARKER)):
            self._note_damage(first + len(batch) - 1, "the line is cut short")

    def _read_batch(self, lines: list[str], first: int) -> None:
        entries = [line.partition(MARKER)[2] for line in lines]
        parts = [entry.rpartition(_USUAL_SPLIT) for entry in entries if entry]
        if parts:
            heads, _, ends = zip(*parts, strict=True)
            self._read_many(heads, ends, list(compress(count(first), entries)))

    def _read_many(self, heads: Sequence[str], ends: Sequence[str], numbers: list[int]) -> None:
        """Halves the lines until each part is of one device and of the usual form, or is a few lines."""
        distinct = set(heads)
        owners = {id(self._known[head[1:]][1]) if head in self._usual else None for head in distinct}
        if len(owners) == 1 and None not in owners and (figures := _usual_figures(ends)) is not None:
            own = self._known[heads[0][1:]][1]
            own.sites += map(self._usual.__getitem__, heads)
            own.figures.frombytes(figures)
            own.numbers.extend(numbers)
        elif len(numbers) > _BULK_LINES // 16:
            half = len(numbers) // 2
            self._read_many(heads[:half], ends[:half], numbers[:half])
            self._read_many(heads[half:], ends[half:], numbers[half:])
        else:
            for head, end, number in zip(heads, ends, numbers, strict=True):
                self._read_line(head, end, number)

    def _read_line(self, head: str, end: str, number: int) -> None:
        # Processes that share a stream, or a rerun after a kill, put several entries on one line.
        for entry in (head + _USUAL_SPLIT + end if head else end).split(MARKER):
            self._read_entry(entry, number)
        if head[1:] in self._known and _USUAL_WORDS.fullmatch(head):
            self._usual[head] = self._known[head[1:]][0]

    def finish(self) -> dict[int | None, Lines]:
        """The lines by device. A damaged line may not name its own, and goes to the first."""
        if self._strays:
            self.devices = self.devices or {None: Lines()}
            next(iter(self.devices.values())).damaged = self._strays
        return self.devices

    def _read_entry(self, entry: str, number: int) -> None:
        try:
            words, stats = _split_entry(entry)
            if words not in self._known:
                site = _parse_words(words)
                device = site.device if self._by_device else None
                self._known[words] = site, self.devices.setdefault(device, Lines())
        except DumpError as error:
            self._note_damage(number, str(error))
            return
        site, own = self._known[words]
        own.sites.append(site)
        own.figures.extend(stats)
        own.numbers.append(number)

    def _note_damage(self, number: int, cause: str) -> None:
        self.damaged_count += 1
        if self.damaged_count <= MAX_DAMAGED_ROWS:
            self.damaged.append(number)
            self._strays.append((number, cause))


def _usual_figures(ends: Sequence[str]) -> bytes | None:
    """Each line's Stats as doubles, if all end in the usual way. But for their digits, few differ."""
    text = "".join(ends)
    *forms, rest = text.translate(_DIGITS_AS_ZERO).split("\n")
    if rest or len(forms) != len(ends) or not all(map(_USUAL_END.fullmatch, set(forms))):
        return None
    # Without their names they are a JSON list, which is read several times faster than by float().
    listed = text.encode().replace(b"mean", b"").translate(_LINE_END_AS_COMMA, b" =maxin")
    try:
        figures = jiter.from_json(b"[" + listed[:-1] + b"]")
    except ValueError:  # a count with a leading zero
        return None
    zeros, high, low, mean = np.array(figures, np.float64).reshape(-1, 4).T
    columns: dict[str, Any] = {"min": low, "max": high, "mean": mean, "norm": math.nan, "zero": zeros}
    return np.stack(
        np.broadcast_arrays(*(columns.get(name, 0.0) for name in Stats._fields)), axis=1
    ).tobytes()


def _split_entry(entry: str) -> tuple[str, Stats]:
    """The text from `in [` to the element count, and the figures after it."""
    if len(entry) > MAX_ENTRY_CHARS:
        raise DumpError(f"the line is longer than {MAX_ENTRY_CHARS:,} characters")
    head, found, tail = entry.rpartition("], numel=")
    start = head.find("in [")
    numel = tail.partition(",")[0]
    if not found or start < 0 or not _COUNT.fullmatch(numel):
        raise DumpError("the line is cut or garbled: it names no tensor and numel")
    fields = dict(reversed(_FIELD.findall(tail)))
    high, low, mean = (_figure(fields, name) for name in ("max", "min", "mean"))
    (nans, has_nan), (infs, has_inf) = _tally(fields, "nan"), _tally(fields, "inf")
    if "[ERROR]" in head[:start] and not (has_nan or has_inf):
        raise DumpError("the line is garbled: an error without a NaN or Inf")
    # The counts decide: max and min skip NaNs, or are NaN and hide an infinity's sign.
    signs = nonfinite_bits(low, high) & HAS_INF or HAS_POSITIVE_INF
    bits = (HAS_NAN if has_nan else 0) | (signs if has_inf else 0)
    zeros = _count(fields, "num_zero") if "num_zero" in fields else math.nan
    return f"{head[start:]}{found}{numel}", Stats(low, high, mean, math.nan, bits, nans, infs, zeros)


def _parse_words(words: str) -> Site:
    """`check_numerics` takes any text as op and tensor, so only the field names can split them."""
    inside, _, numel = words.removeprefix("in [").rpartition("], numel=")
    inside, has_dtype, dtype = inside.rpartition(", dtype=")
    device, has_op, inside = f", {inside}".partition(", op=")
    op, has_tensor, tensor = inside.partition(", tensor=")
    if not (has_dtype and has_op and has_tensor):
        raise DumpError("the line is garbled: it lacks op, tensor or dtype")
    site = make_site(device, op, tensor, dtype, int(numel))
    if site.dtype not in ("float16", "bfloat16", "float32", "float64") and "float8" not in site.dtype:
        site = make_site(device, op, tensor, "", int(numel))  # read as a name, it would be judged exactly
    return site


def _figure(fields: dict[str, str], name: str) -> float:
    if match := _FIGURE.match(fields.get(name, "")):
        return float(match[1])
    raise DumpError(f"the line is cut or garbled: no whole {name}")


def _count(fields: dict[str, str], name: str) -> int:
    if _COUNT.fullmatch(text := fields.get(name, "0")):
        return int(text)
    raise DumpError(f"the line is garbled: {name} is no count")


def _tally(fields: dict[str, str], what: str) -> tuple[float, bool]:
    """How many, and whether any. Old versions print only the latter."""
    if _count(fields, f"find_{what}"):
        return math.nan, True
    found = _count(fields, f"num_{what}")
    return found, found > 0
