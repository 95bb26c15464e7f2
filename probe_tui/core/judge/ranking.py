"""Ranks the weights of a model in which many are a little off, as after quantisation."""

import numpy as np

from probe_tui.core.judge.blame import MAX_SUSPECTS, Blame, Lead
from probe_tui.core.match.names import names_weight
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_MANY = 6
_RELATED = 0.5  # another model's weights are further off


def ranked_weights(table: Table) -> Array:
    """The first step's wrong weights, the worst first. Empty unless they are many, and only noisy."""
    rows = np.flatnonzero(
        (table.verdict == Verdict.DIFFERS)
        & (table.rel_l2 > 0)
        & np.isin(table.role, (Role.NONE, Role.PARAMETER))
    )
    rows = rows[table.step[rows] == table.step.min(initial=1 << 62)]
    rows = rows[(table.role[rows] == Role.PARAMETER) | table.name.take(rows).compacted().map(names_weight)]
    rows = rows[np.argsort(-table.rel_l2[rows], kind="stable")]
    rows = rows[np.sort(np.unique(table.name.codes[rows], return_index=True)[1])]  # once for all ranks
    errors = table.rel_l2[rows]
    has_direction = 2 * np.abs(table.slope[rows]) > errors
    is_noise = len(rows) >= _MANY and np.median(errors) < _RELATED and 2 * has_direction.sum() < len(rows)
    ranked: Array = rows if is_noise else rows[:0]
    return ranked


def with_ranking(table: Table, leads: list[Lead]) -> tuple[list[Lead], int]:
    """Puts the ranking in the place of those weights' own leads. Also gives the number of faults."""
    rows = ranked_weights(table)
    replaced = np.isin([lead.row for lead in leads], rows) | np.isin([lead.alias for lead in leads], rows)
    if not replaced.any():
        return leads, len(leads)
    ranking = [Lead(row, Blame.RANKED, row, others=len(rows) - 1) for row in rows[:MAX_SUSPECTS].tolist()]
    at = int(replaced.argmax())
    rest = [lead for lead, is_replaced in zip(leads, replaced, strict=True) if not is_replaced]
    return rest[:at] + ranking + rest[at:], len(rest) + 1
