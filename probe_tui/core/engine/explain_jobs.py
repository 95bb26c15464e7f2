"""Chooses the failing rows whose kind is worked out, and the jobs that do it."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from probe_tui.core.engine.scheduler import Job
from probe_tui.core.explain.attempts import SAMPLE_ELEMENTS, explain_arrays
from probe_tui.core.explain.case import Case, Explanation
from probe_tui.core.explain.from_statistics import explain_statistics
from probe_tui.core.flow.copies import tensor_keys
from probe_tui.core.report.results import Results
from probe_tui.core.table.batch import Update, updates_from
from probe_tui.core.table.columns import Evidence, Verdict
from probe_tui.core.table.schema import EXPLAIN
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import ArrayRef

# Where every row fails, the first ones say all there is to say.
MAX_ROWS = 500
MAX_ELEMENTS = 1 << 23
_JOB_ELEMENTS = 1 << 20
_ELEMENTS_PER_ROW = 1 << 12  # the fixed cost of trying every kind
_EXPLAINABLE = (Verdict.DIFFERS, Verdict.NONFINITE, Verdict.SHAPE)


@dataclass
class _Item:
    rows: list[int]  # the tensor and its copies
    golden: ArrayRef
    test: ArrayRef
    case: Case
    worst: tuple[int, ...]
    gap_norm: float


@dataclass
class ExplainJob(Job):
    items: list[_Item]
    step: int | None = None
    rank: int | None = None

    def run(self) -> list[Update]:
        return _updates((item.rows, self._explain(item)) for item in self.items)

    def failed(self, reason: str) -> list[Update]:
        return []  # the verdicts stand without a kind

    def split(self) -> Sequence[Job]:
        return [ExplainJob([item]) for item in self.items]

    def _explain(self, item: _Item) -> Explanation | None:
        with unless_unreadable():
            return explain_arrays(
                item.golden.resolve(), item.test.resolve(), item.case, item.worst, item.gap_norm
            )
        return None


def _updates(found: Iterator[tuple[list[int], Explanation | None]]) -> list[Update]:
    return updates_from(
        EXPLAIN,
        {row: {"explained_kind": e.kind, "explanation": e.note} for rows, e in found if e for row in rows},
    )


def plan_explanations(
    results: Results, rank_counts: tuple[int, ...]
) -> tuple[list[Update], list[ExplainJob]]:
    """What statistics show at once, and the jobs for the rows that have values. Suspects go first."""
    table, options = results.table, results.options
    failing = table.in_order(table.failing & np.isin(table.verdict, _EXPLAINABLE) & ~table.scalar)
    if not len(failing):
        return [], []
    suspects = [row for suspect in results.suspects for row in (suspect.row, suspect.focus)]
    rows = np.concatenate([np.array(suspects, np.int64)[np.isin(suspects, failing)], failing[: 8 * MAX_ROWS]])
    keys = tensor_keys(table, rows) ^ digest(
        rows,
        table.error,
        *(texts.codes for texts in (table.golden.shape, table.test.shape, table.worst_index)),
    )
    copies: dict[int, list[int]] = {}
    for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
        copies.setdefault(key, []).append(row)

    loss_scales = (*np.unique(table.scale).tolist(), options.loss_scale or 1.0)
    at_once, jobs, spent = [], [ExplainJob([])], 0
    for group in list(copies.values())[:MAX_ROWS]:
        row = group[0]
        case = _case(table, row, rank_counts, loss_scales)
        if table.evidence[row] in (Evidence.STATISTICS, Evidence.SIGNS, Evidence.CHECKSUM):
            at_once.append((group, explain_statistics(table, row, case)))
        elif (spent < MAX_ELEMENTS or row in suspects) and (item := _item(table, group, case)):
            before, spent = (
                spent,
                spent + _ELEMENTS_PER_ROW + min(int(table.numel[row]), 2 * SAMPLE_ELEMENTS),
            )
            jobs[-1].items.append(item)
            if spent // _JOB_ELEMENTS > before // _JOB_ELEMENTS:
                jobs.append(ExplainJob([]))
    return _updates(iter(at_once)), [job for job in jobs if job.items]


def _case(table: Table, row: int, rank_counts: tuple[int, ...], loss_scales: tuple[float, ...]) -> Case:
    magnitude = float(table.golden.magnitude(row))
    error = math.inf if table.verdict[row] != Verdict.DIFFERS else float(table.error[row])
    return Case(
        float(table.rounding[row]),
        error,
        magnitude,
        table.test.dtype[row],
        float(table.scale[row]),
        rank_counts,
        loss_scales,
        bool(table.gradient[row]),
    )


def _item(table: Table, rows: list[int], case: Case) -> _Item | None:
    row = rows[0]
    pair = table.arrays(row)
    golden, test = pair.golden, pair.test
    if golden is None or test is None or golden.printed or test.printed:
        return None
    if not table.n_diff[row] > 0 and table.verdict[row] != Verdict.SHAPE:  # too few keys are shared
        return None
    gap_norm = float(table.rel_l2[row] * table.golden.norm[row])
    return _Item(rows, golden, test, case, tuple(json.loads(table.worst_index[row] or "[]")), gap_norm)
