"""Says in words where two curves part, and which steps to record."""

import numpy as np

from probe_tui.core.judge.blame import Blame, Diagnosis, Lead
from probe_tui.core.judge.curves import LASTING_POINTS, curve_rows
from probe_tui.core.phrases import number
from probe_tui.core.query.notes import name_nonfinite
from probe_tui.core.report.reasons import Suspect
from probe_tui.core.report.wording import percent
from probe_tui.core.table.columns import Figure, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import first_of

_NAMED = 3
_MOST_LAG = 8  # steps by which one schedule may be behind the other
_RISING = 3  # times the earlier gap: such points before a jump are its onset
_LONGEST_ONSET = 4
_LEAST_ONSET = 1e-4


def curve_suspects(diagnosis: Diagnosis) -> tuple[Suspect, ...]:
    table, suspects = diagnosis.table, []
    for at, lead in enumerate([*diagnosis.sources, *diagnosis.runners_up]):
        brief, reason = _words(table, lead, is_first=at == 0)
        name, is_source = table.name[lead.row], at < len(diagnosis.sources)
        suspects.append(Suspect(lead.row, lead.row, is_source, name, name, brief, f"{reason}."))
    return tuple(suspects)


def step_of(table: Table, row: int) -> str:
    return f"{'logged line' if table.counted_from[row] < 0 else 'step'} {table.step[row]}"


def steps_to_record(table: Table, row: int) -> tuple[int, int] | None:
    """As the recorder counts them, from 0. They start with the update after the last point that agreed."""
    if table.counted_from[row] < 0 or table.verdict[row] < Verdict.DIFFERS:
        return None
    start, _ = table.block_span(row)
    is_paired = np.logical_and.reduce([side.present[start:row] for side in table.sides])
    before = (start + np.flatnonzero(is_paired)[-_LONGEST_ONSET - 1 :]).tolist()
    onset = max(_RISING * table.earlier_gap[row], _LEAST_ONSET, table.resolution[row])
    while len(before) > 1 and table.error[before[-1]] > onset:
        before.pop()
    step, base = int(table.step[row]), int(table.counted_from[row])
    first = int(table.step[before[-1]]) if before else step - max(int(table.interval[row]), 1)
    return max(first - base, 0), max(step - base, 0)


def why_no_curve_is_judged(table: Table) -> str:
    if any(is_judged(table, rows) for rows in curve_rows(table)):
        return ""
    if len(table.sides) == 1:
        return "the run logs no loss, learning rate or gradient norm"
    spans = [
        f"{side.name} has {first_of([*dict.fromkeys(table.name[rows.start] for rows in curves)], _NAMED)} "
        f"at steps {table.step[side.present].min()} to {table.step[side.present].max()}"
        for side in table.sides
        if (curves := [rows for rows in curve_rows(table) if side.present[rows].any()])
    ]
    return "; ".join(["the runs share no step of a loss, learning rate or gradient norm", *spans])


def is_judged(table: Table, rows: slice) -> bool:
    return bool(
        table.quantity[rows.start] <= Quantity.EVALUATION and (table.verdict[rows] <= Verdict.CLOSE).any()
    )


def _words(table: Table, lead: Lead, is_first: bool) -> tuple[str, str]:
    row = lead.row
    if lead.blame == Blame.UNREADABLE:
        return table.remark[row], f"It cannot be read: {table.remark[row]}"
    if lead.blame == Blame.MISSING:
        return _ended(table, row)
    brief, reason = (_nonfinite if table.verdict[row] == Verdict.NONFINITE else _apart)(table, row)
    if is_first:
        reason += _hint(table, row) + _afterwards(table, row)
    return brief, reason


def _ended(table: Table, row: int) -> tuple[str, str]:
    short, long = (table.test, table.golden) if table.golden.present[row] else (table.golden, table.test)
    last, furthest = (int(table.step[side.present].max(initial=-1)) for side in (short, long))
    if last < 0:
        brief = f"the {short.name} run ends before {step_of(table, row)}"
        return brief, brief.capitalize()
    brief = f"the {short.name} run ends at step {last}, and the {long.name} run goes on to {furthest}"
    return brief, f"{brief.capitalize()}. If it is still running, or was meant to stop, add --step 0-{last}"


def _nonfinite(table: Table, row: int) -> tuple[str, str]:
    side = table.test if table.test.nonfinite[row] else table.golden
    brief = (
        f"{table.name[row]} is {name_nonfinite(side.nonfinite[row])}"
        + f" in the {side.label} run" * bool(side.label)
    )
    start, _ = table.block_span(row)
    finite = start + np.flatnonzero(np.isfinite(side.max[start:row]))
    reason = f"It is {name_nonfinite(side.nonfinite[row])}" + f" in the {side.label} run" * bool(side.label)
    if len(finite):
        reason += f", after {number(float(side.max[finite[-1]]), 4)} at {step_of(table, finite[-1])}"
    return brief, reason


def _apart(table: Table, row: int) -> tuple[str, str]:
    golden, test = float(table.golden.max[row]), float(table.test.max[row])
    digits = next((n for n in range(4, 17) if number(golden, n - 1) != number(test, n - 1)), 17)
    values = f"{test:.{digits}g} against {golden:.{digits}g}"
    brief, reason = f"{table.name[row]} is {values}", f"The test has {values} in golden"
    if table.setup.tolerance:
        return brief, f"{reason}, which is beyond {table.setup.tolerance}"
    if table.quantity[row] == Quantity.RATE:
        return brief, reason
    gap, earlier = percent(table.error[row]), float(table.earlier_gap[row])
    if table.figure[row] == Figure.SLOPE:
        stays = f"stays {'above' if test > golden else 'below'} golden's"
        return f"{table.name[row]} {stays} ({values})", (
            f"{reason}. The gap never jumps, but from here on the test {stays} for {LASTING_POINTS} points"
        )
    if not table.points_before[row]:
        return brief, f"{reason}. They are {gap} apart at the first point that both have"
    before = f"they were within {percent(earlier)}" if earlier > 0 else "they were equal"
    return brief, f"{reason}. They are {gap} apart, and before that {before}"


def _hint(table: Table, row: int) -> str:
    """What the first curve to move says about the cause."""
    quantity = table.quantity[row]
    if table.verdict[row] == Verdict.NONFINITE:
        _, stop = table.block_span(row)
        recovers = not (table.golden.nonfinite[stop - 1] or table.test.nonfinite[stop - 1])
        is_skip = quantity == Quantity.NORM and recovers
        return ". If a loss scaler skipped the step, pass --precision fp16" * bool(is_skip)
    if quantity == Quantity.RATE:
        return f". {_schedule(table, row)}"
    agreeing = set(
        table.quantity[(table.step == table.step[row]) & (table.verdict <= Verdict.CLOSE)].tolist()
    )
    if table.figure[row] == Figure.SLOPE or table.setup.tolerance:
        return ""
    if quantity == Quantity.NORM and Quantity.LOSS in agreeing:
        return (
            ". The loss still agrees, so look at the backward pass and at how gradients are scaled or summed"
        )
    if quantity == Quantity.EVALUATION and Quantity.LOSS in agreeing:
        return ". The training loss still agrees, so look at the evaluation's data and mode"
    if quantity == Quantity.LOSS and table.step[row] <= table.counted_from[row]:
        return ". No update has been made yet, so look at the weights, the data and the forward pass"
    if quantity == Quantity.LOSS and Quantity.RATE in agreeing:
        return ". The learning rate agrees, so look at this step's data and at the update before it"
    return ""


def _schedule(table: Table, row: int) -> str:
    start, stop = table.block_span(row)
    rows = start + np.flatnonzero(~np.isnan(table.error[start:stop]))
    golden, test, at = table.golden.max[rows], table.test.max[rows], int(np.searchsorted(rows, row))

    def agree(ours: Array, theirs: Array) -> bool:
        count = min(len(ours), len(theirs))
        return count > 2 and np.allclose(ours[:count], theirs[:count], rtol=1e-3, atol=0)

    if at > 1 and agree(test[at:], golden):
        return "The test's schedule starts again here, as when a resume loses the scheduler's state"
    for lag in range(1, _MOST_LAG + 1):
        for word, late, early in (("behind", test, golden), ("ahead of", golden, test)):
            if np.ptp(early[at:]) > 0 and agree(late[at + lag :], early[at:]):
                steps = int(table.step[rows[at + lag]] - table.step[row])
                return f"The test's schedule is {steps} step{'s' * (steps > 1)} {word} golden's"
    if golden[at] and agree(test[at:], golden[at:] * (factor := test[at] / golden[at])):
        return f"From here on it is {factor:.3g} times golden's"
    return "Look at the schedule, and at how often it is stepped"


def _afterwards(table: Table, row: int) -> str:
    """Whether it was a spike."""
    _, stop = table.block_span(row)
    last = row + int(np.flatnonzero(table.failing[row:stop])[-1])
    later = last + np.flatnonzero(table.verdict[last:stop] <= Verdict.CLOSE)
    is_spike = len(later) > last - row + 2 and len(table.sides) > 1
    return f". From {step_of(table, later[0])} on, this curve agrees again" if is_spike else ""
