"""What the table as a whole shows, although no single row fails for it."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.options import format_numbers
from probe_tui.core.report.wording import counted, place
from probe_tui.core.table.columns import SIDES, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LossNotice

_NAMED_ROWS = 5


def findings(table: Table) -> Iterator[str]:
    yield from _lone_keys(table)
    if table["half_printed"].any():
        rows = table.in_order(table["half_printed"])
        yield LossNotice(
            f"in {counted(len(rows), 'row')}, one log lacks half or more of the cells that the other "
            f"printed, first in {table.text('name', rows[0])}"
        )
    yield from _shared_nonfinite(table)
    yield from _loose_gradients(table)
    if table["replicated"].any():
        disagreeing = {side: _disagreeing_ranks(table, side) for side in SIDES}
        for side, mask in disagreeing.items():
            if len(rows := table.in_order(mask)):
                whose = "the ranks" if table.single else f"the {side} run's ranks"
                first = table.text("name", rows[0])
                steps = format_numbers(table["step"][rows].tolist())
                yield f"{whose} disagree at step {steps}, first about {first}"
                for row in rows.tolist():
                    table.notes[row] = f"{whose} disagree about it"


def has_lone_keys(table: Table) -> Array:
    lone: Array = (table["golden_lone_keys"] > 0) | (table["test_lone_keys"] > 0)
    return lone


def _lone_keys(table: Table) -> Iterator[str]:
    rows = table.in_order(has_lone_keys(table))
    for row in rows[:_NAMED_ROWS].tolist():
        golden, test = (counted(int(table[f"{side}_lone_keys"][row]), "key") for side in SIDES)
        yield f"{place(table, row)} {table.text('name', row)}: {golden} only in golden, {test} only in test"
    if len(rows) > _NAMED_ROWS:
        yield f"{counted(len(rows) - _NAMED_ROWS, 'more table')} with such keys; filter: coverage<1"


def _shared_nonfinite(table: Table) -> Iterator[str]:
    shared = table["golden_spoilt"] & table["test_spoilt"] & ~table["arbitrary"]
    if len(rows := table.in_order(shared & (table["verdict"] <= Verdict.CLOSE))):
        first = f"{table.text('name', rows[0])} {place(table, rows[0])}".strip()
        yield f"both runs hold the same NaN or Inf in {counted(len(rows), 'row')}, first in {first}"


def _loose_gradients(table: Table) -> Iterator[str]:
    loose = (table["kink"] > 0) & (table["error"] > table["rounding"]) & (table["verdict"] == Verdict.CLOSE)
    if loose.any() and "noise" not in table:
        yield (
            f"{counted(int(loose.sum()), 'gradient')} pass only because rounding moved elements "
            f"across the kink of a ReLU or the like, which explains up to {table['kink'][loose].max():.0%}. "
            "--noise gives each its own budget"
        )


def _disagreeing_ranks(table: Table, side: str) -> Array:
    """The rows whose tensor is not the same on every rank of one run."""
    rows = np.flatnonzero(table["replicated"] & table[f"{side}_present"] & (table[f"{side}_shape"] > 0))
    keys = table["step"][rows] * len(table.words("name")) + table["name"][rows]
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    odd = np.zeros(len(rows), bool)
    for name in ("min", "max", "norm", "text", "nonfinite"):
        values = table[f"{side}_{name}"][rows].astype(np.float64)
        odd |= ~np.isclose(values, values[first][group], 0 if name == "text" else 1e-6, 0, equal_nan=True)
    mask = np.zeros(len(table), bool)
    mask[rows] = np.isin(group, group[odd])
    return mask
