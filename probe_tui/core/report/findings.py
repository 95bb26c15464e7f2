"""What the table as a whole shows, although no single row fails for it."""

from collections.abc import Iterator

import numpy as np

from probe_tui.core.phrases import counted, format_numbers
from probe_tui.core.query.notes import ranks_of
from probe_tui.core.report.replicas import why_not_judged
from probe_tui.core.report.results import Results
from probe_tui.core.report.training import unseen_optimizer
from probe_tui.core.report.unpaired import explain_unpaired, little_pairs, misread_mappings
from probe_tui.core.report.wording import place
from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LossNotice

_NAMED_ROWS = 5


def findings(table: Table) -> Iterator[str]:
    yield from _lone_keys(table)
    if table.half_printed.any():
        rows = table.in_order(table.half_printed)
        yield LossNotice(
            f"in {counted(len(rows), 'row')}, one log lacks half or more of the cells that the other "
            f"printed, first in {table.name[rows[0]]}"
        )
    if not table.setup.reference:
        yield from _shared_nonfinite(table)
    for side in table.sides:
        if side.ranks_disagree.any():
            rows = table.in_order(side.ranks_disagree)
            steps = format_numbers(table.step[rows].tolist())
            yield f"{ranks_of(side)} disagree at step {steps}, first about {table.name[rows[0]]}"


def closing_notices(results: Results, categories: set[str]) -> Iterator[str]:
    """What can be said only once everything is read. `categories` are all that the dumps have."""
    table, options = results.table, results.options
    yield from misread_mappings(table, options.renames)
    if options.replicas:
        yield from why_not_judged(table)
    elif little_pairs(table):
        yield from explain_unpaired(table, [run.format for run in results.runs])
    yield from unseen_optimizer(table)
    for name in sorted(options.categories - {category.lower() for category in categories}):
        yield f"--category {name}: the dumps have only {', '.join(sorted(categories))}"
    if options.noise is None:
        return
    if options.noise.path.resolve() == results.runs[-1].path.resolve():
        yield "--noise names the test run, which then excuses its own errors"
    rounded = (table.budget > 0) & ~table.scalar
    if uncovered := np.count_nonzero(rounded & ~table.has_noise):
        yield f"{uncovered:,} of {rounded.sum():,} rows have no usable noise, and keep their budget"


def has_lone_keys(table: Table) -> Array:
    lone: Array = (table.golden.lone_keys > 0) | (table.test.lone_keys > 0)
    return lone


def _lone_keys(table: Table) -> Iterator[str]:
    rows = table.in_order(has_lone_keys(table))
    for row in rows[:_NAMED_ROWS].tolist():
        golden, test = (counted(int(side.lone_keys[row]), "key") for side in table.sides)
        yield f"{place(table, row)} {table.name[row]}: {golden} only in golden, {test} only in test"
    if len(rows) > _NAMED_ROWS:
        yield f"{counted(len(rows) - _NAMED_ROWS, 'more table')} with such keys; filter: coverage<1"


def _shared_nonfinite(table: Table) -> Iterator[str]:
    shared = table.golden.has_unexpected_nonfinite & table.test.has_unexpected_nonfinite & ~table.arbitrary
    if len(rows := table.in_order(shared & (table.verdict <= Verdict.CLOSE))):
        first = f"{table.name[rows[0]]} {place(table, rows[0])}".strip()
        yield f"both runs hold the same NaN or Inf in {counted(len(rows), 'row')}, first in {first}"
