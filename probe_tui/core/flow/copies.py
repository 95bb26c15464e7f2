"""Groups the rows that hold one tensor, such as an output and the inputs that it became."""

import numpy as np

from probe_tui.core.flow.identity import Basis, identities
from probe_tui.core.flow.producers import Flow
from probe_tui.core.table.table import Measurements, Table
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array

_SAME_ERROR = 0.01


def originals(table: Measurements, flows: list[Flow]) -> Array:
    """For each row, the output that it is a copy of on every side, or else the row itself."""
    producer = flows[0].producer
    is_copy = (flows[0].basis > Basis.ORDER) & (producer == flows[-1].producer) & ~table.excused[producer]
    # Equal figures do not prove that no element was moved on the way. An equal error does.
    error = np.where(np.isnan(table.rel_l2), table.measured_error, table.rel_l2)
    is_copy &= ~(np.abs(error - error[producer]) > _SAME_ERROR * error)
    for column in (table.state, table.checksum_differs, table.nonfinite_differs, table.n_diff > 0):
        is_copy &= column == column[producer]
    return np.where(is_copy, producer, np.arange(len(table)))


def tensor_keys(table: Measurements, rows: Array) -> Array:
    """Equal for rows of one block that hold the same tensor on every side, or a view of it."""
    keys, is_known = digest(rows, table.block), np.zeros(len(rows), bool)
    for side in table.sides:
        ours = np.zeros(len(rows), np.uint64)
        for way in identities(table, side, rows):  # a later way also knows views
            if way.basis != Basis.ORDER:
                ours = np.where(way.usable, way.keys, ours)
        keys, is_known = keys * np.uint64(31) + ours, is_known | (ours > 0)
    return np.where(is_known & (table.call[rows] >= 0) & ~table.scalar[rows], keys, rows.astype(np.uint64))


def distinct_failing(table: Table, mask: Array | None = None) -> Array:
    """The failing rows in cause order, less those that repeat an earlier tensor of their trace."""
    rows = table.in_order(table.failing if mask is None else table.failing & mask)
    keys = digest(rows, table.n_diff, table.verdict, start=tensor_keys(table, rows))
    distinct: Array = rows[np.sort(np.unique(keys, return_index=True)[1])]
    return distinct
