"""Words the comparison of logits."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from probe_tui.core.phrases import counted, number
from probe_tui.core.table.table import Table


class Logits(NamedTuple):
    """As the JSON report has it."""

    name: str
    positions: int
    top_changes: int
    first_change: Any  # an index without the last axis, or None
    kl_mean: float
    kl_max: float

    @property
    def brief(self) -> str:
        if not self.top_changes:
            return f"no top token changes (KL {number(self.kl_mean, 2)})"
        changes = f"{self.top_changes:,} of {self.positions:,}"
        return f"the top token changes at {changes} (KL {number(self.kl_mean, 2)})"

    @property
    def in_full(self) -> str:
        where = f"{self.top_changes:,} of {counted(self.positions, 'position')}"
        first = f", first at {json.dumps(self.first_change, separators=(',', ':'))}" * bool(self.first_change)
        return (
            f"the top token changes at {where}{first}; KL divergence {number(self.kl_mean, 2)} on average, "
            f"{number(self.kl_max, 2)} at most"
        )


def logits_row(table: Table) -> int | None:
    """The first logits whose top token changes, or else the first that were compared."""
    row = table.first_in_order(table.top_changes > 0)
    return table.first_in_order(~np.isnan(table.kl_mean)) if row is None else row


def logits_of(table: Table, row: int | None) -> Logits | None:
    if row is None or np.isnan(table.kl_mean[row]):
        return None
    leading, first = json.loads(table.golden.shape[row])[:-1], int(table.first_top_change[row])
    return Logits(
        table.name[row],
        math.prod(leading),
        int(table.top_changes[row]),
        list(map(int, np.unravel_index(first, leading))) if first >= 0 and leading else None,
        float(table.kl_mean[row]),
        float(table.kl_max[row]),
    )
