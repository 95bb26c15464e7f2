"""Verdicts from measurements. Vectorised, and redone whenever an allowance changes."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.allowance import LIMIT, Nearest
from probe_tui.core.judge.exact import exact_floats
from probe_tui.core.judge.figures import NONFINITE, UNLIKE
from probe_tui.core.judge.growth import Growth, measure_growth
from probe_tui.core.judge.infinities import absorbed_overflows, unexpected_nonfinite
from probe_tui.core.judge.inheritance import Inheritance, inherit
from probe_tui.core.judge.missing_updates import missing_updates
from probe_tui.core.judge.noise import NoiseRun
from probe_tui.core.judge.op_table import mixes_experts
from probe_tui.core.judge.precision import CODES, EPS, ONE_CALL, own_precisions
from probe_tui.core.judge.replication import disagreeing_ranks
from probe_tui.core.judge.zeros import zero_errors
from probe_tui.core.options import Options
from probe_tui.core.table.columns import Doubt, Evidence, Figure, State, Verdict
from probe_tui.core.table.schema import JUDGE
from probe_tui.core.table.table import Measurements, Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, Part, Role

_WRONG = (Verdict.DIFFERS, Verdict.NONFINITE, Verdict.SHAPE)
_UNPAIRED = (Verdict.ONLY_GOLDEN, Verdict.ONLY_TEST)
_COMPARED = (Verdict.IDENTICAL, Verdict.CLOSE, Verdict.DIFFERS, Verdict.NONFINITE)
_OTHER_EXPERT, _FEW_TOKENS = 2.0, 0.45  # the error of such a token, and of a tensor with one in ten
_KIND_SLACK = 12  # eps: a kind may leave unexplained what the inputs brought, up to this


class Judgement(NamedTuple):
    table: Table
    growth: Growth
    inheritance: Inheritance


def judge_two_runs(measured: Measurements, options: Options, noise: Measurements | None = None) -> Judgement:
    table, tolerance = _start(measured), options.tolerance
    own = own_precisions(table, options.precision)
    own[exact_floats(table, EPS[own], tolerance is not None)] = CODES["exact"]
    is_unequal = (own == 0) & ((table.n_diff > 0) | (table.measured_error > 0))
    theirs = None if noise is None else NoiseRun(table, noise)
    # A checksum is exact, unless the user or the noise run says that the runs round differently.
    lenient = bool(options.precision or tolerance) | (theirs is not None and theirs.checksum_differs)
    overruled = table.checksum_differs & lenient & (own > 0) & ~np.isnan(table.measured_error)
    evidence = np.where(overruled, np.uint8(Evidence.STATISTICS), table.best_evidence)
    sizeless = UNLIKE * (is_unequal | (table.state == State.SHAPE) | table.checksum_differs & ~overruled)
    overflows = _unpaired_overflows(table)
    absorbed = absorbed_overflows(table)
    sizeless[table.nonfinite_differs & ~absorbed] = NONFINITE
    sizeless = np.where(overflows, NONFINITE, sizeless * ~table.excused)
    growth = measure_growth(table, own, sizeless, options.precision is not None)

    found, by_inputs = growth.own, np.full(len(table), tolerance is None) & (own > 0)
    if theirs is not None:
        is_stand_in = options.noise is not None and options.noise.is_stand_in
        found, by_inputs = theirs.nearest(growth, is_stand_in), by_inputs & ~theirs.is_usable
    zeros = zero_errors(table, growth.eps)
    by_zeros = Nearest(np.array(Figure.ZEROS), zeros, LIMIT * growth.terms.least)
    found = by_zeros.where(zeros > table.measured_error, found)
    beyond = found.error > found.allowance
    is_rerouted = _rerouted(growth, beyond & (tolerance is None))
    beyond &= ~is_rerouted
    if tolerance is not None:  # the dump hides how small the lost elements were, so any `atol` covers them
        beyond = (table.n_outside > 0) | (zeros > tolerance.rtol) & (not tolerance.atol)
        rtol = np.full(len(table), tolerance.rtol)
        found = Nearest(
            found.figure * (found.figure == Figure.ZEROS), np.fmax(table.measured_error, zeros), rtol
        )
    is_tie = is_unequal & (table.n_diff <= growth.terms.added * table.numel)
    verdict = _verdicts(table, found.error, evidence, np.where(own == 0, is_unequal & ~is_tie, beyond))
    verdict[(verdict == Verdict.DIFFERS) & by_inputs & _follows_unread(table)] = Verdict.PENDING
    if growth.training is not None and tolerance is None:
        verdict[growth.training.is_unread & (verdict == Verdict.CLOSE)] = Verdict.PENDING
    verdict[absorbed] = np.where(beyond[absorbed], Verdict.DIFFERS, Verdict.CLOSE)

    lone_faults = overflows | missing_updates(table)
    inheritance = _inherit(growth, verdict, lone_faults)
    doubt = np.where(is_tie, np.uint8(Doubt.TIE), _doubts(growth, by_inputs))
    doubt[is_rerouted] = Doubt.TIE
    doubt[absorbed] = Doubt.ABSORBED
    if inheritance.flows:
        is_inherited = inheritance.is_fed & by_inputs & (verdict == Verdict.CLOSE) & (growth.plain.excess > 1)
        verdict[is_inherited] = Verdict.DIFFERS
        found = growth.plain.where(is_inherited, found)
        rows = np.where(by_inputs | is_unequal, inheritance.original, np.arange(len(table)))
        verdict, doubt, found = verdict[rows], doubt[rows], Nearest(*(column[rows] for column in found))
    doubt *= verdict == Verdict.CLOSE
    verdict[doubt > 0] = Verdict.UNCHECKED
    columns = (
        _growth_columns(growth, found)
        | _training_columns(growth, verdict, by_inputs)
        | ({} if theirs is None else {"has_noise": theirs.is_usable})
    )
    table = table.with_columns(JUDGE, evidence=evidence, doubt=doubt, **columns)
    budget = np.where(own == 0, 0, found.allowance)
    is_lost = _lost_forward_pass(table, growth.levels.typical)
    return Judgement(_finish(table, verdict, budget, lone_faults | is_lost), growth, inheritance)


def judge_one_run(measured: Measurements) -> Judgement:
    table = _start(measured)
    is_nonfinite = table.golden.has_unexpected_nonfinite
    rules = [
        (table.state == State.UNREADABLE, Verdict.UNREADABLE),
        (table.state == State.PENDING, Verdict.PENDING),
        (is_nonfinite, Verdict.NONFINITE),
        (table.best_evidence == Evidence.NONE, Verdict.UNCHECKED),
    ]
    verdict = _first_that_holds(rules, Verdict.FINITE)
    sizeless = NONFINITE * (is_nonfinite & ~table.excused)
    growth = measure_growth(table, own_precisions(table, None), sizeless, said_computed=False)
    table = table.with_columns(JUDGE, error=table.measured_error, evidence=table.best_evidence)
    return Judgement(_finish(table, verdict, np.nan), growth, _inherit(growth, verdict, False))


def judge_replay(measured: Measurements, options: Options) -> Table:
    """A replayed call inherits nothing. A precision says that its kernel may round more than its dtype."""
    table, budget = _start(measured), np.nan_to_num(measured.replay_budget)
    if options.precision is not None:
        least = 2 * LIMIT * ONE_CALL[CODES[options.precision]]
        budget = np.where(budget > 0, np.maximum(budget, least), 0.0)
    beyond, rounding = table.measured_error > budget, budget
    if options.tolerance is not None:
        beyond = np.where(budget > 0, table.n_outside > 0, beyond)
        budget = np.where(budget > 0, options.tolerance.rtol, 0.0)
    error, evidence = table.measured_error, table.best_evidence
    verdict = _verdicts(table, error, evidence, beyond | (table.n_diff > 0) & (rounding == 0))
    table = table.with_columns(JUDGE, error=error, evidence=evidence, rounding=rounding)
    return _finish(table, verdict, budget)


def _start(measured: Measurements) -> Table:
    columns = {}
    for side in (measured.golden, measured.test):
        columns[f"{side.name}_has_unexpected_nonfinite"] = unexpected_nonfinite(measured, side)
        if measured.replicated.any():
            columns[f"{side.name}_ranks_disagree"] = disagreeing_ranks(measured, side)
    return measured.with_columns(JUDGE, **columns)


def _verdicts(table: Table, error: Array, evidence: Array, beyond: Array) -> Array:
    by_checksum = evidence == Evidence.CHECKSUM
    rules = [
        (table.state == State.UNREADABLE, Verdict.UNREADABLE),
        (~table.test.present, Verdict.ONLY_GOLDEN),
        (~table.golden.present, Verdict.ONLY_TEST),
        (table.state == State.PENDING, Verdict.PENDING),
        (table.state == State.SHAPE, Verdict.SHAPE),
        (table.nonfinite_differs, Verdict.NONFINITE),
        (beyond | by_checksum & table.checksum_differs, Verdict.DIFFERS),
        (table.is_misfit, Verdict.SHAPE),
        (by_checksum | (table.n_diff == 0) & ~(error > 0), Verdict.IDENTICAL),
        (np.isnan(error), Verdict.UNCHECKED),
    ]
    return _first_that_holds(rules, Verdict.CLOSE)


def _inherit(growth: Growth, verdict: Array, lone_faults: Array | bool) -> Inheritance:
    wrong, absent = (np.isin(verdict, kinds) & ~growth.inputs.table.excused for kinds in (_WRONG, _UNPAIRED))
    wrong &= ~(growth.inputs.table.is_misfit & (verdict == Verdict.SHAPE))  # its values are right
    return inherit(growth, wrong | lone_faults, absent)


def _rerouted(growth: Growth, beyond: Array) -> Array:
    """The 16-bit results of a mixture of experts in which only some tokens are far off."""
    table = growth.inputs.table
    is_few = beyond & (growth.eps >= EPS[CODES["fp16"]]) & ~np.isnan(table.median_error) & ~table.gradient
    for figure in (Figure.MEDIAN_ROW, Figure.SLOPE) if is_few.any() else ():
        is_few &= ~(growth.figures[figure] > growth.allowed[figure])
    # Another expert's result is of the usual size. And equal inputs are routed alike.
    is_few &= (
        (table.worst_row_error < _OTHER_EXPERT) & (table.rel_l2 < _FEW_TOKENS) & (growth.handed.typical > 0)
    )
    rows = np.flatnonzero(is_few)
    is_few[rows] = np.where(
        table.call[rows] >= 0,
        table.op.take(rows).map(mixes_experts) & growth.inputs.is_output[rows],
        table.name.take(rows).compacted().map(mixes_experts),
    )
    found: Array = is_few
    return found


def _follows_unread(table: Table) -> Array:
    """While a scan runs: the rows whose inputs may be among those that are not measured yet."""
    unread = np.cumsum(table.state == State.PENDING)
    start = np.arange(len(table)) - table.place
    follows: Array = unread > unread[start] - (table.state[start] == State.PENDING)
    return follows


def _doubts(growth: Growth, by_inputs: Array) -> Array:
    """Marks the rows that pass only under an allowance which a result of zeros would pass too."""
    doubt = np.zeros(len(by_inputs), np.uint8)
    is_blind = by_inputs & (growth.allowed[Figure.MEDIAN_ROW] >= UNLIKE)
    is_blind &= _is_apart(growth)
    doubt[is_blind] = np.where(growth.terms.gain[is_blind] > LIMIT, Doubt.CANCELS, Doubt.FAR)
    if growth.training is not None:
        doubt = np.where(
            growth.is_of_training, growth.training.doubt * (by_inputs & _is_apart(growth)), doubt
        )
    return doubt


def _is_apart(growth: Growth) -> Array:
    """Further than its own rounding."""
    apart: Array = growth.levels.typical > LIMIT * growth.terms.least
    return apart


def _training_columns(growth: Growth, verdict: Array, by_inputs: Array) -> dict[str, Array]:
    if growth.training is None:
        return {}
    table = growth.inputs.table
    is_weight = growth.is_of_training & ((table.role == Role.PARAMETER) | (table.part == Part.AFTER))
    has_drifted = is_weight & by_inputs & (verdict == Verdict.CLOSE) & _is_apart(growth)
    return {"has_drifted": has_drifted, "update_factor": growth.training.factor}


def _growth_columns(growth: Growth, found: Nearest) -> dict[str, Array]:
    handed, visible = growth.handed, growth.allowed[Figure.MEDIAN_ROW]
    input_error = np.where(found.figure == Figure.WORST_ROW, handed.row, handed.anywhere)
    input_error = np.where(found.figure < Figure.WORST_ROW, handed.typical, input_error)
    is_result = growth.inputs.is_output & ~growth.is_of_training | (growth.inputs.table.call < 0) & (
        growth.sets.turn >= 0
    )
    input_error = np.where(is_result & (growth.eps > 0) & ~np.isnan(found.error), input_error, np.nan)
    return {
        "error": found.error,
        "figure": found.figure,
        "eps": growth.eps,
        "input_error": input_error,
        "growth": found.error / np.maximum(input_error, growth.eps / 4),
        "visible": visible,
        "rounding": np.maximum(LIMIT * growth.terms.least, np.minimum(visible, _KIND_SLACK * growth.eps)),
        "set_order": growth.sets.order,
    }


def _lost_forward_pass(table: Table, typical: Array) -> Array:
    """The rows that are too far apart to judge, if the first forward pass ends with one or rests on one."""
    is_far = (table.doubt == Doubt.FAR) & ~table.gradient & (table.step == table.step.min(initial=1 << 62))
    for block in np.unique(table.block[is_far]).tolist():
        rows = np.flatnonzero(table.block == block)
        rows = rows[np.cumsum(table.gradient[rows]) == 0]
        results = rows[(table.numel[rows] > 1) & (table.eps[rows] > 0) & ~np.isnan(table.error[rows])]
        # Logits with a large offset look close after any hidden state. A mean near zero is no hidden state.
        states = results[table.numel[results] >= np.median(table.numel[results])] if len(results) else results
        is_lost = (is_far[states] & (LIMIT * typical[states] >= UNLIKE)).any()
        is_far[table.block == block] &= is_lost or is_far[results[-1:]].any()
    far: Array = is_far
    return far


def _finish(table: Table, verdict: Array, budget: Array | float, also_failing: Array | bool = False) -> Table:
    # Leftover memory, or a neighbour's gradient, may differ without meaning anything.
    means_nothing = table.excused & np.isin(verdict, (Verdict.DIFFERS, Verdict.NONFINITE))
    verdict = np.where(means_nothing, np.uint8(Verdict.UNCHECKED), verdict)
    failing = np.isin(verdict, (*_WRONG, *_UNPAIRED)) & ~table.excused | (verdict == Verdict.UNREADABLE)
    return table.with_columns(
        JUDGE,
        verdict=verdict,
        failing=failing | also_failing,
        budget=np.where(np.isin(verdict, _COMPARED), budget, np.nan),
    )


def _first_that_holds(rules: list[tuple[Array, Verdict]], default: Verdict) -> Array:
    verdict = np.full(len(rules[0][0]), default, np.uint8)
    for holds, outcome in reversed(rules):
        verdict[holds] = outcome
    return verdict


def _unpaired_overflows(table: Table) -> Array:
    """The outputs of calls that only one trace makes, and that make a NaN or Inf out of finite inputs."""
    nonfinite = table.golden.has_unexpected_nonfinite | table.test.has_unexpected_nonfinite
    nonfinite &= ~table.arbitrary
    is_lone = (table.golden.present != table.test.present) & (len(table.sides) > 1)
    outputs: Array = nonfinite & (table.role == Role.OUTPUT) & is_lone & (table.state != State.UNREADABLE)
    if outputs.any():
        outputs &= ~np.isin(table.call, table.call[nonfinite & (table.role != Role.OUTPUT)])
    # A set shows no inputs. If a pair has a NaN too, that one tells better where it starts.
    has_nan = (table.test.nonfinite & HAS_NAN > 0) & table.is_port & (table.call < 0)
    return outputs | has_nan & ~(has_nan & table.golden.present).any()
