"""The files that a row's arrays lie in, so that they can be opened before it is their turn."""

from typing import Protocol

from probe_tui.core.measure.evidence import Replicas, Unread
from probe_tui.core.views.base import View
from probe_tui.core.views.operations import Deferred
from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.containers.assembled import AssembledArray
from probe_tui.parsers.model.lazy import ArrayRef


class _Pair(Protocol):
    @property
    def golden(self) -> ArrayRef | None: ...

    @property
    def test(self) -> ArrayRef | None: ...


def files_of_row(row: Unread) -> list[str]:
    if isinstance(row.arrays, Replicas):
        return [path for pair in row.arrays.by_rank for path in files_of_pair(pair)]
    return files_of_pair(row.arrays)


def files_of_pair(pair: _Pair) -> list[str]:
    return _files(pair.golden) + _files(pair.test)


def _files(array: ArrayRef | None) -> list[str]:
    """Any other kind of array opens its files when it is read, if it has any."""
    if extent := getattr(array, "extent", None):
        return [extent.path]
    if isinstance(array, StoredArray):
        return [array.path]
    if isinstance(array, (View, Deferred)):
        return [path for part in array.parts for path in _files(part)]
    if isinstance(array, AssembledArray):
        return [path for piece in array.pieces for path in _files(piece.array)]
    return []
