"""Finds the updates and the optimizer state that one run lacks, although its dump could have held them."""

import numpy as np

from probe_tui.core.table.columns import UpdateBasis
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part, Role


def missing_updates(table: Measurements) -> Array:
    missing = np.zeros(len(table), bool)
    if len(table.sides) < 2 or not table.part.any():
        return missing
    is_after, is_state = table.part == Part.AFTER, table.part == Part.STATE
    for own, other in (table.sides, table.sides[::-1]):
        is_lone = own.present & ~other.present
        has_state = np.isin(table.call, table.call[is_state & other.present])
        is_updated = np.isin(table.call, table.call[is_after & other.present])
        # An optimizer that never shows a state may keep it elsewhere, unless its update proves otherwise.
        is_shown = np.isin(table.call, table.call[table.update_basis == UpdateBasis.REPLAYED])
        is_shown |= (is_state & other.present).any()
        missing |= is_lone & is_state & is_updated & ~has_state & is_shown & (own.magnitude() > 0)
        if not (other.present & (is_after | (table.part == Part.SKIPPED))).any():
            continue  # its dump holds no updates at all
        # Where each run has updates that the other lacks, their weights just have other names.
        has_others = np.isin(table.step, table.step[is_after & other.present & ~own.present])
        places = table.step << 20 | table.rank + 1
        has_step = np.isin(places, places[other.present]) | np.isin(
            table.step, table.step[other.present & (table.rank < 0)]
        )
        # An expert that a near-tie left without tokens has no gradient, like a module that was not recorded.
        is_unused = np.isin(
            table.module.codes,
            table.module.codes[is_lone & (table.role == Role.PARAMETER) & (table.part == 0)],
        )
        missing |= is_lone & is_after & has_step & ~has_others & ~is_unused
    return missing
