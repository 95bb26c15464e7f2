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
    nowhere = np.zeros(len(table), bool)
    has_figures = ~np.isnan(side.min)
    # Zeros, ones, masks and token ids have the same extremes wherever they turn up.
    has_fractions = has_figures & ((np.rint(side.min) != side.min) | (np.rint(side.max) != side.max))
    is_distinct = has_fractions | has_figures & (side.min != side.max) & ~np.isnan(side.norm)
    extremes = (table.numel, side.nonfinite, side.min, side.max)
    ways = (
        (Basis.RECORDED, side.tensor >= 0, (side.tensor,), nowhere),
        (
            Basis.CHECKSUM,
            side.text.is_set,
            (table.numel, side.text.codes),
            ~has_figures | (side.min != side.max) | has_fractions,
        ),
        (Basis.FIGURES, has_figures, (*extremes, side.mean, side.norm), is_distinct),
        # A transpose that was not recorded changes the last digits of a sum, but not the extremes.
        (Basis.FIGURES, has_fractions, extremes, nowhere),
        (
            Basis.ORDER,
            ~has_figures & ~side.text.is_set & (side.tensor < 0),
            (table.numel, side.nonfinite),
            nowhere,
        ),
    )
    for basis, usable, columns, is_unique in ways:
        if usable[rows].any():
            yield Identity(basis, usable[rows], digest(rows, *columns), is_unique[rows])


def have_like_norms(side: Side, first: Array, second: Array) -> Array:
    """Also true where the dump has no norms."""
    with np.errstate(invalid="ignore"):
        alike: Array = ~(np.abs(side.norm[first] - side.norm[second]) > _SAME_NORM * side.norm[first])
    return alike
