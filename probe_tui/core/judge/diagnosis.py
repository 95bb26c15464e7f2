"""Diagnosis: where the difference starts, and which rows merely inherit it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from probe_tui.core.judge.blame import Blame, Diagnosis, Lead
from probe_tui.core.judge.growth import Growth
from probe_tui.core.judge.origins import call_lead
from probe_tui.core.judge.sources import SourceFinder
from probe_tui.core.table.columns import Cause, Verdict
from probe_tui.core.table.schema import BLAME
from probe_tui.core.table.table import Table

_RUNNERS_UP = 3
_RUNNER_UP_SHARE = 0.5  # of the top suspect's growth
_CALLS_CONSIDERED = 40


def diagnose(table: Table) -> Diagnosis:
    if not len(table):
        return Diagnosis(table.with_columns(BLAME, cause=np.zeros(0)))
    growth = Growth(table)
    finder = SourceFinder(growth)
    sources = finder.find() if table.failing.any() else []
    cause = np.where(table.failing & ~finder.unrelated, Cause.INHERITED, Cause.NONE).astype(np.uint8)
    cause[[lead.row for lead in sources]] = Cause.SOURCE
    runners_up = list(islice(_runners_up(growth, sources), _RUNNERS_UP))
    faults = sum(lead.blame != Blame.UNREADABLE for lead in sources)
    return Diagnosis(
        table.with_columns(BLAME, cause=cause), sources, faults, runners_up, _first_difference(table)
    )


def diagnose_replay(table: Table) -> Diagnosis:
    """Each call had its own inputs, so each wrong one is a source. The worst comes first."""
    rows = table.in_order(table.failing)
    verdict = table.verdict[rows]
    with np.errstate(all="ignore"):
        excess = table.error[rows] / table.budget[rows]
    excess = np.where(verdict == Verdict.DIFFERS, excess, np.where(verdict == Verdict.UNREADABLE, 0, np.inf))
    worst: dict[tuple[int, int], Lead] = {}  # once for all its steps
    for row in rows[np.argsort(-excess, kind="stable")].tolist():
        name = table.call_name.codes[row] or -table.name.codes[row]
        worst.setdefault((int(table.category.codes[row]), int(name)), Lead(row, Blame.REPLAY, row))
    cause = np.where(table.failing, Cause.SOURCE, Cause.NONE)
    faults = sum(int(table.verdict[lead.row]) != Verdict.UNREADABLE for lead in worst.values())
    return Diagnosis(table.with_columns(BLAME, cause=cause), list(worst.values()), faults)


def _runners_up(growth: Growth, sources: list[Lead]) -> Iterator[Lead]:
    """Where error grows most: anywhere in a passing run, otherwise before the first failing row."""
    table = growth.table
    candidates = (growth.factor > 1) & (growth.worst_output >= 0)
    if sources:
        if sources[0].blame not in (Blame.CALL, Blame.INPUT) or np.isnan(table.error).all():
            return
        onset = table.position[table.failing].min()
        candidates &= (table.position[growth.first_row] <= onset) & (
            growth.factor >= _RUNNER_UP_SHARE * sources[0].growth
        )
    calls = np.flatnonzero(candidates)
    named = {table.name.codes[lead.row] for lead in sources}
    for call in calls[np.argsort(-growth.factor[calls], kind="stable")][:_CALLS_CONSIDERED].tolist():
        lead = call_lead(growth, call)
        if table.name.codes[lead.row] not in named:
            named.add(table.name.codes[lead.row])
            yield lead


def _first_difference(table: Table) -> int | None:
    differs = (table.n_diff > 0) | (table.error > 0) | table.checksum_differs | table.nonfinite_differs
    return table.first_in_order(differs & ~table.excused)
