"""Turns the entries of tensors into columns, a field at a time."""

import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from probe_tui.parsers.containers.reading import StoredArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import check_relative
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.dtypes import canonical_name
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import HAS_NAN, NO_STATS, Slots, Stats, nonfinite_bits

TENSOR_FOLDER = "dump_tensor_data"
_FIGURES = ("Min", "Max", "Mean", "Norm")
_MALFORMED = (DumpError, TypeError, ValueError, AttributeError, OverflowError)

T = TypeVar("T")
Entries = list[dict[str, Any]]


class TensorFolder(NamedTuple):
    path: str
    source: str  # the same, relative to the run
    index_source: str

    @classmethod
    def of_worker(cls, folder: Path, prefix: str, index_name: str) -> "TensorFolder":
        """`prefix` leads from the run to `folder`."""
        return cls(f"{folder}/{TENSOR_FOLDER}/", f"{prefix}{TENSOR_FOLDER}/", prefix + index_name)


class _Field(dict[Any, int], Generic[T]):
    """One field of all entries. It maps a value as written to its code, and converts each only once."""

    def __init__(self, name: str, convert: Callable[[Any], T], blank: T) -> None:
        self._name, self._convert = name, convert
        self._code_of, self._codes = {blank: 0}, array("i")

    def __missing__(self, written: Any) -> int:
        # Two spellings of one value share a code.
        code = self[written] = self._code_of.setdefault(self._convert(written), len(self._code_of))
        return code

    def extend(self, entries: Entries, problems: dict[int, str]) -> None:
        try:
            self._codes.fromlist(list(map(self.__getitem__, self._written(entries))))
        except _MALFORMED as error:
            if len(entries) == 1:
                problems.setdefault(len(self._codes), _describe(error))
                self._codes.append(0)
            for entry in entries if len(entries) > 1 else ():  # to find the malformed ones
                self.extend([entry], problems)

    def column(self) -> Coded[T]:
        return Coded(np.array(self._codes, np.int32), list(self._code_of)).compacted()

    def _written(self, entries: Entries) -> Iterator[Any]:
        values: Iterator[Any] = map(dict.get, entries, repeat(self._name))
        return map(tuple, values) if self._name == "shape" else values


class TensorColumns:
    """Give it a few hundred entries at a time. They then stay in the CPU's cache from field to field."""

    def __init__(self) -> None:
        self._shape: _Field[Shape | None] = _Field("shape", _checked_shape, None)
        self._dtype = _Field("dtype", _dtype_name, "")
        self._checksum = _Field("md5", _checksum, "")
        self._file = _Field("data_name", _file_name, "")
        self._figures = [np.zeros((0, len(_FIGURES)))]
        self._unusual: dict[int, Stats | None] = {}
        self._problems: dict[int, str] = {}
        self._size = 0

    def extend(self, entries: Entries) -> None:
        for field in (self._shape, self._dtype, self._checksum, self._file):
            field.extend(entries, self._problems)
        figures = np.full((len(entries), len(_FIGURES)), np.nan)
        with suppress(*_MALFORMED):  # then all count as unusual
            figures = np.stack(
                [np.fromiter(map(dict.get, entries, repeat(name)), float) for name in _FIGURES], 1
            )
        self._figures.append(figures)
        # A missing figure has become NaN too, and only its entry tells the two apart.
        for at in np.flatnonzero(~(np.isfinite(figures[:, 0]) & np.isfinite(figures[:, 1]))).tolist():
            try:
                self._unusual[self._size + at] = _unusual_statistics(entries[at])
            except _MALFORMED as error:
                self._unusual[self._size + at] = None
                self._problems.setdefault(self._size + at, _describe(error))
        self._size += len(entries)

    def slots(self, folder: TensorFolder) -> Slots:
        """A slot for each entry. Only a file gives a source."""
        stats, has_stats = np.tile(NO_STATS, (self._size, 1)), np.ones(self._size, bool)
        stats[:, : len(_FIGURES)] = np.concatenate(self._figures)
        for at, found in self._unusual.items():
            has_stats[at], stats[at] = found is not None, found or NO_STATS
        problem = Coded.sparse(self._problems, self._size, "")
        file = self._file.column().blanked(problem.is_set).compacted()  # its entry is to blame
        return Slots.with_defaults(
            self._size,
            shape=self._shape.column(),
            dtype=self._dtype.column(),
            has_stats=has_stats,
            stats=stats,
            checksum=self._checksum.column(),
            array=Coded(file.codes, [None, *(StoredArray(folder.path + name) for name in file.values[1:])]),
            source=Coded(file.codes, ["", *(folder.source + name for name in file.values[1:])]),
            problem=problem,
        )


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, DumpError) else "its entry is not a tensor's as msprobe writes it"


def _checked_shape(shape: tuple[Any, ...]) -> Shape:
    if not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
        raise DumpError(f"{list(shape)} is no shape")
    return shape


def _dtype_name(name: Any) -> str:
    return canonical_name(name or "")


def _checksum(written: Any) -> str:
    return str(written or "")


def _file_name(name: Any) -> str:
    # Some releases write -1 for "not saved".
    return check_relative(name) if name and name != "-1" else ""


def _unusual_statistics(entry: dict[str, Any]) -> Stats | None:
    low, high, mean, norm = (
        None if (value := entry.get(name)) is None else float(value) for name in _FIGURES
    )
    if low is None or high is None:
        return Stats(nonfinite=HAS_NAN) if entry.get("is_nan") else None
    mean, norm = (math.nan if value is None else value for value in (mean, norm))
    return Stats(low, high, mean, norm, nonfinite_bits(low, high))
