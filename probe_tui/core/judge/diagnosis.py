"""Diagnosis: where the difference starts, and which rows merely inherit it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from probe_tui.core.judge.blame import Blame, Diagnosis, Lead
from probe_tui.core.judge.growth import Flow
from probe_tui.core.judge.origins import call_lead
from probe_tui.core.judge.sources import SourceFinder
from probe_tui.core.report.reasons import to_suspect
from probe_tui.core.table.columns import Cause
from probe_tui.core.table.table import Table

MAX_SUSPECTS = 10
_RUNNERS_UP = 3
_RUNNER_UP_SHARE = 0.5  # of the top suspect's growth
_CALLS_CONSIDERED = 40


def diagnose(table: Table) -> Diagnosis:
    """Fills in `cause`."""
    if not len(table):
        table["cause"] = np.zeros(0, np.uint8)
        return Diagnosis()
    flow = Flow(table)
    finder = SourceFinder(flow)
    sources = finder.find() if table["failing"].any() else []
    cause = np.where(table["failing"] & ~finder.unrelated, Cause.INHERITED, Cause.NONE).astype(np.uint8)
    cause[[lead.row for lead in sources]] = Cause.SOURCE
    table["cause"] = cause

    suspects = [to_suspect(table, lead, True) for lead in sources[:MAX_SUSPECTS]]
    others = islice(_runners_up(flow, sources), min(_RUNNERS_UP, MAX_SUSPECTS - len(suspects)))
    suspects += [to_suspect(table, lead, False) for lead in others]
    faults = sum(lead.blame != Blame.UNREADABLE for lead in sources)
    return Diagnosis(tuple(suspects), faults, _first_difference(table))


def _runners_up(flow: Flow, sources: list[Lead]) -> Iterator[Lead]:
    """Where error grows most: anywhere in a passing run, otherwise before the first failing row."""
    table = flow.table
    candidates = (flow.growth > 1) & (flow.worst_output >= 0)
    if sources:
        if sources[0].blame not in (Blame.CALL, Blame.INPUT) or table.single:
            return
        onset = table.position[table["failing"]].min()
        candidates &= (table.position[flow.first_row] <= onset) & (
            flow.growth >= _RUNNER_UP_SHARE * sources[0].growth
        )
    calls = np.flatnonzero(candidates)
    named = {table["name"][lead.row] for lead in sources}
    for call in calls[np.argsort(-flow.growth[calls], kind="stable")][:_CALLS_CONSIDERED].tolist():
        lead = call_lead(flow, call)
        if table["name"][lead.row] not in named:
            named.add(table["name"][lead.row])
            yield lead


def _first_difference(table: Table) -> int | None:
    differs = (
        (table["n_diff"] > 0) | (table["error"] > 0) | table["checksum_differs"] | table["nonfinite_differs"]
    )
    rows = np.flatnonzero(differs & ~table["excused"])
    return int(rows[table.position[rows].argmin()]) if len(rows) else None
