"""The error of each token in a hidden state."""

import json

from probe_tui.core.detail.axis_errors import AxisErrors, measure_axes
from probe_tui.core.detail.overlay import open_pair
from probe_tui.core.detail.sweep import Cancelled
from probe_tui.core.measure.axes import axis_nouns
from probe_tui.core.table.table import Table


def token_axis(table: Table, row: int) -> tuple[int, str] | None:
    """The axis along which a row's tokens lie, and what they are called. An image has channels instead."""
    shape = tuple(json.loads(table.golden.shape[row] or "[]"))
    nouns = ("token", "") if len(shape) == 2 else axis_nouns(table.telling_name(row), shape)
    noun = next((noun for noun in ("token", "channel") if noun in nouns), None)
    return None if noun is None or shape[nouns.index(noun)] < 2 else (nouns.index(noun), noun)


def token_errors(table: Table, row: int, axis: int, cancelled: Cancelled) -> AxisErrors | None:
    """None if its values cannot be laid over each other."""
    pair = open_pair(table, row, None)
    if not pair.has_numbers or pair.is_lone != (len(table.sides) == 1) or pair.how:
        return None
    return next((errors for errors in measure_axes(pair, False, cancelled)[0] if errors.axis == axis), None)
