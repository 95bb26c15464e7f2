"""Judging: verdicts from measurements. Vectorised, and redone whenever a budget changes."""

import numpy as np

from probe_tui.core.judge.allowances import widen_for_traces
from probe_tui.core.judge.budgets import default_budgets, replay_budgets
from probe_tui.core.judge.exact import exact_floats
from probe_tui.core.judge.infinities import intended_infinities
from probe_tui.core.judge.noise import noise_budgets
from probe_tui.core.judge.zeros import zero_errors
from probe_tui.core.options import Options
from probe_tui.core.table.columns import SIDES, Evidence, State, Verdict
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_ALWAYS_FAILING = (Verdict.DIFFERS, Verdict.NONFINITE, Verdict.UNREADABLE)
_FAILING_UNLESS_EXCUSED = (Verdict.SHAPE, Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST)


def judge(table: Table, options: Options, noise: Table | None = None) -> None:
    """Fill in `verdict`, `failing`, `budget`, `rounding` and `eps`, and each side's `spoilt`."""
    for side in SIDES:
        spoilt = table[f"{side}_nonfinite"] > 0
        table[f"{side}_spoilt"] = spoilt & ~intended_infinities(table, side) if spoilt.any() else spoilt
    table.tolerance = str(options.tolerance or "")
    budget, table["eps"] = default_budgets(table, options.precision)
    if table.replayed:
        budget = replay_budgets(table, options.precision)
    else:
        budget = np.where(exact_floats(table, options.tolerance is not None), 0.0, budget)
        _count_zeros(table, options)
    table["rounding"] = budget  # what a kind may leave unexplained, however the row is judged
    if not table.replayed:
        budget = widen_for_traces(table, budget)
    if noise is not None:
        budget = noise_budgets(table, noise, budget)
    if table.single:
        verdict = _judge_alone(table)
    else:
        verdict = _judge_pairs(table, options, budget)
        if options.tolerance is not None:
            budget = np.where(budget > 0, options.tolerance.rtol, 0.0)
    # Leftover memory, or a neighbour's gradient, may differ without meaning anything.
    verdict[table["excused"] & np.isin(verdict, (Verdict.DIFFERS, Verdict.NONFINITE))] = Verdict.UNCHECKED
    failing = (
        np.isin(verdict, _ALWAYS_FAILING) | np.isin(verdict, _FAILING_UNLESS_EXCUSED) & ~table["excused"]
    )
    table["verdict"], table["failing"] = verdict, failing | _unpaired_call_spoils(table, verdict)
    if "kind" in table:  # found under an earlier, stricter budget
        table["kind"] = np.where(table["failing"], table["kind"], 0)
    compared = np.isin(verdict, (Verdict.IDENTICAL, Verdict.CLOSE, Verdict.DIFFERS, Verdict.NONFINITE))
    table["budget"] = np.where(compared & (not table.single), budget, np.nan)


def _count_zeros(table: Table, options: Options) -> None:
    """Raises `error` and `drift` where the zero counts are further off than the other statistics."""
    errors = zero_errors(table)
    if not (worse := errors > table["error"]).any():
        return
    for name in ("error", "drift"):
        table[name] = np.where(worse, errors, table[name])
    # The dump hides how small the elements were, so any `atol` may cover them.
    if options.tolerance is not None and not options.tolerance.atol:
        table["n_outside"] = np.where(errors > options.tolerance.rtol, 1, table["n_outside"])
    for row in np.flatnonzero(worse).tolist():
        golden, test, numel = (int(table[name][row]) for name in ("golden_zero", "test_zero", "numel"))
        table.notes[row] = f"zeros {golden:,} → {test:,}, of {numel:,} elements"


def _first_that_holds(rules: list[tuple[Array, Verdict]], default: Verdict) -> Array:
    verdict = np.full(len(rules[0][0]), default, np.uint8)
    for holds, outcome in reversed(rules):
        verdict[holds] = outcome
    return verdict


def _judge_alone(table: Table) -> Array:
    state = table["state"]
    masks = (table["golden_nonfinite"] > 0) & ~table["golden_spoilt"] & ~table["scalar"]
    table.notes.update(dict.fromkeys(np.flatnonzero(masks).tolist(), "intended, as in a mask"))
    rules = [
        (state == State.UNREADABLE, Verdict.UNREADABLE),
        (state == State.PENDING, Verdict.PENDING),
        (table["golden_spoilt"], Verdict.NONFINITE),
        (table["evidence"] == Evidence.NONE, Verdict.UNCHECKED),
    ]
    return _first_that_holds(rules, Verdict.FINITE)


def _judge_pairs(table: Table, options: Options, budget: Array) -> Array:
    state, evidence, error = table["state"], table["evidence"], table["error"]
    unequal = table["n_diff"] > 0
    beyond = error > budget
    if options.tolerance is not None:
        beyond = np.where(budget > 0, table["n_outside"] > 0, beyond)
    beyond |= unequal & (budget == 0)
    # A checksum is exact, unless the user says that the runs round differently.
    lenient = options.precision is not None or options.tolerance is not None
    overruled = (
        table["checksum_differs"] & (lenient | table["noisy_checksum"]) & (budget > 0) & ~np.isnan(error)
    )
    if overruled.any():
        evidence = table["evidence"] = np.where(overruled, np.uint8(Evidence.STATISTICS), evidence)
    by_checksum = evidence == Evidence.CHECKSUM
    rules = [
        (state == State.UNREADABLE, Verdict.UNREADABLE),
        (~table["test_present"], Verdict.ONLY_GOLDEN),
        (~table["golden_present"], Verdict.ONLY_TEST),
        (state == State.PENDING, Verdict.PENDING),
        (state == State.SHAPE, Verdict.SHAPE),
        (table["nonfinite_differs"], Verdict.NONFINITE),
        (beyond | by_checksum & table["checksum_differs"], Verdict.DIFFERS),
        (by_checksum | (table["n_diff"] == 0) & ~(error > 0), Verdict.IDENTICAL),
        (np.isnan(error) & (table["golden_nonfinite"] == 0), Verdict.UNCHECKED),
    ]
    return _first_that_holds(rules, Verdict.CLOSE)


def _unpaired_call_spoils(table: Table, verdict: Array) -> Array:
    """The outputs of calls that only one trace makes, and that make a NaN or Inf out of finite inputs."""
    spoilt = (table["golden_spoilt"] | table["test_spoilt"]) & ~table["arbitrary"]
    candidates = (
        spoilt & (table["role"] == Role.OUTPUT) & np.isin(verdict, (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST))
    )
    if candidates.any():
        candidates &= ~np.isin(table["call"], table["call"][spoilt & (table["role"] != Role.OUTPUT)])
    result: Array = candidates
    return result
