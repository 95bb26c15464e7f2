"""Holds a pair that the user has made against the row that it came from."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.blame import Diagnosis
from probe_tui.core.judge.verdicts import judge_two_runs
from probe_tui.core.options import Options
from probe_tui.core.table.columns import Cause, Figure, Verdict
from probe_tui.core.table.schema import BLAME, JUDGE, SCHEMA
from probe_tui.core.table.table import Measurements, Table

_CHANGE = 2  # times the error


class Origin(NamedTuple):
    verdict: Verdict
    error: float

    @classmethod
    def of(cls, table: Table, row: int) -> "Origin":
        return cls(Verdict(table.verdict[row]), _worst(table, row))


def judge_by_hand(measured: Measurements, options: Options, origin: Origin | None) -> Diagnosis:
    """The pair has no inputs to be held against, so its allowance is not that of its row.

    That alone must not turn the verdict, or any expression would look like a mend, or like a fault.
    """
    table = judge_two_runs(measured, options).table
    columns = {name: table.column(name) for name, column in SCHEMA.items() if column.writer is JUDGE}
    verdict, error = table.verdict[0], _worst(table, 0)
    if origin is not None and options.tolerance is None:
        budget = np.nan
        if origin.verdict == Verdict.DIFFERS and verdict == Verdict.CLOSE and error > origin.error / _CHANGE:
            budget = origin.error / _CHANGE
        elif origin.verdict in (Verdict.CLOSE, Verdict.UNCHECKED) and verdict == Verdict.DIFFERS:
            budget = origin.error * _CHANGE if error <= origin.error * _CHANGE else np.nan
        if not np.isnan(budget):
            figure = Figure.WORST_ROW if error == table.worst_row_error[0] else Figure.WORST_ELEMENT
            kept: dict[str, float] = {"verdict": origin.verdict, "failing": origin.verdict == Verdict.DIFFERS}
            kept |= {"error": error, "figure": figure, "budget": budget}
            columns |= {name: np.array([value]) for name, value in kept.items()}
    return Diagnosis(
        measured.with_columns(JUDGE, **columns).with_columns(BLAME, cause=np.array([Cause.NONE]))
    )


def _worst(table: Table, row: int) -> float:
    return float(np.fmax(table.worst_row_error[row], table.measured_error[row]))
