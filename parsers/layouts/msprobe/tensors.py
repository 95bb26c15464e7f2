"""Turns the entries of tensors into columns, a field at a time."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from probe_tui.parsers.containers.reading import StoredArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import check_relative
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.dtypes import canonical_name
from probe_tui.parsers.model.lazy import Array, Shape
from probe_tui.parsers.model.slots import HAS_NAN, NO_STATS, Slots, Stats, nonfinite_bits

TENSOR_FOLDER = "dump_tensor_data"
_FIGURES = ("Min", "Max", "Mean", "Norm")
_MALFORMED = (DumpError, TypeError, ValueError, AttributeError, OverflowError)

Entries = list[dict[str, Any]]
T = TypeVar("T")


class TensorFolder(NamedTuple):
    path: str
    source: str  # the same, relative to the run
    index_source: str

    @classmethod
    def of_worker(cls, folder: Path, prefix: str, index_name: str) -> "TensorFolder":
        """`prefix` leads from the run to `folder`."""
        return cls(f"{folder}/{TENSOR_FOLDER}/", f"{prefix}{TENSOR_FOLDER}/", prefix + index_name)


def read_tensors(entries: Entries, folder: TensorFolder) -> Slots:
    """A slot for each, with a source only where it has a file."""
    problems: dict[int, str] = {}

    def field(read: Callable[[Entries], Coded[T]], blank: T) -> Coded[T]:
        """Reads all entries at once. If that fails, each by itself, to find the malformed ones."""
        with suppress(*_MALFORMED):
            return read(entries)
        values = []
        for at, entry in enumerate(entries):
            try:
                values.append(read([entry])[0])
            except _MALFORMED as error:
                values.append(blank)
                problems.setdefault(at, _describe(error))
        return Coded.of(values, blank)

    shape, dtype = field(_shapes, None), field(_dtypes, "")
    has_stats, stats = _statistics(entries, problems)
    checksum, file = field(_checksums, ""), field(_files, "")
    problem = Coded.sparse(problems, len(entries), "")
    file = file.blanked(problem.is_set).compacted()  # the entry is to blame, not the file
    return Slots.with_defaults(
        len(entries),
        shape=shape,
        dtype=dtype,
        has_stats=has_stats,
        stats=stats,
        checksum=checksum,
        array=Coded(file.codes, [None, *(StoredArray(folder.path + name) for name in file.values[1:])]),
        source=Coded(file.codes, ["", *(folder.source + name for name in file.values[1:])]),
        problem=problem,
    )


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, DumpError) else "its entry is not a tensor's as msprobe writes it"


def _values_of(entries: Entries, field: str) -> list[Any]:
    return list(map(dict.get, entries, repeat(field)))


def _shapes(entries: Entries) -> Coded[Shape | None]:
    shapes: Coded[Any] = Coded.of(list(map(tuple, _values_of(entries, "shape"))), None)
    for shape in shapes.values[1:]:
        if not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
            raise DumpError(f"{list(shape)} is no shape")
    return shapes


def _dtypes(entries: Entries) -> Coded[str]:
    return Coded.of(_values_of(entries, "dtype"), None).converted(lambda name: canonical_name(name or ""))


def _checksums(entries: Entries) -> Coded[str]:
    return _optional(entries, "md5", lambda checksum: str(checksum or ""))


def _files(entries: Entries) -> Coded[str]:
    # Some releases write -1 for "not saved".
    return _optional(entries, "data_name", lambda name: check_relative(name) if name and name != "-1" else "")


def _optional(entries: Entries, field: str, convert: Callable[[Any], str]) -> Coded[str]:
    values = _values_of(entries, field)
    return Coded.of(list(map(convert, values)), "") if any(values) else Coded.repeated("", len(values), "")


def _statistics(entries: Entries, problems: dict[int, str]) -> tuple[Array, Array]:
    """Which entries have any, and the figures."""
    stats = np.tile(NO_STATS, (len(entries), 1))
    try:
        for column, name in enumerate(_FIGURES):
            stats[:, column] = np.fromiter(map(dict.get, entries, repeat(name)), np.float64, len(entries))
    except _MALFORMED:
        stats[:] = NO_STATS
    has_stats = np.isfinite(stats[:, :2]).all(axis=1)
    # A missing figure has become NaN too, and only its entry tells the two apart.
    for at in np.flatnonzero(~has_stats).tolist():
        try:
            found = _unusual_statistics(entries[at])
        except _MALFORMED as error:
            found = None
            problems.setdefault(at, _describe(error))
        has_stats[at], stats[at] = found is not None, found or NO_STATS
    return has_stats, stats


def _unusual_statistics(entry: dict[str, Any]) -> Stats | None:
    low, high, mean, norm = (
        None if (value := entry.get(name)) is None else float(value) for name in _FIGURES
    )
    if low is None or high is None:
        return Stats(nonfinite=HAS_NAN) if entry.get("is_nan") else None
    mean, norm = (math.nan if value is None else value for value in (mean, norm))
    return Stats(low, high, mean, norm, nonfinite_bits(low, high))
