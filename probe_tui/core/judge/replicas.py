"""Verdicts and blame for `--replicas`. Copies of a weight must be equal, so there is no allowance."""

import numpy as np

from probe_tui.core.judge.blame import Blame, Diagnosis, Lead
from probe_tui.core.judge.infinities import unexpected_nonfinite
from probe_tui.core.match.replicas.sharding import is_running_statistic
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import Cause, Doubt, Evidence, State, Verdict
from probe_tui.core.table.schema import BLAME, JUDGE
from probe_tui.core.table.table import Measurements, Table
from probe_tui.parsers.model.lazy import Array

_SAME_SUM = 1e-6  # ranks may add up a mean or a norm in another order
# Shards that start as zeros can look equal after one update too, since Adam moves each element by ±lr.
_PROVING_STATES = 3
_WRONG = (Verdict.DIFFERS, Verdict.SHAPE, Verdict.NONFINITE)


def diagnose_replicas(measured: Measurements, tolerance: Tolerance | None) -> Diagnosis:
    """Each weight is a suspect where it first fails. Within a step, the furthest apart comes first."""
    table = _judge(measured, tolerance)
    is_unreadable = table.verdict == Verdict.UNREADABLE
    wrong = table.in_order(table.failing & ~is_unreadable)
    firsts = _first_of_each(wrong, table.name.codes)
    # Through clipping, one gradient that is not reduced moves all other weights a little.
    firsts.sort(key=lambda row: (table.step[row], -np.nan_to_num(table.error[row], nan=np.inf)))
    leads = [Lead(row, Blame.REPLICA, row) for row in firsts]
    damaged = _first_of_each(table.in_order(is_unreadable), table.remark.codes)
    leads += [Lead(row, Blame.UNREADABLE, row) for row in damaged]
    cause = np.where(table.failing & ~is_unreadable, np.uint8(Cause.INHERITED), np.uint8(Cause.NONE))
    parts_at = np.zeros(len(table.name.values), np.int64)
    parts_at[table.name.codes[firsts]] = table.step[firsts]
    cause[wrong[table.step[wrong] == parts_at[table.name.codes[wrong]]]] = cause[damaged] = Cause.SOURCE
    return Diagnosis(table.with_columns(BLAME, cause=cause), leads, len(firsts))


def _first_of_each(rows: Array, codes: Array) -> list[int]:
    return list(rows[np.sort(np.unique(codes[rows], return_index=True)[1])].tolist())


def _judge(table: Measurements, tolerance: Tolerance | None) -> Table:
    by_values = table.best_evidence == Evidence.VALUES
    is_unequal = np.where(by_values, table.n_diff > 0, _figures_differ(table) | table.checksum_differs)
    is_exact = (by_values | (table.best_evidence == Evidence.CHECKSUM)) & ~is_unequal
    rules = {
        Verdict.UNREADABLE: table.state == State.UNREADABLE,
        Verdict.PENDING: table.state == State.PENDING,
        Verdict.SHAPE: table.state == State.SHAPE,
        Verdict.NONFINITE: table.nonfinite_differs,
        Verdict.DIFFERS: is_unequal if tolerance is None else table.n_outside > 0,
        Verdict.IDENTICAL: is_exact & table.golden.present,
        Verdict.UNCHECKED: np.isnan(table.measured_error) | ~table.golden.present,
    }
    verdict = np.select(list(rules.values()), list(rules), Verdict.CLOSE)
    is_wrong = np.isin(verdict, _WRONG)
    may_be_shard = is_wrong & table.is_guess
    if may_be_shard.any():
        may_be_shard &= ~_proved_replicated(table, np.isin(verdict, (Verdict.IDENTICAL, Verdict.CLOSE)))
    verdict[is_wrong & (table.excused | table.name.map(is_running_statistic)) | may_be_shard] = (
        Verdict.UNCHECKED
    )
    return table.with_columns(
        JUDGE,
        verdict=verdict,
        failing=np.isin(verdict, (*_WRONG, Verdict.UNREADABLE)),
        evidence=table.best_evidence * table.golden.present,
        error=np.where(verdict == Verdict.UNCHECKED, np.nan, table.measured_error),
        budget=np.where(verdict == Verdict.UNCHECKED, np.nan, tolerance.rtol if tolerance else 0.0),
        doubt=Doubt.SHARD * may_be_shard,
        **{
            f"{side.name}_has_unexpected_nonfinite": unexpected_nonfinite(table, side) for side in table.sides
        },
    )


def _figures_differ(table: Measurements) -> Array:
    golden, test = table.golden, table.test
    differ: Array = (np.abs(golden.min - test.min) > 0) | (np.abs(golden.max - test.max) > 0)
    differ |= np.abs(golden.mean - test.mean) > _SAME_SUM * np.fmax(golden.magnitude(), np.abs(golden.mean))
    differ |= np.abs(golden.norm - test.norm) > _SAME_SUM * golden.norm
    return differ


def _proved_replicated(table: Measurements, agrees: Array) -> Array:
    """The rows of weights that had stayed equal on their two ranks while training changed them."""
    proved = np.zeros(len(table), bool)
    states: dict[tuple[int, int, int], set[float]] = {}
    rows = table.in_order(table.is_guess)
    ranks = np.sort([table.rank[rows], table.reference_rank[rows]], axis=0).tolist()
    keys = zip(table.name.codes[rows].tolist(), *ranks, strict=True)
    has_parted = set()
    for row, key, norm in zip(rows.tolist(), keys, table.golden.norm[rows].tolist(), strict=True):
        seen = states.setdefault(key, set())
        proved[row] = len(seen) >= _PROVING_STATES
        if not agrees[row]:
            if table.measured_error[row] > 0:  # and not just too coarse to tell
                has_parted.add(key)
        elif key not in has_parted and norm == norm and not proved[row]:
            seen.add(norm)
    return proved
