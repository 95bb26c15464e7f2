"""Applies the op table to the values of each call."""

import numpy as np

from probe_tui.core.flow.inputs import Inputs
from probe_tui.core.flow.running import largest_of
from probe_tui.core.judge import op_table
from probe_tui.core.judge.figures import SLOPE_SHARE
from probe_tui.core.judge.op_table import ANY_MODULE, ANY_OP, KINDS, PRODUCTS, Rule, is_attention, op_kind
from probe_tui.core.table.columns import Evidence
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.ops import like_torch

_FP32_NOISE = 1e4  # terms over their sum


class Gains:
    """Arrays by row: see `Terms`. `typical` is each row's error."""

    def __init__(self, inputs: Inputs, typical: Array, eps: Array) -> None:
        self.inputs, self.table, self.typical, self.eps = inputs, inputs.table, typical, eps
        table, golden = self.table, self.table.golden
        self.kind = table.op.map(lambda op: KINDS.index(op_kind(op)), np.int8)
        self.kind[(self.kind == KINDS.index(ANY_OP)) & (table.traits & MODULE > 0)] = KINDS.index(ANY_MODULE)
        self.is_op = inputs.is_output & ~inputs.has_submodules[table.call]
        self.averages = self._follows(Rule.PRODUCT) & ~inputs.is_hidden & ~inputs.is_sum
        self.is_one_call = np.array([kind.is_one_call for kind in KINDS])[self.kind] & ~inputs.is_hidden
        self.norm = np.nan_to_num(np.where(np.isnan(golden.norm), golden.magnitude(), golden.norm), posinf=0)
        self.size = np.where(np.isnan(golden.norm), self.norm, self.norm / np.sqrt(np.fmax(table.numel, 1)))
        self.largest = inputs.of_call(self.norm, inputs.tensors[eps[inputs.tensors] > 0])  # by call; no ids

        self.gain = np.where(
            inputs.is_hidden, 1, np.array([kind.gain for kind in KINDS], np.float32)[self.kind]
        )
        self.added = np.zeros(len(table), np.float32)
        self._forward_calls()
        if table.gradient.any():
            self._weight_gradients()
            self._kinks()
            self._zero_on_paper()
            # A dump without dtypes is given bf16's allowance already, whatever it was computed in.
            by_extremes = table.gradient & (table.best_evidence != Evidence.VALUES) & golden.dtype.is_set
            self.gain[by_extremes] *= op_table.EXTREMES_GAIN
        attends = table.op.map(is_attention) | table.module.map(is_attention)
        rows = np.flatnonzero(~inputs.shows_inputs & ~np.isnan(table.median_error))
        attends[rows] |= table.name.take(rows).compacted().map(is_attention)
        self._rerouted_tokens(attends | table.op.map(op_table.is_router))
        self.worst_gain = np.where(attends & ~self.is_one_call, np.float32(op_table.ATTENTION_GAIN), 1)
        is_massive = golden.magnitude() > op_table.MASSIVE * table.typical_size
        self.worst_gain[self.averages & is_massive & ~table.gradient] = op_table.MASSIVE_GAIN
        self.worst_gain[table.is_port & inputs.is_hidden & (self.worst_gain == 1)] = op_table.FUSED_GAIN
        self.worst_gain[inputs.is_sum] = op_table.SUM_GAIN
        sums_tokens = inputs.is_sum | table.gradient & self._follows(Rule.MATMUL)
        self.slope_share = np.where(sums_tokens, np.float32(op_table.SUM_SLOPE_SHARE), SLOPE_SHARE)

    def _follows(self, *rules: Rule) -> Array:
        found: Array = np.array([kind.rule in rules for kind in KINDS])[self.kind] & self.is_op
        return found

    def _raise_gain(self, rows: Array, gains: Array) -> None:
        self.gain[rows] = np.fmax(np.nan_to_num(gains, posinf=1), self.gain[rows])

    def _forward_calls(self) -> None:
        table, norm, size, call = self.table, self.norm, self.size, self.table.call
        rows = np.flatnonzero(self._follows(Rule.EXPONENTIAL, Rule.LOG_SOFTMAX))
        scores = self.largest[np.where(table.gradient[rows], table.forward[rows], call[rows])]
        result = np.fmax(size[rows] * (self._follows(Rule.LOG_SOFTMAX) & ~table.gradient)[rows], 1)
        self._raise_gain(rows, take(np.abs(table.golden.max), scores, 1) / result)  # the lowest may be a mask

        rows = np.flatnonzero(self._follows(Rule.CANCELS) & ~table.gradient)
        terms, adds = self.largest[call[rows]], table.op.map(lambda op: "sum" in like_torch(op))[rows]
        self._raise_gain(
            rows, np.where(adds, take(norm, terms, 0) / norm[rows], take(size, terms, 0) / size[rows])
        )

        rows = np.flatnonzero(self._follows(Rule.GATES, Rule.KINK) & ~table.gradient)
        self._raise_gain(rows, np.sqrt(take(size, self.largest[call[rows]], 0) / size[rows]))

        if len(rows := np.flatnonzero(self._follows(Rule.SELECTS) & ~table.gradient & (self.eps == 0))):
            givers = self.inputs.of_call(self.typical * (self.eps > 0), self.inputs.tensors)[call[rows]]
            self.added[rows] = np.sqrt(take(self.typical * (self.eps > 0), givers, 0))

    def _weight_gradients(self) -> None:
        """Each is a sum over all tokens, whose terms can cancel. A key's bias has a sum of zero on paper."""
        table, inputs, norm, size = self.table, self.inputs, self.norm, self.size
        is_vector = table.golden.shape.map(lambda shape: "," not in shape)
        arriving = self.largest[inputs.fed_by[table.call]]

        rows = np.flatnonzero(inputs.is_sum & (is_vector | self._follows(Rule.CANCELS)))
        beside = size[inputs.of_call(size, inputs.outputs)[table.call[rows]]] / size[rows]
        cancelled = np.where(arriving[rows] >= 0, norm[arriving[rows]] / norm[rows], beside)
        # Rounding leaves noise, so zeros in its place are excused only where golden is fp32's noise.
        # A single number can be zero by chance.
        is_wiped = (table.test.magnitude(rows) == 0) & (table.numel[rows] > 1)
        cancelled[is_wiped & (cancelled < _FP32_NOISE)] = 1
        self._raise_gain(rows, ANY_OP.gain * np.fmax(cancelled, 1))
        rows = rows[self._follows(Rule.RUNNING_SUM)[rows] & (arriving[rows] >= 0)]
        tokens = table.numel[arriving[rows]] / table.numel[rows]
        eps = np.maximum(self.eps[rows], self.eps[arriving[rows]])  # under autocast the sum ends up in fp32
        self.added[rows] = self.gain[rows] * eps * np.sqrt(tokens)

        rows = np.flatnonzero(inputs.is_sum & ~is_vector & self._follows(*PRODUCTS) & (arriving >= 0))
        factor = inputs.first(inputs.tensors[~is_vector[inputs.tensors]])[table.forward[rows]]
        tokens = np.sqrt(table.numel[arriving[rows]] * take(table.numel, factor, 0) / table.numel[rows])
        self._raise_gain(rows, size[arriving[rows]] * size[factor] * np.sqrt(tokens) / size[rows])

    def _zero_on_paper(self) -> None:
        """A gradient that is vanishingly small beside the others holds only their rounding."""
        table, size = self.table, self.size
        rows = np.flatnonzero(table.gradient & (size > 0))
        blocks = table.block[rows]
        usual = np.exp(np.bincount(blocks, np.log(size[rows])) / np.bincount(blocks))[blocks]
        ratio = usual / size[rows]
        self._raise_gain(rows, ratio * (ratio > _FP32_NOISE))

    def _rerouted_tokens(self, mixes_tokens: Array) -> None:
        """A token that went to another expert is as far off as one element beyond a kink."""
        table = self.table
        rows = np.flatnonzero(
            (table.rerouted_share > 0) & (mixes_tokens & ~self.is_one_call | ~table.lacks_rerouted)
        )
        spread = np.sqrt(table.rerouted_share[rows])
        spread = np.where(
            table.gradient[rows], op_table.KINK_GAIN * spread, np.minimum(spread, op_table.MOST_REROUTED)
        )
        # A sum over tokens cannot leave that one out, and the other terms may cancel.
        spread *= np.where(self.inputs.is_sum[rows], np.maximum(self.gain[rows], ANY_OP.gain), 1)
        self.added[rows] = np.maximum(self.added[rows], spread)

    def _kinks(self) -> None:
        table, inputs, golden = self.table, self.inputs, self.table.golden
        is_kink = self._follows(Rule.KINK, Rule.SELECTS)
        # A ReLU that was not recorded as a call still shows in its result. Probabilities stay below 1.
        is_rectified = (golden.min == 0) & (golden.max > 1)
        rows = np.flatnonzero((is_kink | is_rectified) & ~table.gradient & (table.call >= 0) & (self.eps > 0))
        # Only the active elements carry gradient, and in a sparse layer those are few.
        active = np.fmin(1 - golden.zero[rows] / table.numel[rows], 0.5)
        share = np.zeros(len(table), np.float32)
        share[rows] = np.fmax(
            self.typical[rows], np.nan_to_num((1 - table.similarity[rows]) / active, posinf=0)
        )
        # Statistics hide most of an error, which is at least that of the rounding.
        by_statistics = table.best_evidence != Evidence.VALUES
        share[rows] = np.fmax(share[rows], self.eps[rows] * (by_statistics & (self.typical > 0))[rows])
        in_block = take(share, largest_of(share, rows, table.block[rows], int(table.block.max()) + 1), 0)
        # Where the forward call is not compared, its error is taken for that of one rounding.
        own = take(share, inputs.of_call(share, rows[is_kink[rows]]), np.nan)[table.forward]
        share = np.fmax(
            np.where(np.isnan(own), self.eps, own) * is_kink, in_block[table.block] * inputs.is_hidden
        )
        gain = op_table.KINK_GAIN * np.where(by_statistics, op_table.EXTREMES_GAIN, 1)
        self.added = np.maximum(self.added, gain * np.sqrt(share) * table.gradient, dtype=np.float32)
