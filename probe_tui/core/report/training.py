"""What the first line of a passing training run says about drift, and about what was not judged."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.phrases import counted
from probe_tui.core.report.wording import percent
from probe_tui.core.table.columns import Doubt
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.slots import Part, Role


def drift(table: Table) -> Iterator[str]:
    if (row := table.first_in_order(table.doubt == Doubt.UNSEEN)) is not None:
        apart = _apart(table, table.step == table.step[row])
        yield f"updates that were not compared left the weights {apart} apart at step {table.step[row]}"
    if (is_drift := table.has_drifted | (table.doubt == Doubt.DRIFT) & (table.role == Role.PARAMETER)).any():
        last = int(
            table.step[is_drift & (table.role == Role.PARAMETER)].max(initial=table.step[is_drift].min())
        )
        yield f"healthy drift leaves the weights {_apart(table, table.step == last)} apart by step {last}"


def _apart(table: Table, chosen: Array) -> str:
    """All of them, as one vector."""
    rows = np.flatnonzero(
        chosen & (table.role == Role.PARAMETER) & np.isfinite(table.measured_drift + table.golden.norm)
    )
    norms = table.golden.norm[rows]
    return (
        percent(float(np.linalg.norm(norms * table.measured_drift[rows]) / np.linalg.norm(norms)))
        if norms.any()
        else "a little"
    )


def unseen_optimizer(table: Table) -> Iterator[str]:
    blind = [side.name for side in table.sides if not (side.present & (table.part == Part.AFTER)).any()]
    if len(blind) == 1 < len(table.sides):
        yield FirstLineNotice(f"the {blind[0]} dump holds no updates, so only the weights can show them")


def rerouted_tokens(table: Table) -> Iterator[str]:
    if len(rows := np.flatnonzero(table.rerouted_share > 0)):
        most = np.zeros(int(table.block.max()) + 1, int)
        np.maximum.at(most, table.block[rows], table.rerouted[rows])
        yield f"{counted(int(most.sum()), 'token')} set aside for a near-tie in the router"
