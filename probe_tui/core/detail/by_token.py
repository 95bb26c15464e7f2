"""The error of each token in the hidden state of each layer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from probe_tui.core.detail.axis_errors import AxisErrors, measure_axes
from probe_tui.core.detail.overlay import open_pair
from probe_tui.core.detail.sweep import Cancelled
from probe_tui.core.measure.axes import axis_nouns
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.lazy import Array


@dataclass(frozen=True)
class TokenErrors:
    layers: Array
    errors: Array  # by layer, then token. Infinite for a new NaN or Inf, and NaN where unknown
    width: int  # tokens an entry

    def pooled(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Each cell's worst error, with its layer and token. `y` and `x` give each entry's cell."""
        # The worst is written last.
        lines, entries = np.unravel_index(
            np.argsort(np.nan_to_num(self.errors, nan=-1), None), self.errors.shape
        )
        errors = np.zeros((y.max() + 1, x.max() + 1))
        places = np.zeros((*errors.shape, 2), int)
        errors[y[lines], x[entries]] = self.errors[lines, entries]
        places[y[lines], x[entries]] = np.stack([self.layers[lines], entries * self.width], axis=1)
        return errors, places


def token_axis(table: Table, row: int) -> tuple[int, str] | None:
    """The axis along which a row's tokens lie, and what they are called. An image has channels instead."""
    shape = tuple(json.loads(table.golden.shape[row] or "[]"))
    nouns = ("token", "") if len(shape) == 2 else axis_nouns(table.telling_name(row), shape)
    noun = next((noun for noun in ("token", "channel") if noun in nouns), None)
    return None if noun is None or shape[nouns.index(noun)] < 2 else (nouns.index(noun), noun)


def token_errors(table: Table, rows: Mapping[int, int], axis: int, cancelled: Cancelled) -> TokenErrors:
    """`rows` are by layer."""
    found: dict[int, AxisErrors] = {}
    for layer, row in rows.items():
        pair = open_pair(table, row, None)
        if pair.has_numbers and pair.is_lone == (len(table.sides) == 1) and not pair.how:
            found.update((layer, it) for it in measure_axes(pair, False, cancelled)[0] if it.axis == axis)
    if not found:
        raise ProbeError("The layers' outputs cannot be laid over each other")
    width = max(along.width for along in found.values())
    errors = np.full((len(found), max(len(along.errors) for along in found.values())), np.nan)
    for line, along in zip(errors, found.values(), strict=True):
        if along.width == width:
            line[: len(along.errors)] = np.where(along.nonfinite, np.inf, along.errors)
    return TokenErrors(np.array(list(found)), errors, width)
