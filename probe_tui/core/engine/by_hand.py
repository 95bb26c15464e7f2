"""Compares two arrays that the user has chosen, as a table of one row."""

from dataclasses import dataclass, replace

import numpy as np

from probe_tui.core.engine.explain_jobs import plan_closer_looks, plan_explanations
from probe_tui.core.judge.by_hand import Origin, judge_by_hand
from probe_tui.core.judge.precision import PRECISIONS
from probe_tui.core.measure.evidence import Unread, of_arrays
from probe_tui.core.report.progress import Progress
from probe_tui.core.report.results import Results
from probe_tui.core.table.batch import Batch, BlockRows, updates_from
from probe_tui.core.table.columns import SIDES, Evidence, PairedBy
from probe_tui.core.table.schema import MATCH, MEASURE
from probe_tui.core.table.setup import Setup
from probe_tui.core.table.store import Store
from probe_tui.parsers.model.lazy import ArrayRef


@dataclass(frozen=True)
class HandPair:
    golden: ArrayRef
    test: ArrayRef
    names: tuple[str, str]
    layout: str = ""
    rows: tuple[int, ...] = ()  # that the arrays come from, which tell how they were rounded
    scale: float = 1.0
    is_foreign: bool = False  # the arrays may have nothing to do with those rows


def compare_by_hand(pair: HandPair, results: Results) -> Results:
    table, arrays = results.table, of_arrays(pair.golden, pair.test)
    options = replace(results.options, noise=None, replay=False, precision=_precision(results, pair.rows))
    is_computed = not pair.rows or any(
        table.call[row] >= 0 or table.input_error[row] >= 0 for row in pair.rows
    )
    assumed = f"judged as {options.precision}" * bool(pair.is_foreign and options.precision)
    matched = {
        "name": pair.names[0],
        "test_name": pair.names[1],
        "category": "by hand",
        "paired_by": PairedBy.HAND,
        "layout": ", ".join(filter(None, (pair.layout, assumed))),
        "scale": pair.scale,
        "ordered": is_computed,
        **{f"{side}_present": True for side in SIDES},
    }
    # What a log says of its dtype is not in its cells.
    stated = {
        f"{side}_dtype": table.column(f"{side}_dtype")[row]
        for side, array, row in zip(
            SIDES, (pair.golden, pair.test), pair.rows[:1] + pair.rows[-1:], strict=False
        )
        if array.printed
    }
    figures = Unread(0, arrays, SIDES, ("", ""), 0, pair.scale, "", 0.0).measure(options.tolerance)
    measured = Batch.from_rows(MEASURE, [{"best_evidence": Evidence.VALUES, **stated}])
    store = Store()
    updates = updates_from(MEASURE, {0: figures})
    store.append(BlockRows(Batch.from_rows(MATCH, [matched]), measured, updates, pages=[[arrays]]))
    setup = Setup(tolerance=table.setup.tolerance)
    origin = Origin.of(table, pair.rows[-1]) if pair.rows and not pair.is_foreign else None

    def judged() -> Results:
        with np.errstate(all="ignore"):
            diagnosis = judge_by_hand(store.snapshot(setup), options, origin)
        return Results(results.runs, options, diagnosis, (), Progress(1, 1, 1, 1, done=True), ())

    first = judged()
    for job in (*plan_explanations(first, ())[1], *plan_closer_looks(first)):
        store.update(job.run())
    return judged()


def _precision(results: Results, rows: tuple[int, ...]) -> str | None:
    """An expression or a prompt may have widened the values, which then hide what they were computed in."""
    table = results.table
    eps = max((float(table.eps[row]) for row in rows if table.eps[row] > 0), default=0.0)
    named = (name for name in ("fp16", "bf16", "fp8") if PRECISIONS[name].eps == eps)
    return results.options.precision or next(named, None)
