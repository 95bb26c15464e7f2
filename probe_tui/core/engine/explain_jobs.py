"""Chooses the failing rows whose kind is worked out, and the jobs that do it."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from probe_tui.core.engine.array_files import files_of_pair
from probe_tui.core.engine.scheduler import Job
from probe_tui.core.explain.attempts import SAMPLE_ELEMENTS, explain_arrays
from probe_tui.core.explain.case import Case, Explanation
from probe_tui.core.explain.from_statistics import explain_statistics
from probe_tui.core.explain.location import Locate
from probe_tui.core.explain.logits import MAX_VOCABULARY, CompareLogits, names_logits
from probe_tui.core.flow.copies import tensor_keys
from probe_tui.core.judge.blame import MAX_SUSPECTS
from probe_tui.core.measure.values import Figures
from probe_tui.core.table.array_pairs import ArrayPair
from probe_tui.core.table.batch import Update, updates_from
from probe_tui.core.table.columns import Evidence, Figure, Verdict
from probe_tui.core.table.schema import EXPLAIN
from probe_tui.core.table.table import Table
from probe_tui.parsers.containers import map_with_files_open
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import ArrayRef
from probe_tui.parsers.model.slots import Role

if TYPE_CHECKING:
    from probe_tui.core.report.results import Results

# Where every row fails, the first ones say all there is to say.
MAX_ROWS = 500
MAX_ELEMENTS = 1 << 23
_MOST_LOGITS = 16  # tensors; in a long generation the first change matters
_JOB_ELEMENTS = 1 << 20
_ELEMENTS_PER_ROW = 1 << 12  # the fixed cost of trying every kind
_ROWS_UNPACKED = 32  # at a time, since neighbours share a page
_WITHOUT_VALUES = (Evidence.STATISTICS, Evidence.SIGNS, Evidence.CHECKSUM)
_EXPLAINABLE = (Verdict.DIFFERS, Verdict.NONFINITE, Verdict.SHAPE)


@dataclass
class _FindKind:
    rows: list[int]  # the tensor and its copies
    golden: ArrayRef
    test: ArrayRef
    case: Case
    worst: tuple[int, ...]
    gap_norm: float

    def run(self) -> Figures:
        golden, test = self.golden.resolve(), self.test.resolve()
        return _columns(explain_arrays(golden, test, self.case, self.worst, self.gap_norm))


@dataclass
class ExplainJob(Job):
    items: list[_FindKind | Locate | CompareLogits]
    step: int | None = None
    rank: int | None = None

    def run(self) -> list[Update]:
        def look(item: _FindKind | Locate | CompareLogits) -> tuple[list[int], Figures]:
            with unless_unreadable(), np.errstate(all="ignore"):
                return item.rows, item.run()
            return item.rows, {}

        return _updates(map_with_files_open(look, self.items, files_of_pair))

    def failed(self, reason: str) -> list[Update]:
        return []  # the verdicts stand without a kind

    def split(self) -> Sequence[Job]:
        return [ExplainJob([item]) for item in self.items]


def _columns(found: Explanation | None) -> Figures:
    return {"explained_kind": found.kind, "explanation": found.note} if found else {}


def _updates(found: list[tuple[list[int], Figures]]) -> list[Update]:
    return updates_from(EXPLAIN, {row: columns for rows, columns in found if columns for row in rows})


def plan_closer_looks(results: "Results") -> list[ExplainJob]:
    """Reads the suspects again, to say where their error lies, and the logits."""
    table, items = results.table, list[Locate | CompareLogits]()
    leads = results.diagnosis.sources[:MAX_SUSPECTS]
    for row in dict.fromkeys(row for lead in leads for row in (lead.row, lead.alias) if row >= 0):
        if table.verdict[row] == Verdict.DIFFERS and table.eps[row] > 0 and (pair := _values(table, row)):
            name = table.telling_name(row)
            items.append(Locate([row], *pair, float(table.scale[row]), name, float(table.visible[row])))
    rows = np.flatnonzero(
        ~np.isnan(table.median_error) & ~table.gradient & np.isin(table.role, (Role.NONE, Role.OUTPUT))
    )
    rows = rows[table.name.take(rows).compacted().map(names_logits)]
    last_of_block = rows[np.diff(table.block[rows], append=-1) != 0]
    for row in last_of_block[np.argsort(table.step[last_of_block], kind="stable")][:_MOST_LOGITS].tolist():
        shape = json.loads(table.golden.shape[row] or "[]")
        if shape and 1 < shape[-1] <= MAX_VOCABULARY and (pair := _values(table, row)):
            items.append(CompareLogits([row], *pair))
    return [ExplainJob([item]) for item in items]


def _values(table: Table, row: int) -> tuple[ArrayRef, ArrayRef] | None:
    """Where both sides hold all of a tensor's values, and those differ."""
    if table.scalar[row] or table.evidence[row] != Evidence.VALUES:
        return None
    pair = table.arrays(row)
    golden, test = pair.golden, pair.test
    if golden is None or test is None or golden.printed or test.printed:
        return None
    return (golden, test) if table.n_diff[row] > 0 else None  # or else too few keys are shared


def plan_explanations(
    results: "Results", rank_counts: tuple[int, ...]
) -> tuple[list[Update], list[ExplainJob]]:
    """What statistics show at once, and the jobs for the rows that have values. Suspects go first."""
    table, options = results.table, results.options
    failing = table.in_order(
        table.failing & np.isin(table.verdict, _EXPLAINABLE) & ~table.scalar & ~table.is_misfit
    )
    if not len(failing):
        return [], []
    suspects = [row for suspect in results.suspects for row in (suspect.row, suspect.focus)]
    rows = np.concatenate([np.array(suspects, np.int64)[np.isin(suspects, failing)], failing[: 8 * MAX_ROWS]])
    texts = (text.codes for text in (table.golden.shape, table.test.shape, table.worst_index))
    keys = digest(rows, table.error, *texts, start=tensor_keys(table, rows))
    copies: dict[int, list[int]] = {}
    for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
        copies.setdefault(key, []).append(row)

    loss_scales = (*np.unique(table.scale).tolist(), options.loss_scale or 1.0)
    at_once, jobs, spent = [], [ExplainJob([])], 0
    groups, pairs = list(copies.values())[:MAX_ROWS], dict[int, ArrayPair]()
    for at, group in enumerate(groups):
        row = group[0]
        has_arrays = int(table.evidence[row]) not in _WITHOUT_VALUES
        if has_arrays and spent >= MAX_ELEMENTS and row not in suspects:
            continue
        case = _case(table, row, rank_counts, loss_scales)
        if not has_arrays:
            at_once.append((group, _columns(explain_statistics(table, row, case))))
            continue
        if row not in pairs:
            pairs = table.arrays_of(later[0] for later in groups[at : at + _ROWS_UNPACKED])
        if item := _item(table, group, pairs[row], case):
            before, spent = (
                spent,
                spent + _ELEMENTS_PER_ROW + min(int(table.numel[row]), 2 * SAMPLE_ELEMENTS),
            )
            jobs[-1].items.append(item)
            if spent // _JOB_ELEMENTS > before // _JOB_ELEMENTS:
                jobs.append(ExplainJob([]))
    return _updates(at_once), [job for job in jobs if job.items]


def _case(table: Table, row: int, rank_counts: tuple[int, ...], loss_scales: tuple[float, ...]) -> Case:
    magnitude = float(table.golden.magnitude(row))
    error = (
        math.inf
        if int(table.verdict[row]) != Verdict.DIFFERS
        else float(np.fmax(table.error[row], table.measured_error[row]))
    )
    return Case(
        float(table.rounding[row]),
        error,
        magnitude,
        table.test.dtype[row],
        float(table.scale[row]),
        rank_counts,
        loss_scales,
        bool(table.gradient[row]),
        int(table.figure[row]) == Figure.WORST_ROW,
        abs(float(table.test.magnitude(row) / table.scale[row])),
        bool(table.test.zero[row] != 0),
    )


def _item(table: Table, rows: list[int], pair: ArrayPair, case: Case) -> _FindKind | None:
    row, golden, test = rows[0], pair.golden, pair.test
    if golden is None or test is None or golden.printed or test.printed:
        return None
    if not table.n_diff[row] > 0 and table.verdict[row] != Verdict.SHAPE:  # too few keys are shared
        return None
    gap_norm = float(table.rel_l2[row] * table.golden.norm[row])
    return _FindKind(rows, golden, test, case, tuple(json.loads(table.worst_index[row] or "[]")), gap_norm)
