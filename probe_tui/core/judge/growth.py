"""Holds each row's error against what its call was handed."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probe_tui.core.flow.inputs import Inputs
from probe_tui.core.flow.weights import has_history
from probe_tui.core.judge.allowance import CHANCE, LIMIT, Nearest, Terms, allowances, nearest
from probe_tui.core.judge.figures import Levels, figures_of, levels_of
from probe_tui.core.judge.gains import Gains
from probe_tui.core.judge.op_table import Rule, op_kind
from probe_tui.core.judge.precision import (
    CODES,
    EPS,
    MANY_CALLS,
    ONE_CALL,
    call_precisions,
    is_rounded,
    precisions_so_far,
)
from probe_tui.core.judge.sets import Sets, read_sets
from probe_tui.core.judge.training import Training, TrainingRows
from probe_tui.core.judge.weight_errors import handed_on, hidden_drift, unseen_use
from probe_tui.core.measure.rows import Grid
from probe_tui.core.table.columns import Figure
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part, Role

_FEW_ROWS = 8  # as in a step of decoding
_STORED_ROUNDINGS = 2  # each side may have been rounded on its own
_STORED = np.minimum(_STORED_ROUNDINGS * ONE_CALL, MANY_CALLS)


@dataclass
class Growth:
    """Arrays by row."""

    inputs: Inputs
    sets: Sets
    figures: dict[Figure, Array]
    levels: Levels
    handed: Levels
    giver: Array  # the row that handed it the most error, or -1
    typical_giver: Array  # likewise, by the median row
    eps: Array
    terms: Terms
    training: TrainingRows | None = None

    @cached_property
    def allowed(self) -> dict[Figure, Array]:
        allowed = allowances(self.handed, self.terms, Figure.WORST_ROW in self.figures)
        if self.training is not None:
            rounding = LIMIT * self.terms.least
            own = np.maximum(self.training.allowance, rounding)
            allowed[Figure.MEDIAN_ROW] = np.where(self.is_of_training, own, allowed[Figure.MEDIAN_ROW])
        return allowed

    @cached_property
    def is_of_training(self) -> Array:
        """The rows that `training` judges, by one figure."""
        return np.zeros(len(self.eps), bool) if self.training is None else ~np.isnan(self.training.allowance)

    @cached_property
    def own(self) -> Nearest:
        found = nearest(self.figures, self.allowed)
        if (training := self.training) is None:
            return found
        figure = np.uint8(Figure.UPDATE) * training.is_update
        return Nearest(figure, training.error, self.allowed[Figure.MEDIAN_ROW]).where(
            self.is_of_training, found
        )

    @cached_property
    def plain(self) -> Nearest:
        """As if every input were equal."""
        zero = np.zeros(1, np.float32)
        terms = self.terms._replace(added=zero)
        return nearest(
            self.figures,
            allowances(Levels(*[zero] * len(Levels._fields)), terms, Figure.WORST_ROW in self.figures),
        )


def measure_growth(table: Measurements, own: Array, sizeless: Array, said_computed: bool) -> Growth:
    """`own` is each row's precision. `sizeless` is the error of rows whose figures do not tell it."""
    inputs = Inputs(table, table.op.map(lambda op: op_kind(op).rule == Rule.PRODUCT))
    figures = figures_of(table)
    levels, of_call = levels_of(table, figures, sizeless), call_precisions(table, own)
    sets = read_sets(table, levels, EPS[own], levels.typical > LIMIT * MANY_CALLS[own], said_computed)
    # No op has touched the weights with which a run starts, the arguments, or the tensors of a checkpoint.
    is_made = np.where(table.call < 0, sets.is_computed, (table.role != Role.PARAMETER) | (table.step > 0))
    is_made &= is_rounded(table, own)
    code = np.where(
        inputs.is_hidden, precisions_so_far(table, of_call, inputs.shows_inputs, is_made), of_call
    )

    one_call, stored = ONE_CALL[code], _STORED[code]
    gains = Gains(inputs, levels.typical, EPS[code])
    least = np.where(is_made, np.where(gains.is_one_call, one_call, MANY_CALLS[code]), stored)
    least = np.maximum(least, _subnormal_error(table, code))
    least = np.maximum(least, table.expected_error * CHANCE / LIMIT)
    training = Training(gains, levels, own, code) if has_history(table) else None
    own_levels = levels
    if training is not None:
        levels = handed_on(training.weights, gains, levels)
    if Figure.WORST_ROW in figures:
        # A row that came out small keeps the error of a large one. So it counts halfway between the two.
        worst = np.sqrt(table.worst_row_error * np.minimum(table.worst_row_error, table.line_error))
        figures[Figure.WORST_ROW] = np.where(inputs.keeps_rows(), worst, np.nan)
    # What is left of terms that cancel says nothing of the error in other rows.
    stands_in = ~table.gradient | (gains.gain <= CHANCE * LIMIT)
    distinct = {id(level): level for level in levels}  # statistics have one array for several levels
    givers = {key: inputs.givers(level, stands_in, sets.turn) for key, level in distinct.items()}
    handed = Levels(*(take(level, givers[id(level)], 0) for level in levels))
    giver = givers[id(levels.anywhere)]
    # A product averages a single element's error away. Any other op can make a whole row of it.
    handed = handed._replace(line=np.where(gains.averages, handed.line, handed.anywhere))
    # An update is no larger than its weight, so it moves that by about its gradient's error at most.
    is_updated = (table.step > 0) & ~inputs.is_output & ~table.gradient & inputs.shows_inputs
    if len(rows := np.flatnonzero(is_updated & (levels.typical > one_call))):
        gradients = inputs.updates(rows, levels.typical * stands_in)
        moved = take(levels.typical, gradients, 0) * CHANCE / LIMIT
        giver[rows] = np.where(moved > handed.anywhere[rows], gradients, giver[rows])
        for level in handed:
            level[rows] = np.maximum(level[rows], moved)
    judged = None
    if training is not None:
        judged = training.judge()
        unseen = unseen_use(training.weights, gains, own_levels.typical)
        unseen = np.maximum(unseen, hidden_drift(training.weights, gains, judged.hidden_gap))
        handed = Levels(*(np.maximum(level, unseen) for level in handed))
        is_stored = ~np.isnan(judged.allowance) & ~table.gradient & (table.part != Part.BUFFER)
        least = np.where(is_stored, _STORED[own], least)
    of_op = gains.gain, gains.worst_gain, gains.slope_share, gains.added
    has_few_rows = ~np.isnan(table.median_error) & table.golden.shape.map(_has_few_rows) & ~inputs.is_sum
    is_same_row = take(table.worst_row, givers[id(levels.row)], np.nan) == table.worst_row
    terms = Terms(least, np.minimum(least, stored), *of_op, has_few_rows, is_same_row)
    typical_giver = givers[id(levels.typical)]
    return Growth(inputs, sets, figures, own_levels, handed, giver, typical_giver, EPS[code], terms, judged)


def _has_few_rows(shape: str) -> bool:
    grid = Grid.of(tuple(json.loads(shape or "[]")))
    return grid.samples * grid.positions < _FEW_ROWS


def _subnormal_error(table: Measurements, code: Array) -> Array:
    """Small numbers have few digits in fp16. That excuses as much as bf16 would, so an underflow fails."""
    size = table.golden.norm * table.scale / np.sqrt(table.numel)
    error = np.fmin(np.nan_to_num(FLOATS["float16"].smallest / size, posinf=0), MANY_CALLS[CODES["bf16"]])
    return np.where(code == CODES["fp16"], error, 0).astype(np.float32)
