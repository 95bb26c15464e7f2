"""The first line and the report for training curves."""

import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from probe_tui.core.judge.curves import curve_rows, may_hide_a_fault
from probe_tui.core.phrases import counted, number
from probe_tui.core.query.curves import plot_curve
from probe_tui.core.report.curve_reasons import is_judged, step_of, steps_to_record
from probe_tui.core.report.results import Results
from probe_tui.core.report.wording import percent
from probe_tui.core.table.columns import Doubt, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import first_of

_NAMED = 3
_WIDTH, _HEIGHT = 66, 8
GLYPHS = " ox*"  # no point, golden's, the test's, both


def curve_headline(results: Results, caveats: Iterable[str]) -> str:
    table = results.table
    if results.tally.failing:
        return _where_they_part(results)
    if not results.progress.done:
        return "Reading…"
    if results.why_inconclusive:
        return f"Nothing could be judged: {results.why_inconclusive}"
    curves = [rows for rows in curve_rows(table) if is_judged(table, rows)]
    names = first_of([table.name[rows.start] for rows in curves], _NAMED + 1)
    is_agreed = (table.verdict <= Verdict.CLOSE) & (table.quantity <= Quantity.EVALUATION)
    unit = "logged line" if table.counted_from[0] < 0 else "step"
    first, last = table.step[is_agreed].min(), table.step[is_agreed].max()
    span = f"{unit}s {first} to {last}" if first < last else f"{unit} {first}"
    if len(table.sides) == 1:
        claim = f"No NaN or Inf{' that lasts' * bool(_is_skipped(table).any())} in {span} of {names}"
    elif (table.doubt == Doubt.FAR).any():
        claim = f"The curves drift apart gradually over {span}"
    elif not table.setup.tolerance and may_hide_a_fault(table):
        claim = f"The curves do not jump over {span}, but are too short to tell their gap from rounding"
    elif results.tally.of(Verdict.CLOSE):
        claim = f"The curves agree within {table.setup.tolerance or 'rounding'} over {span}"
    else:
        claim = f"The curves are equal over {span}: {names}"
    return "; ".join([claim, *_not_judged(table), *caveats, *_closeness(table, curves)])


def _where_they_part(results: Results) -> str:
    table, (first, *later) = results.table, results.suspects
    verdict, where = table.verdict[first.row], step_of(table, first.row)
    if verdict == Verdict.UNREADABLE:
        return f"Unreadable: {first.brief}"
    if verdict < Verdict.UNREADABLE:
        agreed = (table.verdict <= Verdict.CLOSE).any()
        line = (
            f"The curves agree until {first.brief}" if agreed else f"The curves share no step: {first.brief}"
        )
    elif len(table.sides) == 1:
        line = f"The first NaN or Inf is at {where}: {first.brief}"
    else:
        line = f"The curves part at {where}: {first.brief}"
    followers = [it for it in later if table.verdict[it.row] == Verdict.DIFFERS]
    if followers:
        line += f"; {followers[0].title} follows at {step_of(table, followers[0].row)}"
    for it in later:
        if table.verdict[it.row] == Verdict.NONFINITE and verdict != Verdict.NONFINITE:
            line += f"; at {step_of(table, it.row)}, {it.brief}"
            break
    steps = record_option(results)
    return line + f". Record with --steps {steps}" * bool(steps)


def record_option(results: Results) -> str | None:
    """What to give to `probe-record --steps`."""
    steps = steps_to_record(results.table, results.suspects[0].row) if results.suspects else None
    return steps and (f"{steps[0]}-{steps[1]}" if steps[0] < steps[1] else str(steps[0]))


def _is_skipped(table: Table) -> Array:
    is_skipped: Array = (table.verdict == Verdict.UNCHECKED) & (table.quantity == Quantity.NORM)
    is_skipped &= table.golden.nonfinite | table.test.nonfinite > 0
    return is_skipped


def _not_judged(table: Table) -> Iterator[str]:
    """What a pass does not cover."""
    shared = table.golden.has_unexpected_nonfinite & table.test.has_unexpected_nonfinite
    if (row := table.first_in_order(shared)) is not None:
        yield f"both have NaN or Inf, first in {table.name[row]} at {step_of(table, row)}"
    if (row := table.first_in_order(skipped := _is_skipped(table))) is not None:
        yield f"the loss scaler skips {counted(int(skipped.sum()), 'step')}, first {step_of(table, row)}"
    if (row := table.first_in_order(far := table.doubt == Doubt.FAR)) is not None:
        points = counted(int(far.sum()), "point")
        yield f"{points} too far apart to judge, first at {step_of(table, row)}"
    curves = curve_rows(table)
    unjudged = [
        rows for rows in curves if not is_judged(table, rows) and (table.verdict[rows] > Verdict.CLOSE).any()
    ]
    if unjudged:
        yield f"not judged: {first_of([table.name[rows.start] for rows in unjudged], _NAMED)}"
    for side, verdict in ((table.golden, Verdict.ONLY_GOLDEN), (table.test, Verdict.ONLY_TEST)):
        lone = [table.step[rows][table.verdict[rows] == verdict] for rows in curves if is_judged(table, rows)]
        if len(steps := np.unique(np.concatenate(lone))):
            span = (
                f"{len(steps):,} steps from {steps[0]} to {steps[-1]}"
                if len(steps) > 1
                else f"step {steps[0]}"
            )
            yield f"{span} in the {side.name} run only"


def _closeness(table: Table, curves: list[slice]) -> Iterator[str]:
    rows = next((it for it in curves if table.quantity[it.start] > Quantity.RATE), None)
    if rows is None or not (is_close := table.verdict[rows] == Verdict.CLOSE).any():
        return
    if (table.doubt[rows] == Doubt.FAR).any():
        return
    line = f"{table.name[rows.start]} is at most {percent(np.nanmax(table.error[rows]))} apart"
    visible = percent(np.median(table.budget[rows][is_close]))
    yield line if table.setup.tolerance else f"{line}, and a jump would show from about {visible}"


def what_to_record(results: Results) -> Iterator[str]:
    table = results.table
    if steps := record_option(results):
        yield "To find the cause, record these steps" + " of both runs, and compare the folders" * (
            len(table.sides) > 1
        )
        yield f"  probe-record -o FOLDER --steps {steps} script.py"
        if table.counted_from[0]:
            yield "  The curves count steps from 1, and the recorder from 0."
    elif results.suspects and table.counted_from[0] < 0:
        yield from textwrap.wrap(
            "The log has no steps, so its lines were counted. Line N is step N × logging_steps. "
            "To be told which steps to record, give trainer_state.json or the TensorBoard events.",
            98,
        )


def text_plots(results: Results) -> Iterator[list[str]]:
    """The curve that moved first, and the loss."""
    table, curves = results.table, curve_rows(results.table)
    marked = {table.block[it.row]: it.row for it in reversed(results.suspects)}
    chosen = [rows for rows in curves for it in results.suspects[:1] if rows.start <= it.row < rows.stop]
    chosen += [it for it in curves if table.quantity[it.start] == Quantity.LOSS and it not in chosen][:1]
    for rows in chosen:
        if rows.stop - rows.start > 1:
            yield list(_text_plot(table, rows, marked.get(table.block[rows.start])))


def _text_plot(table: Table, rows: slice, marked: int | None) -> Iterator[str]:
    plot = plot_curve(table, rows, _WIDTH, _HEIGHT)
    legend = "o golden  x test  * both" * (len(table.sides) > 1) + "  ! NaN or Inf" * bool(
        plot.nonfinite.any()
    )
    yield f"{table.name[rows.start]}{' (log scale)' * plot.y.log}    {legend.strip()}"
    codes, ticks = plot.cells["golden"] + 2 * plot.cells.get("test", 0), plot.y.ticks()
    for line in reversed(range(_HEIGHT)):
        glyphs = np.array(list(GLYPHS))[codes[:, line]]
        glyphs[plot.nonfinite & (line == _HEIGHT - 1)] = "!"
        yield f"{number(ticks.get(line)):>10} {'┤' if line in ticks else '│'}{''.join(glyphs)}"
    axis = ""
    for column, label in sorted(plot.labels.items()):
        axis = axis.ljust(column) + label if column > len(axis) or not axis else axis
    yield f"{'line' if table.counted_from[rows.start] < 0 else 'step':>10}  {axis}"
    if marked is not None:
        column = int(plot.x.cell(table.step[marked]))
        yield f"{'':12}{' ' * column}↑ {table.step[marked]}"
