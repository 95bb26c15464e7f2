"""One lead for each fault between the backward pass and the next step's weights."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.flow.weights import slot_key
from probe_tui.core.judge.blame import Blame, Lead
from probe_tui.core.table.columns import Figure
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part

_MOST_SETTINGS = 1 << 14  # rows that are looked at


def is_of_update(table: Table) -> Array:
    """Weights that differ from the start, and NaNs, are worded as anywhere else."""
    is_start = (table.part == Part.BEFORE) & (table.figure != Figure.UPDATE)
    found: Array = ((table.part > 0) & ~is_start | (table.figure == Figure.UPDATE)) & ~table.nonfinite_differs
    return found


def update_leads(table: Table, sources: Array) -> Iterator[Lead]:
    """`sources` are rows, in cause order. One setting is one fault, in however many weights and steps."""
    known = set()
    if (
        len(sources) and table.part[sources[0]] == Part.SETTING
    ):  # a resume can lose the schedule and the state
        is_lost = table.failing & (table.part == Part.STATE) & (table.golden.present != table.test.present)
        lost = table.in_order(is_lost & (table.step == table.step[sources[0]]))
        sources = table.in_order(np.isin(np.arange(len(table)), np.append(sources, lost[:1])))
    for row in sources[:_MOST_SETTINGS].tolist():
        key = slot_key(table, row) if table.part[row] == Part.SETTING else int(table.part[row])
        if key not in known:
            known.add(key)
            clearest = _clearest(table, row)
            yield Lead(clearest, Blame.UPDATE, clearest)


def turning(table: Table, rows: Array | int) -> Array:
    """The part of a gradient's error that no factor explains, over its allowance."""
    excess: Array = np.sqrt(np.maximum(1 - table.cosine[rows] ** 2, 0)) / table.visible[rows]
    return excess


def _clearest(table: Table, row: int) -> int:
    """One wrong gradient changes the total norm, and through clipping all others by a factor."""
    is_beyond = table.failing & (table.step == table.step[row]) & (table.error > table.budget)
    if table.part[row] in (Part.TOTAL_NORM, Part.GRADIENT):
        # A weight that the optimizer lacks is not unscaled either, and yet counts in the total norm.
        is_lone = table.failing & (table.part == Part.AFTER) & (table.golden.present != table.test.present)
        if (lone := table.first_in_order(is_lone & (table.step == table.step[row]))) is not None:
            return lone
        rows = np.flatnonzero(is_beyond & (table.part == Part.GRADIENT))
        turned = turning(table, rows)
        if (turned > 1).any():
            return int(rows[np.nanargmax(turned)])
        factors = np.log(table.test.norm[rows] / table.golden.norm[rows])
        others = np.flatnonzero((table.step == table.step[row]) & (table.part == Part.GRADIENT))
        usual = np.nanmedian(np.log(table.test.norm[others] / table.golden.norm[others])) if len(rows) else 0
        apart = np.abs(factors - usual) / table.visible[rows]
        return int(rows[np.nanargmax(apart)]) if (apart > 1).any() else row
    if table.figure[row] == Figure.UPDATE and len(
        rows := np.flatnonzero(is_beyond & (table.figure == Figure.UPDATE))
    ):
        counts = np.nan_to_num(table.update_count[rows])
        rows = rows[counts >= np.median(counts)]  # in a few elements, anything can look like a factor
        return int(rows[np.argmax(table.error[rows] / table.budget[rows])])
    return row
