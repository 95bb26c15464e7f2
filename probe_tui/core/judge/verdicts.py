"""Verdicts from measurements. Vectorised, and redone whenever a budget changes."""

import numpy as np

from probe_tui.core.judge.allowances import widen_for_traces
from probe_tui.core.judge.budgets import default_budgets, replay_budgets
from probe_tui.core.judge.exact import exact_floats
from probe_tui.core.judge.infinities import unexpected_nonfinite
from probe_tui.core.judge.noise import noise_budgets
from probe_tui.core.judge.replication import disagreeing_ranks
from probe_tui.core.judge.zeros import zero_errors
from probe_tui.core.options import Options
from probe_tui.core.table.columns import Evidence, State, Verdict
from probe_tui.core.table.schema import JUDGE
from probe_tui.core.table.table import Measurements, Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

_ALWAYS_FAILING = (Verdict.DIFFERS, Verdict.NONFINITE, Verdict.UNREADABLE)
_FAILING_UNLESS_EXCUSED = (Verdict.SHAPE, Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST)
_COMPARED = (Verdict.IDENTICAL, Verdict.CLOSE, Verdict.DIFFERS, Verdict.NONFINITE)


def judge_two_runs(measured: Measurements, options: Options, noise: Measurements | None = None) -> Table:
    table, budget = _start(measured, options)
    budget = np.where(exact_floats(table, options.tolerance is not None), 0.0, budget)
    zeros = zero_errors(table)
    zeros_differ = zeros > table.measured_error
    table = table.with_columns(
        JUDGE,
        error=np.where(zeros_differ, zeros, table.measured_error),
        drift=np.where(zeros_differ, zeros, table.measured_drift),
        zeros_differ=zeros_differ,
        rounding=budget,
    )
    is_outside = table.n_outside > 0
    # The dump hides how small the lost elements were, so any `atol` may cover them.
    if options.tolerance is not None and not options.tolerance.atol and zeros_differ.any():
        is_outside |= zeros > options.tolerance.rtol

    budget, kink, discounted = widen_for_traces(table, budget)
    table = table.with_columns(JUDGE, kink=kink, discounted=discounted)
    noisy_checksum = np.zeros(len(table), bool)
    if noise is not None:
        budget, noise_drift, noisy_checksum = noise_budgets(table, noise, budget)
        table = table.with_columns(JUDGE, noise=noise_drift)
    return _judge_pairs(table, options, budget, is_outside, noisy_checksum)


def judge_replay(measured: Measurements, options: Options) -> Table:
    table, _ = _start(measured, options)
    budget = replay_budgets(table, options.precision)
    table = table.with_columns(JUDGE, error=table.measured_error, drift=table.measured_drift, rounding=budget)
    return _judge_pairs(table, options, budget, table.n_outside > 0, np.zeros(len(table), bool))


def judge_one_run(measured: Measurements, options: Options) -> Table:
    table, _ = _start(measured, options)
    table = table.with_columns(
        JUDGE, error=table.measured_error, drift=table.measured_drift, evidence=table.best_evidence
    )
    rules = [
        (table.state == State.UNREADABLE, Verdict.UNREADABLE),
        (table.state == State.PENDING, Verdict.PENDING),
        (table.golden.has_unexpected_nonfinite, Verdict.NONFINITE),
        (table.evidence == Evidence.NONE, Verdict.UNCHECKED),
    ]
    return _finish(table, _first_that_holds(rules, Verdict.FINITE), np.full(len(table), np.nan))


def _start(measured: Measurements, options: Options) -> tuple[Table, Array]:
    """The table with the columns that every task needs, and each row's plain budget."""
    budget, eps = default_budgets(measured, options.precision)
    columns = {"eps": eps}
    for side in (measured.golden, measured.test):
        columns[f"{side.name}_has_unexpected_nonfinite"] = unexpected_nonfinite(measured, side)
        if measured.replicated.any():
            columns[f"{side.name}_ranks_disagree"] = disagreeing_ranks(measured, side)
    return measured.with_columns(JUDGE, **columns), budget


def _judge_pairs(
    table: Table, options: Options, budget: Array, is_outside: Array, noisy_checksum: Array
) -> Table:
    """`is_outside` tells the rows with elements beyond the user's tolerance."""
    state, error = table.state, table.error
    beyond = error > budget
    if options.tolerance is not None:
        beyond = np.where(budget > 0, is_outside, beyond)
    beyond |= (table.n_diff > 0) & (budget == 0)
    # A checksum is exact, unless the user says that the runs round differently.
    lenient = options.precision is not None or options.tolerance is not None
    overruled = table.checksum_differs & (lenient | noisy_checksum) & (budget > 0) & ~np.isnan(error)
    evidence = np.where(overruled, np.uint8(Evidence.STATISTICS), table.best_evidence)
    by_checksum = evidence == Evidence.CHECKSUM
    rules = [
        (state == State.UNREADABLE, Verdict.UNREADABLE),
        (~table.test.present, Verdict.ONLY_GOLDEN),
        (~table.golden.present, Verdict.ONLY_TEST),
        (state == State.PENDING, Verdict.PENDING),
        (state == State.SHAPE, Verdict.SHAPE),
        (table.nonfinite_differs, Verdict.NONFINITE),
        (beyond | by_checksum & table.checksum_differs, Verdict.DIFFERS),
        (by_checksum | (table.n_diff == 0) & ~(error > 0), Verdict.IDENTICAL),
        (np.isnan(error) & (table.golden.nonfinite == 0), Verdict.UNCHECKED),
    ]
    if options.tolerance is not None:
        budget = np.where(budget > 0, options.tolerance.rtol, 0.0)
    return _finish(
        table.with_columns(JUDGE, evidence=evidence), _first_that_holds(rules, Verdict.CLOSE), budget
    )


def _finish(table: Table, verdict: Array, budget: Array) -> Table:
    # Leftover memory, or a neighbour's gradient, may differ without meaning anything.
    means_nothing = table.excused & np.isin(verdict, (Verdict.DIFFERS, Verdict.NONFINITE))
    verdict = np.where(means_nothing, np.uint8(Verdict.UNCHECKED), verdict)
    failing = np.isin(verdict, _ALWAYS_FAILING) | np.isin(verdict, _FAILING_UNLESS_EXCUSED) & ~table.excused
    return table.with_columns(
        JUDGE,
        verdict=verdict,
        failing=failing | _unpaired_overflows(table, verdict),
        budget=np.where(np.isin(verdict, _COMPARED), budget, np.nan),
    )


def _first_that_holds(rules: list[tuple[Array, Verdict]], default: Verdict) -> Array:
    verdict = np.full(len(rules[0][0]), default, np.uint8)
    for holds, outcome in reversed(rules):
        verdict[holds] = outcome
    return verdict


def _unpaired_overflows(table: Table, verdict: Array) -> Array:
    """The outputs of calls that only one trace makes, and that make a NaN or Inf out of finite inputs."""
    nonfinite = (
        table.golden.has_unexpected_nonfinite | table.test.has_unexpected_nonfinite
    ) & ~table.arbitrary
    outputs: Array = (
        nonfinite & (table.role == Role.OUTPUT) & np.isin(verdict, (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST))
    )
    if outputs.any():
        outputs &= ~np.isin(table.call, table.call[nonfinite & (table.role != Role.OUTPUT)])
    return outputs
