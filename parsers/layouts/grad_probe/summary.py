"""`grad_summary_{step}.csv`, as msprobe writes it or as a spreadsheet saves it again."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from probe_tui.parsers.containers.limits import checked_sizes
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.slots import HAS_NAN, Slot, Stats, nonfinite_bits
from probe_tui.parsers.text import read_lines

_FIGURES = ("max", "min", "norm")
_NAME_HEADING = re.compile(r"""(?:^|[,;\t|])["' ]*param_name["' ]*(?:[,;\t|]|$)""", re.IGNORECASE)
_INTERVAL = re.compile(r"\([^,]+, ?([-+]?(?:inf|[0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?))[\])]")
_ZERO_HEADINGS = ("=0", "'=0", "0")  # a spreadsheet takes `=0` for a formula
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)
_SHAPE = re.compile(r"[\[(]\s*(?:[0-9]{1,18}\b[, ]*)*[\])]")
_CHECKSUM = re.compile(r"[0-9a-f]{8}|[0-9a-f]{32}")
_SHORT_EXPONENT_FORM = re.compile(r"-?[0-9](?:[.,][0-9]{1,5})?E[-+][0-9]+")  # Python writes a small e
_MAX_ELEMENTS = 1 << 62
_USE_ORIGINAL = "use the file as msprobe wrote it"


@dataclass
class Summary:
    slots: list[Slot] = field(default_factory=list)  # in the file's order
    bounds: tuple[float, ...] = ()  # the upper one of each interval
    has_checksums: bool = False
    graph_mode: bool = False
    notices: list[str] = field(default_factory=list)


def gradient_slot(name: str, source: str) -> Slot:
    return Slot(name, "gradients", source, gradient=True)


def read_summary(path: Path, source: str) -> Summary:
    (_, spelled), *rows = _rows(path)
    columns = _Columns(spelled, [cells for _, cells in rows])
    summary = Summary(
        [], tuple(sorted(columns.intervals)), "md5" in columns.headings, "Param_name" in spelled
    )
    slots: dict[str, Slot] = {}
    repeated, mangled, rounded = [], [], []
    for line, cells in rows:
        if cells == spelled:
            continue
        row = dict(zip(columns.headings, cells, strict=False))
        slot = gradient_slot(row.get("param_name") or f"line {line}", source)
        slot.line = line
        try:
            columns.fill(slot, cells)
        except DumpError as error:
            slot.problem = str(error)
        if _CHECKSUM.fullmatch(checksum := row.get("md5", "").lower()):
            slot.checksum = checksum
        elif summary.has_checksums and not slot.problem:
            mangled.append(line)
        if any(_SHORT_EXPONENT_FORM.fullmatch(row.get(figure, "")) for figure in _FIGURES):
            rounded.append(line)
        if slots.pop(slot.name, None):
            repeated.append(line)
        slots[slot.name] = slot
    summary.slots = list(slots.values())
    for lines, remark in (
        (repeated, "a parameter is listed again, and its last row is used"),
        (mangled, f"a checksum is ignored, since a spreadsheet seems to have changed it; {_USE_ORIGINAL}"),
        (rounded, f"a spreadsheet seems to have rounded the figures; {_USE_ORIGINAL}"),
    ):
        if lines:
            summary.notices.append(LossNotice(f"{source}:{first_of(lines)}: {remark}"))
    if columns.unknown:
        summary.notices.append(f"{source}: unknown columns are ignored: {', '.join(columns.unknown)[:200]}")
    if not slots:
        summary.notices.append(LossNotice(f"{source}: lists no parameter"))
    return summary


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The headings, then every row that holds anything, each with its line."""
    lines = enumerate(read_lines(path), 1)
    first = next(((number, line) for number, line in lines if _NAME_HEADING.search(line)), None)
    if first is None:
        raise DumpError("no heading row with param_name" if path.stat().st_size else "the file is empty")
    delimiter = max(";\t|,", key=re.sub(r"\([^()\]]*[\])]", "", first[1]).count)
    # A line at a time, so that a lost quote costs one row.
    for number, line in chain([first], lines):
        try:
            cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            cells = [f"line {number}"]
        if any(cells := [cell.strip() for cell in cells]):
            yield number, cells


class _Columns:
    def __init__(self, spelled: list[str], rows: list[list[str]]) -> None:
        self.headings = [heading.lower() for heading in spelled]
        if missing := [name for name in ("param_name", *_FIGURES, "shape") if name not in self.headings]:
            raise DumpError(f"no column headed {', '.join(missing)}")
        if twice := [name for name in ("param_name", *_FIGURES, "shape") if self.headings.count(name) > 1]:
            raise DumpError(f"two columns are headed {twice[0]}")
        self.intervals = {float(m[1]): name for name in self.headings if (m := _INTERVAL.fullmatch(name))}
        self._zero = next((name for name in _ZERO_HEADINGS if name in self.headings), None)
        self._width = max(index for index, name in enumerate(self.headings) if name) + 1
        known = {"", "param_name", "md5", "shape", self._zero, *_FIGURES, *self.intervals.values()}
        self.unknown = [heading for heading in spelled if heading.lower() not in known]
        # Beside decimal points, a comma may separate thousands.
        places = [self.headings.index(figure) for figure in _FIGURES]
        self._has_points = any("." in row[place] for row in rows for place in places if place < len(row))

    def fill(self, slot: Slot, cells: list[str]) -> None:
        row = dict.fromkeys(self.headings, "") | dict(zip(self.headings, cells, strict=False))
        if any(cells[self._width :]) or len(cells) < self._width:
            raise DumpError(f"its row is cut or damaged: {len(cells)} cells under {self._width} headings")
        slot.shape = _shape(row["shape"])
        high, low, norm = (self._number(row, figure) for figure in _FIGURES)
        zeros = self._share(row, self._zero) * math.prod(slot.shape) if self._zero else math.nan
        shares = [(bound, self._share(row, name)) for bound, name in sorted(self.intervals.items())]
        nonfinite = HAS_NAN if math.isnan(norm) else nonfinite_bits(low, high)
        slot.stats = Stats(low, high, norm=norm, nonfinite=nonfinite, zero=round(zeros, 0))
        slot.distribution = tuple(shares)

    def _number(self, row: dict[str, str], heading: str) -> float:
        text = row[heading].replace("−", "-")
        if not _NUMBER.fullmatch(text) or ("," in text and self._has_points):
            raise DumpError(
                f"{heading} is {text[:40]!r}, which is no plain number; "
                f"if a spreadsheet saved it, {_USE_ORIGINAL}"
            )
        return float(text.replace(",", "."))

    def _share(self, row: dict[str, str], heading: str) -> float:
        share = self._number(row, heading)
        if share < 0 or share > 1:
            raise DumpError(f"the share under {heading} is {row[heading][:40]}, not between 0 and 1")
        return share


def _shape(text: str) -> Shape:
    if not _SHAPE.fullmatch(text):
        raise DumpError(f"its row is cut or damaged: the shape is {text[:40]!r}")
    shape = checked_sizes([int(length) for length in re.findall(r"[0-9]+", text)], "shape")
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise DumpError("its declared shape is larger than any real tensor")
    return shape
