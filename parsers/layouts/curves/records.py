"""Turns the records of a text form into columns, a batch at a time."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from probe_tui.parsers.layouts.curves.logged import MAX_STEP, Logged
from probe_tui.parsers.layouts.curves.names import quantity_of, step_name
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array

BATCH = 1 << 15
_PROGRESS = re.compile(r"\s*([0-9]+)/[0-9]+\s*")  # as ms-swift writes its step


class Collector:
    """Remembers the places of what is no number, and reports them in the end."""

    def __init__(self, logged: Logged, unit: str = "line") -> None:
        self._logged, self._unit = logged, unit
        self._damaged: list[int] = []
        self._cause = ""

    def reject(self, place: int, cause: str) -> None:
        self._damaged.append(place)
        self._cause = self._cause or f" ({self._unit} {place}: {cause})"

    def add_records(self, records: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
        """Each comes with its place in the file."""
        remaining = iter(records)
        while batch := list(islice(remaining, BATCH)):
            places, rows = zip(*batch, strict=True)
            self.add_columns(places, _columns(rows))

    def add_columns(self, places: Sequence[int], columns: dict[str, Sequence[Any]]) -> None:
        """None and "" stand for a value that was not logged."""
        steps = self._steps(places, columns)
        for name, cells in columns.items():
            values, is_set, is_text = _numbers(cells)
            if (quantity_of(name) or Quantity.OTHER) < Quantity.LOSS_SCALE:
                for at in np.flatnonzero(is_text).tolist():
                    self.reject(places[at], f"{name} is {str(cells[at])[:40]!r}, which is no plain number")
                for at in np.flatnonzero(is_set & (steps < 0)).tolist():
                    self.reject(places[at], f"{name} has no whole number as its step")
            is_set &= steps >= 0
            self._logged.add(name, steps[is_set], values[is_set])

    def finish(self) -> None:
        self._logged.note_damage(self._logged.source, self._unit, self._damaged, self._cause)

    def _steps(self, places: Sequence[int], columns: dict[str, Sequence[Any]]) -> Array:
        """Takes their columns out. A record without a step gets -1."""
        steps = np.full(len(places), -1)
        while name := step_name(list(columns)):
            cells = columns.pop(name)
            if "/" in name:
                cells = [found[1] if (found := _PROGRESS.fullmatch(str(it))) else it for it in cells]
            values = _numbers(cells)[0]
            is_step = (steps < 0) & (values >= 0) & (values < MAX_STEP) & (values == np.floor(values))
            steps[is_step] = values[is_step]
        return steps


def _columns(rows: Sequence[Mapping[str, Any]], prefix: str = "") -> dict[str, Sequence[Any]]:
    """An object inside a record gives names such as `train/loss`."""
    columns: dict[str, Sequence[Any]] = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        cells = [row.get(name) for row in rows]
        if not prefix and dict in set(map(type, cells)):
            columns |= _columns([it if isinstance(it, dict) else {} for it in cells], f"{name}/")
        else:
            columns[prefix + name] = cells
    return columns


def _numbers(cells: Sequence[Any]) -> tuple[Array, Array, Array]:
    """The values, which cells hold one, and which hold something else."""
    is_set, is_text = np.ones(len(cells), bool), np.zeros(len(cells), bool)
    try:
        return np.fromiter(map(float, cells), float, len(cells)), is_set, is_text
    except (TypeError, ValueError, OverflowError):
        is_set = np.array([cell is not None and cell != "" for cell in cells])
    values = np.full(len(cells), np.nan)
    for at in np.flatnonzero(is_set).tolist():
        cell = cells[at]
        try:
            values[at] = float(cell.replace("−", "-") if isinstance(cell, str) else cell)
        except (TypeError, ValueError, OverflowError):
            is_set[at], is_text[at] = False, bool(str(cell).strip())
    return values, is_set, is_text
