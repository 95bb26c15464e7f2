"""One CSV file of the monitor: a row of statistics for each tensor and step."""

import csv
import math
import re
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.containers.limits import MAX_AXES
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import FLOATS, canonical_name
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.slots import HAS_NAN, Slot, Stats, nonfinite_bits
from probe_tui.parsers.text import read_lines

FILE_NAME = re.compile(
    r"(actv|actv_grad|grad_(?:un)?reduced|param_(?:origin|updated)|exp_avg(?:_sq)?)"
    r"_([0-9]{1,9})-([0-9]{1,9})\.csv(?:\.gz)?",
    re.IGNORECASE,
)
_FIGURES = ("min", "max", "mean", "norm")
_NUMBERS = (*_FIGURES, "nans", "zeros")
_NO_VALUE = frozenset(("nan", "NaN", ""))  # pandas leaves the cell empty, when it saves the file again
_HEADING = re.compile(r"""\bvpp_stage["' ]*([,;\t|])|([,;\t|])["' ]*vpp_stage\b""", re.IGNORECASE)
_SHAPE = re.compile(rf"[\[(] *(?:[0-9]{{1,12}}\b[, ]*){{0,{MAX_AXES}}}[\])]")
_MAX_NUMBER = 10**9  # of a step, a micro-step or a stage
_MAX_ELEMENTS = 1 << 62
_USE_ORIGINAL = "if a spreadsheet saved it, use the file as msprobe wrote it"


class TableFile(NamedTuple):
    source: str  # relative to the run
    kind: str
    first: int  # the steps that its name allows
    last: int


class Record(NamedTuple):
    kind: str
    name: str  # of the tensor
    micro_step: int | None
    slot: Slot  # with its figures, but not yet its place in the trace


@dataclass
class Table:
    records: dict[tuple[int, str, int | None], Record] = field(default_factory=dict)  # by step first
    steps: set[int] = field(default_factory=set)  # all in the file, wanted or not
    notices: list[str] = field(default_factory=list)


def read_table(root: Path, file: TableFile, wanted: range) -> Table:
    lines = enumerate(read_lines(root / file.source), 1)
    heading = next((line for _, line in lines if _HEADING.search(line)), None)
    if heading is None:
        is_empty = not (root / file.source).stat().st_size
        raise DumpError("the file is empty" if is_empty else "no heading row with vpp_stage")
    columns, table = _Columns(heading), Table()
    cut, lost, repeated = [], [], []
    for number, line in lines:
        if (
            (step := columns.plain_step(line)) is not None
            and step not in wanted
            and file.first <= step <= file.last
        ):
            table.steps.add(step)
            continue
        cells = columns.cells(line)
        if not any(cells) or line == heading:
            continue
        is_cut = not line.endswith("\n") and not columns.is_whole(cells)
        cut += [number] * is_cut
        place = columns.place(cells[:-1] if is_cut else cells)
        if place is None or not file.first <= place[0] <= file.last:
            lost += [number] * (not is_cut)
            continue
        table.steps.add(place[0])
        if place[0] not in wanted:
            continue
        slot = Slot("", "", file.source, line=number)
        if is_cut:
            slot.excuse = "its line is cut short"
        elif not columns.fill(slot, cells):
            continue
        repeated += [number] * (place in table.records)
        table.records[place] = Record(file.kind, *place[1:], slot)
    for numbers, remark in (
        (cut, "the last line is cut short, or still being written"),
        (lost, f"left out, since it names no tensor at a step from {file.first} to {file.last}"),
        (repeated, "a tensor is listed again for its step, and its last row is used"),
    ):
        if numbers:
            table.notices.append(LossNotice(f"{file.source}:{first_of(numbers)}: {remark}"))
    if not table.steps and not table.notices:
        table.notices.append(LossNotice(f"{file.source}: holds no rows"))
    return table


class _Columns:
    """They follow the config's `ops`, so they are found by their headings."""

    def __init__(self, heading: str) -> None:
        found = _HEADING.search(heading)
        self._delimiter = (found[1] or found[2]) if found else ","
        headings = [cell.lower() for cell in self.cells(heading)]
        self._at = {name: at for at, name in enumerate(headings) if name}
        if missing := [name for name in ("vpp_stage", "name", "step") if name not in self._at]:
            raise DumpError(f"no column headed {missing[0]}")
        if twice := [name for name in self._at if headings.count(name) > 1]:
            raise DumpError(f"two columns are headed {twice[0][:40]}")
        if self._at.keys().isdisjoint(_NUMBERS):
            raise DumpError(f"no column headed {' or '.join(_NUMBERS)}")
        self._figures = [at for at, name in enumerate(_FIGURES) if name in self._at]
        self._pick = itemgetter(*(self._at.get(name, -1) for name in (*_NUMBERS, "shape", "dtype")))
        # A tensor that holds a NaN has `nan` for its figures too.
        self._shows_absence = not self._at.keys().isdisjoint(("shape", "dtype", "nans", "zeros"))
        self._width = max(self._at.values()) + 1
        self._last = headings[self._width - 1]

    def cells(self, line: str) -> list[str]:
        """A line at a time, so that a lost quote costs one row."""
        try:
            cells = next(
                csv.reader([line.rstrip("\n")], delimiter=self._delimiter, skipinitialspace=True), []
            )
        except csv.Error:
            return ["?"]
        return list(map(str.strip, cells))

    def plain_step(self, line: str) -> int | None:
        """A quick look, for passing over the steps that another job reads."""
        at = self._at["step"]
        *before, _ = line.split(self._delimiter, at + 1)
        return _whole(before[at]) if len(before) > at and '"' not in "".join(before) else None

    def is_whole(self, cells: list[str]) -> bool:
        """Of a line without a newline. A number does not show whether it has lost digits."""
        if len(cells) < self._width:
            return False
        last = cells[self._width - 1]
        return last == "nan" or (self._last == "dtype" and last.rpartition(".")[2].lower() in FLOATS)

    def place(self, cells: list[str]) -> tuple[int, str, int | None] | None:
        """The row's step, tensor and micro-step."""
        at = self._at
        try:
            stage, step, name = _whole(cells[at["vpp_stage"]]), _whole(cells[at["step"]]), cells[at["name"]]
            micro_step = _whole(cells[at["micro_step"]]) if "micro_step" in at else None
        except IndexError:
            return None
        if stage is None or step is None or not name or (micro_step is None and "micro_step" in at):
            return None
        # The chunks of an interleaved pipeline all count their layers from 0.
        return step, f"vpp{stage}.{name.removeprefix('.')}" if stage else name, micro_step

    def fill(self, slot: Slot, cells: list[str]) -> bool:
        """False for a tensor that does not exist, such as the gradient of the data."""
        if len(cells) < self._width or any(cells[self._width :]):
            slot.problem = f"its row is damaged: {len(cells)} cells under {self._width} headings"
            return True
        # Each column that the file lacks reads as the last cell.
        *texts, shape, dtype = self._pick([*cells, "nan"])
        if self._shows_absence and shape in _NO_VALUE and dtype in _NO_VALUE and _NO_VALUE.issuperset(texts):
            return False
        try:
            slot.shape = _shape(shape) if "shape" in self._at else None
            slot.dtype = canonical_name(dtype[:40]) if "dtype" in self._at else ""
            slot.stats = self._stats(_numbers(texts), slot.shape)
        except DumpError as error:
            slot.problem = str(error)
        return True

    def _stats(self, numbers: list[float], shape: Shape | None) -> Stats:
        size = math.nan if shape is None else math.prod(shape)
        if size == 0:  # as a rank's empty shard is
            return Stats()
        low, high, mean, norm, nans, share = numbers
        bits = 0
        if nans > 0 or not math.isfinite(sum(map(numbers.__getitem__, self._figures))):
            bits = _nonfinite({_NUMBERS[at]: numbers[at] for at in self._figures}, nans)
        return Stats(low, high, mean, norm, bits, nans, math.nan, round(share * size, 0))


def _nonfinite(figures: dict[str, float], nans: float) -> int:
    """The norm and the mean are taken in float64, so only such an element makes them NaN or Inf."""
    if nans > 0 or math.isnan(figures.get("norm", 0)):
        return HAS_NAN
    mean = figures.get("mean", 0)
    return (
        nonfinite_bits(figures.get("min", 0), figures.get("max", 0))
        or nonfinite_bits(mean, mean)
        or nonfinite_bits(0, figures.get("norm", 0))
    )


def _numbers(texts: list[str]) -> list[float]:
    numbers: list[float] = []
    try:
        numbers.extend(map(float, texts))
    except ValueError:
        heading, text = _NUMBERS[len(numbers)], texts[len(numbers)][:40]
        raise DumpError(f"{heading} is {text!r}, which is no plain number; {_USE_ORIGINAL}") from None
    return numbers


@lru_cache(maxsize=256)
def _whole(text: str) -> int | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() and 0 <= number < _MAX_NUMBER else None


@lru_cache(maxsize=1024)
def _shape(text: str) -> Shape:
    shape = tuple(map(int, re.findall("[0-9]+", text))) if _SHAPE.fullmatch(text) else None
    if shape is None or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise DumpError(f"its row is damaged: the shape is {text[:40]!r}")
    return shape
