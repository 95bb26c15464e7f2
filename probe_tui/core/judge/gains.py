"""Applies the op table to the values of each call. Only golden's values and the inputs' errors count."""

from typing import NamedTuple

import numpy as np

from probe_tui.core.flow.inputs import Inputs
from probe_tui.core.flow.running import largest_of
from probe_tui.core.judge.op_table import (
    ANY_MODULE,
    ANY_OP,
    ATTENTION_GAIN,
    KINDS,
    Rule,
    is_attention,
    op_kind,
)
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array


class Gains(NamedTuple):
    """Arrays by row."""

    gain: Array
    worst_gain: Array  # on top of that, for the worst row, column and element
    crossed: Array  # the error of the elements that rounding moved across a kink or a tie
    is_one_call: Array
    is_sum: Array  # a gradient that is summed over the tokens


def gains_of(inputs: Inputs, typical: Array, least: Array) -> Gains:
    """`typical` is each row's error, and `least` that of one rounding in its precision."""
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

    def raise_gain(rows: Array, factors: Array) -> None:
        gain[rows] = np.fmax(np.nan_to_num(factors, posinf=1), gain[rows])

    rows = np.flatnonzero(follows(Rule.EXPONENTIAL, Rule.LOG_SOFTMAX))
    scores = largest[np.where(table.gradient[rows], table.forward[rows], call[rows])]
    result = np.fmax(size[rows] * (follows(Rule.LOG_SOFTMAX) & ~table.gradient)[rows], 1)
    raise_gain(rows, take(np.abs(golden.max), scores, 1) / result)  # the lowest score may be a mask
    rows = np.flatnonzero(follows(Rule.CANCELS) & ~table.gradient)
    terms, adds = largest[call[rows]], table.op.map(lambda op: "sum" in op)[rows]
    raise_gain(rows, np.where(adds, take(norm, terms, 0) / norm[rows], take(size, terms, 0) / size[rows]))
    # A weight's gradient is a sum over all tokens. That of a bias or a norm may be zero on paper.
    first_axis = golden.shape.converted(lambda shape: shape.partition(",")[0]).codes
    terms = largest[inputs.fed_by[call]]
    is_sum = table.gradient & (
        inputs.of_weights | inputs.is_output & (first_axis != take(first_axis, terms, 0))
    )
    is_vector = golden.shape.map(lambda shape: "," not in shape)
    rows = np.flatnonzero(is_sum & (is_vector | follows(Rule.CANCELS)))
    siblings = inputs.of_call(norm, inputs.outputs)[call[rows]]
    gain[rows] = ANY_OP.gain
    raise_gain(rows, ANY_OP.gain * norm[np.where(terms[rows] >= 0, terms[rows], siblings)] / norm[rows])

    crossed = _crossings(inputs, follows(Rule.KINK, Rule.SELECTS), typical, least)
    ties = np.flatnonzero(follows(Rule.SELECTS) & ~table.gradient & (least == 0))
    crossed[ties] = np.sqrt(take(typical, inputs.of_call(typical, inputs.tensors)[call[ties]], 0))
    is_one_call = np.array([each.is_one_call for each in KINDS])[kind] & ~inputs.is_hidden
    attends = table.op.map(is_attention) | table.module.map(is_attention)
    rows = np.flatnonzero(((call < 0) | ~inputs.shows_inputs) & (typical > 0))
    attends[rows] |= table.name.take(rows).compacted().map(is_attention)
    return Gains(
        gain, np.where(attends & ~is_one_call, np.float32(ATTENTION_GAIN), 1), crossed, is_one_call, is_sum
    )


def _crossings(inputs: Inputs, is_kink: Array, typical: Array, least: Array) -> Array:
    table, golden = inputs.table, inputs.table.golden
    share = np.zeros(len(table), np.float32)
    if not table.gradient.any():
        return share
    # A ReLU that was not recorded as a call still shows in its result. Probabilities stay below 1.
    is_rectified = (golden.min == 0) & (golden.max > 1)
    rows = np.flatnonzero((is_kink | is_rectified) & ~table.gradient & (table.call >= 0) & (least > 0))
    # Only the active elements carry gradient, and in a sparse layer those are few.
    active = np.fmin(1 - golden.zero[rows] / table.numel[rows], 0.5)
    share[rows] = np.fmax(typical[rows], np.nan_to_num((1 - table.similarity[rows]) / active, posinf=0))
    in_block = take(share, largest_of(share, rows, table.block[rows], int(table.block.max()) + 1), 0)
    of_call = take(share, inputs.of_call(share, rows[is_kink[rows]]), np.nan)[table.forward]
    share = np.where(is_kink, np.where(np.isnan(of_call), least, of_call), 0)
    crossed: Array = np.sqrt(np.fmax(share, in_block[table.block] * inputs.is_hidden)) * table.gradient
    return crossed
