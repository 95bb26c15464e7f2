"""How two rows of one run are known to hold the same tensor."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from probe_tui.core.table.table import Measurements, Side
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array

_SAME_NORM = 0.01  # a norm may have been summed in 16 bits, and in another order


class Basis(IntEnum):
    """What a link rests on, from the weakest to the surest."""

    NONE = 0
    ORDER = 1  # it came just before, and nothing else is known
    FIGURES = 2
    CHECKSUM = 3
    RECORDED = 4  # the recorder gave both one number


class Identity(NamedTuple):
    """Rows that are `usable` hold one tensor if their keys are equal, and their norms about so."""

    basis: Basis
    usable: Array
    keys: Array
    is_unique: Array  # its key means this tensor in other steps and on other ranks too


def identities(table: Measurements, side: Side, rows: Array | slice = slice(None)) -> Iterator[Identity]:
    """The ways to tell, the surest first. Each is for the rows that those before it left without a match."""
    low, high = side.min[rows], side.max[rows]
    is_numbered, has_checksum, has_figures = side.tensor[rows] >= 0, side.text.codes[rows] > 0, ~np.isnan(low)
    nowhere = np.zeros(len(low), bool)
    # Zeros, ones, masks and token ids have the same extremes wherever they turn up.
    has_fractions = has_figures & ((np.rint(low) != low) | (np.rint(high) != high))
    if is_numbered.any():
        yield Identity(Basis.RECORDED, is_numbered, digest(rows, side.tensor), nowhere)
    if has_checksum.any():
        is_distinct = ~has_figures | (low != high) | has_fractions
        yield Identity(Basis.CHECKSUM, has_checksum, digest(rows, table.numel, side.text.codes), is_distinct)
    sizes = digest(rows, table.numel, side.nonfinite)
    if has_figures.any():
        extremes = digest(rows, side.min, side.max, start=sizes)
        is_distinct = has_fractions | has_figures & (low != high) & ~np.isnan(side.norm[rows])
        yield Identity(
            Basis.FIGURES, has_figures, digest(rows, side.mean, side.norm, start=extremes), is_distinct
        )
        if has_fractions.any():
            # A transpose that was not recorded changes the last digits of a sum, but not the extremes.
            yield Identity(Basis.FIGURES, has_fractions, extremes, nowhere)
    if (is_unknown := ~(is_numbered | has_checksum | has_figures)).any():
        yield Identity(Basis.ORDER, is_unknown, sizes, nowhere)


def have_like_norms(side: Side, first: Array, second: Array) -> Array:
    """Also true where the dump has no norms."""
    with np.errstate(invalid="ignore"):
        alike: Array = ~(np.abs(side.norm[first] - side.norm[second]) > _SAME_NORM * side.norm[first])
    return alike
