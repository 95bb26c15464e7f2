"""Diagnosis: where the difference starts."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.table.cells import cell
from probe_tui.core.table.selection import distinct_failing
from probe_tui.core.table.table import Table

MAX_SUSPECTS = 10


@dataclass(frozen=True)
class Suspect:
    row: int
    focus: int  # the row that shows the damage best
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    suspects: tuple[Suspect, ...] = ()


def diagnose(table: Table) -> Diagnosis:
    """The first failing rows."""
    table["cause"] = np.zeros(len(table), np.uint8)
    rows = distinct_failing(table)[:MAX_SUSPECTS].tolist()
    reasons = (str(cell(table, "note", row) or cell(table, "verdict", row)) for row in rows)
    return Diagnosis(tuple(Suspect(row, row, reason) for row, reason in zip(rows, reasons, strict=True)))
