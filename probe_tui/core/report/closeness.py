"""What a pass is worth: how far apart the runs are, and how small a fault would have shown."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.judge.precision import PRECISIONS
from probe_tui.core.report.wording import percent, place
from probe_tui.core.table.columns import Doubt, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role


def blind_from(table: Table) -> Iterator[str]:
    if (row := table.first_in_order(table.doubt == Doubt.FAR)) is not None:
        where = place(table, row)
        yield f"too far apart to judge, first at {table.name[row]}" + f" ({where})" * bool(where)


def closeness(table: Table) -> Iterator[str]:
    is_result = (table.verdict == Verdict.CLOSE) & (table.eps > 0) & ~np.isnan(table.error)
    is_result &= np.isin(table.role, (Role.NONE, Role.OUTPUT)) & (
        (table.part == 0) | ~(is_result & (table.part == 0)).any()
    )
    if is_result.any():
        yield _distance(table, is_result) + ("" if table.setup.tolerance else _sensitivity(table, is_result))


def _distance(table: Table, is_result: Array) -> str:
    """Of the last tensor that the last forward pass gives. A checkpoint has none, so of its worst."""
    errors = np.fmax(table.median_error, table.measured_drift)
    rows = np.flatnonzero(is_result & ~table.gradient & (table.numel > 1) & ~np.isnan(table.input_error))
    rows = rows[table.block[rows] == table.block[rows[table.step[rows].argmax()]]] if len(rows) else rows
    if len(rows) and table.call[rows[-1]] >= 0:
        # What follows a backward pass is the optimizer's work.
        start = table.block_span(int(rows[0]))[0]
        rows = rows[np.cumsum(table.gradient[start : rows[-1] + 1])[rows - start] == 0]
    if len(rows) and table.call[rows[-1]] >= 0:
        error, words = errors[rows[-1]], "the results are"
    else:
        error, words = np.nanmax(errors[is_result], initial=0), "they are at most"
    # Equal statistics do not prove equal results.
    return f"{words} {percent(error)} apart" if error else "the results look equal"


def _sensitivity(table: Table, is_result: Array) -> str:
    eps = float(np.quantile(table.eps[is_result], 0.75, method="higher"))
    name = next(name for name, precision in PRECISIONS.items() if precision.eps >= eps)
    name = table.setup.precision if table.setup.precision == "tf32" and name == "fp16" else name
    visible = np.maximum(table.visible, table.digit_error)
    sizes = [
        f"{percent(np.median(visible[rows]))}{' in a gradient' * gradient}"
        for gradient in (False, True)
        if (rows := is_result & (table.gradient == gradient)).any()
    ]
    return f", and in {name} a fault would show from about {', or '.join(sizes)}"
