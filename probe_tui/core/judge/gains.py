"""Applies the op table to the values of each call. Only golden's values and the inputs' errors count."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.inputs import Inputs
from probe_tui.core.flow.running import largest_of
from probe_tui.core.judge.op_table import ANY_MODULE, ANY_OP, KINDS, Rule, op_kind
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array

_RECTIFIED_ZEROS = 0.1  # of a tensor whose least element is exactly 0, if a ReLU made it


class Gains(NamedTuple):
    """Arrays by row."""

    gain: Array
    crossed: Array  # the error of the elements that rounding moved across a kink or a tie
    is_one_call: Array


def gains_of(inputs: Inputs, typical: Array, least: Array) -> Gains:
    """`typical` is each row's error, and `least` what it counts as where a choice of rows hides it."""
    table, call, golden = inputs.table, inputs.table.call, inputs.table.golden
    kind = table.op.map(lambda op: KINDS.index(op_kind(op)), np.int8)
    kind[(kind == KINDS.index(ANY_OP)) & (table.traits & MODULE > 0)] = KINDS.index(ANY_MODULE)
    is_op = inputs.is_output & ~inputs.is_parent[call]

    def follows(*rules: Rule) -> Array:
        found: Array = np.array([each.rule in rules for each in KINDS])[kind] & is_op
        return found

    gain = np.where(inputs.is_hidden, 1, np.array([each.gain for each in KINDS], np.float32)[kind])
    norm = np.nan_to_num(np.where(np.isnan(golden.norm), golden.magnitude(), golden.norm), posinf=0)
    size = np.where(np.isnan(golden.norm), norm, norm / np.sqrt(np.fmax(table.numel, 1)))
    largest = inputs.of_call(norm, inputs.tensors)
    own_call = np.where(table.forward >= 0, table.forward, call)

    def raise_gain(rows: Array, factors: Array) -> None:
        gain[rows] *= np.fmax(np.nan_to_num(factors, posinf=1), 1)

    rows = np.flatnonzero(follows(Rule.EXPONENTIAL))
    scores = take(np.abs(golden.max), largest[own_call[rows]], 1)  # the least may be a mask
    raise_gain(rows, scores / np.where(table.gradient[rows], 2, 2 * np.fmax(size[rows], 1)))
    rows = np.flatnonzero(follows(Rule.CANCELS) & ~table.gradient)
    terms = largest[call[rows]]
    raise_gain(
        rows, np.fmax(take(size, terms, 0) / size[rows], _is_sum(inputs, rows) * norm[terms] / norm[rows])
    )
    # The gradient of a bias or a norm's weight is a sum over all tokens, and may be zero on paper.
    rows = np.flatnonzero(inputs.is_output & table.gradient)
    terms = largest[inputs.fed_by[call[rows]]]
    siblings = inputs.of_call(norm, rows)[call[rows]]
    is_sum = table.golden.shape.map(lambda shape: "," not in shape)[rows] | follows(Rule.CANCELS)[rows]
    is_sum &= (terms < 0) | (table.numel[rows] < table.numel[terms])
    raise_gain(rows[is_sum], (norm[np.where(terms >= 0, terms, siblings)] / norm[rows])[is_sum])

    crossed = _crossings(inputs, follows(Rule.KINK, Rule.SELECTS), typical, least)
    ties = np.flatnonzero(follows(Rule.SELECTS) & ~table.gradient & (least == 0))
    crossed[ties] = np.sqrt(take(typical, inputs.of_call(typical, inputs.tensors)[call[ties]], 0))
    return Gains(gain, crossed, np.array([each.is_one_call for each in KINDS])[kind] & ~inputs.is_hidden)


def _is_sum(inputs: Inputs, rows: Array) -> Array:
    return inputs.table.op.map(lambda op: "sum" in op)[rows]


def _crossings(inputs: Inputs, is_kink: Array, typical: Array, least: Array) -> Array:
    table, golden = inputs.table, inputs.table.golden
    crossed = np.zeros(len(table), np.float32)
    if not table.gradient.any():
        return crossed
    # A ReLU that was not recorded as a call still shows in its result. Probabilities stay below 1.
    is_rectified = (golden.min == 0) & (golden.max > 1) & ~(golden.zero < _RECTIFIED_ZEROS * table.numel)
    rows = np.flatnonzero((is_kink | is_rectified) & ~table.gradient & (table.call >= 0) & (least > 0))
    # Only the active elements carry gradient, and in a sparse layer those are few.
    active = np.fmin(1 - golden.zero[rows] / table.numel[rows], 0.5)
    share = np.zeros(len(table), np.float32)
    share[rows] = np.fmax(typical[rows], np.nan_to_num((1 - table.similarity[rows]) / active, posinf=0))
    in_block = take(share, largest_of(share, rows, table.block[rows], int(table.block.max()) + 1), 0)
    of_call = take(share, inputs.of_call(share, rows[is_kink[rows]]), np.nan)[table.forward]
    share = np.where(is_kink, np.where(np.isnan(of_call), least, of_call), 0)
    share = np.where(inputs.is_hidden | ~inputs.is_output, np.fmax(share, in_block[table.block]), share)
    return np.where(table.gradient, np.sqrt(share), crossed)
