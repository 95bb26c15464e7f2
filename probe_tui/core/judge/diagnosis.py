"""Diagnosis: where the difference starts, and which rows merely inherit it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from probe_tui.core.judge.allowance import LIMIT
from probe_tui.core.judge.blame import Blame, Diagnosis, Lead
from probe_tui.core.judge.ranking import with_ranking
from probe_tui.core.judge.sources import LeadFinder
from probe_tui.core.judge.verdicts import Judgement
from probe_tui.core.table.columns import Cause, Verdict
from probe_tui.core.table.schema import BLAME
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array

_RUNNERS_UP = 3
_NEAR_MISS = 0.75  # of its allowance
_MOST_DAMAGED_FILES = 200


def diagnose(judgement: Judgement) -> Diagnosis:
    table = judgement.table
    leads = LeadFinder(judgement).leads() if judgement.inheritance.is_source.any() else []
    far = table.first_in_order(table.failing & (table.verdict == Verdict.UNCHECKED))
    if far is not None and all(table.position[far] < table.position[lead.row] for lead in leads):
        leads.insert(0, Lead(far, Blame.BUILD_UP, far))
    absent = _absent_rows(judgement)
    for row in _one_of_each(absent, table.verdict):
        lead = Lead(
            row, Blame.MISSING, row, others=int((table.verdict[absent] == table.verdict[row]).sum()) - 1
        )
        # A conversion may drop a weight on purpose, but not change one.
        is_last = (
            table.is_port[row]
            and not table.set_order[table.block == table.block[row]].any()
            and table.call[row] < 0
        )
        leads.insert(sum(is_last or table.position[other.row] < table.position[row] for other in leads), lead)
    leads, faults = with_ranking(table, _with_one_misfit(table, leads))
    # A damaged file says nothing about the model, so it comes last.
    unreadable = table.in_order(table.verdict == Verdict.UNREADABLE)
    leads += [Lead(row, Blame.UNREADABLE, row) for row in _one_of_each(unreadable, table.remark.codes)]

    is_apart = judgement.inheritance.is_source & (table.call < 0) & (judgement.growth.sets.turn < 0)
    cause = np.where(table.failing & ~is_apart, np.uint8(Cause.INHERITED), np.uint8(Cause.NONE))
    cause[absent] = cause[unreadable] = cause[table.is_misfit] = Cause.NONE
    cause[[lead.row for lead in leads]] = Cause.SOURCE
    runners_up = list(islice(_runners_up(table, leads), _RUNNERS_UP))
    flows = {side.name: flow for side, flow in zip(table.sides, judgement.inheritance.flows, strict=False)}
    return Diagnosis(table.with_columns(BLAME, cause=cause), leads, faults, runners_up, flows)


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


def _with_one_misfit(table: Table, leads: list[Lead]) -> list[Lead]:
    """All tensors that agree only in another layout are one fault, which comes after those in the values."""
    rows = table.in_order(table.is_misfit & (table.verdict == Verdict.SHAPE))
    return [*leads, *(Lead(row, Blame.LAYOUT, row, others=len(rows) - 1) for row in rows[:1].tolist())]


def _absent_rows(judgement: Judgement) -> Array:
    """A missing step, rank or tensor is a fault of its own, unless its trace had already gone wrong."""
    table = judgement.table
    is_lone = (
        np.isin(table.verdict, (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST)) & ~judgement.inheritance.is_source
    )
    rows = table.in_order(table.failing & is_lone & (table.part == 0))
    wrong = np.flatnonzero(table.failing & ~is_lone & (table.verdict != Verdict.UNREADABLE))
    first_wrong = np.full(int(table.block.max(initial=0)) + 1, len(table))
    first_wrong[table.block[wrong[::-1]]] = wrong[::-1]
    absent: Array = rows[(table.call[rows] < 0) | (rows < first_wrong[table.block[rows]])]
    return absent


def _one_of_each(rows: Array, column: Array) -> list[int]:
    return list(rows[np.sort(np.unique(column[rows], return_index=True)[1])][:_MOST_DAMAGED_FILES].tolist())


def _runners_up(table: Table, sources: list[Lead]) -> Iterator[Lead]:
    """Where the error grows most within its allowance: anywhere in a passing run, else before the fault."""
    excess = np.nan_to_num(table.error / table.budget, posinf=0) * (table.growth > 1) * ~table.failing
    if sources:
        excess *= (excess > _NEAR_MISS) & (table.position < table.position[sources[0].row])
        excess *= sources[0].blame in (Blame.CALL, Blame.INPUT)
    score = np.nan_to_num(excess * np.fmin(table.growth, LIMIT))
    while len(score) and score[row := int(score.argmax())] > 0:
        score[table.name.codes == table.name.codes[row]] = 0
        yield Lead(row, Blame.CALL, row)
