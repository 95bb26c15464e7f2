"""Verdict counts for the whole table and for each step, rank and category."""

from dataclasses import dataclass, field

import numpy as np

from probe_tui.core.query.modules import module_column
from probe_tui.core.query.scope import Scope, lineage
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

_FAILING = len(Verdict)  # counts[verdict] holds passing rows, and counts[_FAILING + verdict] failing ones
# How passing verdicts roll up: what is still unknown shows before what is fine.
_RANKS = {Verdict.IDENTICAL: 2, Verdict.FINITE: 2, Verdict.CLOSE: 3, Verdict.PENDING: 4}
PASSING_RANKS = np.array([_RANKS.get(verdict, 1) for verdict in Verdict])


@dataclass(frozen=True)
class Tally:
    counts: Array = field(default_factory=lambda: np.zeros(2 * _FAILING, np.int64))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def failing(self) -> int:
        return int(self.counts[_FAILING:].sum())

    def of(self, verdict: Verdict) -> int:
        return int(self.counts[verdict] + self.counts[_FAILING + verdict])

    def failing_of(self, verdict: Verdict) -> int:
        return int(self.counts[_FAILING + verdict])

    @property
    def judged(self) -> int:
        """Rows that passed on evidence, or failed."""
        return self.failing + sum(map(self.of, (Verdict.IDENTICAL, Verdict.CLOSE, Verdict.FINITE)))

    @property
    def worst(self) -> Verdict:
        """The worst failing verdict. If none fails: pending, or else the worst that was judged."""
        if self.failing:
            return Verdict(int(np.flatnonzero(self.counts[_FAILING:])[-1]))
        order = (Verdict.PENDING, Verdict.CLOSE, Verdict.FINITE, Verdict.IDENTICAL, *Verdict)
        return next((verdict for verdict in order if self.counts[verdict]), Verdict.PENDING)


def count_rows(table: Table, mask: Array | None = None) -> Tally:
    codes = _codes(table)
    return Tally(np.bincount(codes if mask is None else codes[mask], minlength=2 * _FAILING))


def count_scopes(table: Table) -> dict[Scope, Tally]:
    """Every node of the tree that has rows, parents before children, categories in cause order."""
    tallies = {Scope(): count_rows(table)}
    if not len(table):
        return tallies
    categories = table.category.values
    width = len(categories)
    groups = table.block.astype(np.int64) * width + table.category.codes
    _, first_rows, group_of = np.unique(groups, return_index=True, return_inverse=True)
    cells = np.bincount(group_of * 2 * _FAILING + _codes(table), minlength=len(first_rows) * 2 * _FAILING)
    counts = cells.reshape(len(first_rows), -1)
    steps, ranks, stages, codes = (
        column[first_rows] for column in (table.step, table.rank, table.stage, table.category.codes)
    )
    for group in np.lexsort((first_rows, stages, ranks, steps)).tolist():
        step, rank, category = int(steps[group]), int(ranks[group]), categories[codes[group]]
        for scope in (Scope(step), Scope(step, rank), Scope(step, rank, category)):
            before = tallies.get(scope)
            tallies[scope] = Tally(counts[group] if before is None else before.counts + counts[group])
    return tallies


def count_modules(table: Table) -> dict[Scope, Tally]:
    """Every module that has rows, with those inside it, in cause order."""
    tallies = {Scope(): count_rows(table)}
    column, to_path = module_column(table)
    words, first_places, group_of = np.unique(
        column.codes[table.order], return_index=True, return_inverse=True
    )
    cells = np.bincount(
        group_of * 2 * _FAILING + _codes(table)[table.order], minlength=len(words) * 2 * _FAILING
    )
    counts = cells.reshape(len(words), 2 * _FAILING)
    for group in np.argsort(first_places).tolist():
        for path in lineage(to_path(column.values[words[group]])):
            before = tallies.get(scope := Scope(module=path))
            tallies[scope] = Tally(counts[group] if before is None else before.counts + counts[group])
    return tallies


def _codes(table: Table) -> Array:
    codes: Array = table.verdict.astype(np.int64) + _FAILING * table.failing
    return codes
