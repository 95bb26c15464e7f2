"""Turns a pairing into rows of the table, and lists the arrays that are still to be read."""

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np

from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.match.ranks.micro_batches import pass_starts
from probe_tui.core.measure.evidence import Unread, Values, array_pairs
from probe_tui.core.measure.recorded import Recorded, describe_recorded, measure_recorded, row_excuses
from probe_tui.core.measure.scalars import measure_all_scalars
from probe_tui.core.options import Tolerance
from probe_tui.core.table.array_pairs import pack_arrays
from probe_tui.core.table.batch import Batch, BlockRows
from probe_tui.core.table.columns import SIDES, PairedBy, State
from probe_tui.core.table.schema import MATCH, MeasuredColumns
from probe_tui.parsers.model.calls import COMPILED, ROUNDS_TO_BF16, ROUNDS_TO_FP16
from probe_tui.parsers.model.coded import Coded, take
from probe_tui.parsers.model.lazy import Array

_AUTOCAST = ROUNDS_TO_FP16 | ROUNDS_TO_BF16  # counts from either side


class RowBuilder:
    """Keeps the columns that repeated steps have in common."""

    def __init__(self, labels: tuple[str, ...], tolerance: Tolerance | None) -> None:
        self._previous: BlockRows | None = None
        self._labels, self._tolerance = (labels[0], labels[-1]), tolerance
        self._last: tuple[object, Batch] | None = None
        self._described: Batch | None = None

    def build(self, pairing: Pairing, scale: Array, hidden_level: Array) -> tuple[BlockRows, list[Unread]]:
        if self._last is None or pairing.outline is None or self._last[0] is not pairing.outline:
            self._last, self._described = (pairing.outline, _outline_columns(pairing)), None
        pairs, block, golden, test = pairing.pairs, pairing.golden_block, pairing.golden, pairing.test
        matched = Batch(MATCH, len(pairs), dict(self._last[1].columns))
        places = {"step": block.step, "rank": block.rank, "stage": block.stage}
        matched.put_all(**{name: np.full(len(pairs), at) for name, at in places.items() if at is not None})
        matched.put_all(scale=scale, hidden_level=hidden_level, golden_line=golden.line, test_line=test.line)

        # A checksum cannot be unscaled, so the statistics must decide.
        test = replace(test, checksum=test.checksum.blanked(scale != 1))
        in_golden, in_test = pairs.golden >= 0, pairs.test >= 0
        running_means = block.running_means or pairing.test_block.running_means
        recorded = Recorded(golden, test, in_golden, in_test, scale, pairs.note, block.flat, running_means)
        recorded = recorded._replace(resolutions=(block.resolution, pairing.test_block.resolution))
        # The scale decides which checksums count, and the text of a problem names a line.
        if self._described is None or any(
            len(it.values) > 1 for it in (test.checksum, golden.problem, test.problem)
        ):
            self._described = describe_recorded(recorded, self._labels)
        measured = measure_recorded(recorded, self._described, self._tolerance)
        if pairs.found.astype(bool).any():
            measured.put_all(
                replicas_differ=np.array([bool(it and it.replicas_differ) for it in pairs.found])
            )
        figures = MeasuredColumns(len(pairs), measured.columns)
        has_scalar = (figures.state != State.UNREADABLE) & MeasuredColumns(len(pairs), matched.columns).scalar
        updates = measure_all_scalars(np.flatnonzero(has_scalar), golden.scalar, test.scalar, self._tolerance)
        rows = BlockRows(matched, measured, updates, len(pairing.calls.golden))
        if pairing.outline and self._previous:
            matched.share_columns(self._previous.matched)
            measured.share_columns(self._previous.measured)
        self._previous = rows
        if not any(column.is_set.any() for side in (golden, test) for column in (side.array, side.signs)):
            return rows, []
        arrays = [
            given or own for given, own in zip(pairs.views.tolist(), array_pairs(golden, test), strict=True)
        ]
        rows.pages = pack_arrays(arrays)
        return rows, self._list_unread(pairing, arrays, figures, scale)

    def _list_unread(
        self, pairing: Pairing, arrays: list[Values], figures: MeasuredColumns, scale: Array
    ) -> list[Unread]:
        rows = np.flatnonzero(figures.state == State.PENDING)
        golden, test = pairing.golden.take(rows), pairing.test.take(rows)
        shapes = golden.shape.where(pairing.pairs.golden[rows] >= 0, test.shape).tolist()
        sources = zip(golden.source.tolist(), test.source.tolist(), strict=True)
        others = (column[rows].tolist() for column in (scale, pairing.pairs.note, figures.measured_error))
        return [
            Unread(row, arrays[row], self._labels, files, math.prod(shape or ()), *rest)
            for row, files, shape, *rest in zip(rows.tolist(), sources, shapes, *others, strict=True)
        ]


def _outline_columns(pairing: Pairing) -> Batch:
    pairs, golden, test = pairing.pairs, pairing.golden, pairing.test
    in_golden, block = pairs.golden >= 0, pairing.golden_block
    name, test_name = golden.name.where(in_golden, test.name).compacted(), test.name.compacted()
    if np.array_equal(name.codes, test_name.codes) and name.values == test_name.values:
        test_name = name  # then it travels once
    arbitrary = row_excuses(golden, test, in_golden).is_set
    batch = Batch(MATCH, len(pairs))
    batch.put_all(
        name=name,
        test_name=test_name,
        category=pairing.category,
        role=pairing.role,
        part=np.maximum(golden.part, test.part),
        expected_error=np.maximum(golden.expected_error, test.expected_error),
        gradient=np.where(in_golden, golden.gradient, test.gradient),
        scalar=np.where(in_golden, golden.scalar.is_set, test.scalar.is_set),
        arbitrary=arbitrary,
        excused=arbitrary | pairs.excused,
        other_op=pairs.other_op,
        joined_ranks=np.full(len(pairs), pairing.split.ranks),
        micro_batches=np.full(len(pairs), max(pairing.split.passes, len(pass_starts(pairing.test_block)))),
        of_two_tools=np.full(len(pairs), block.tool != pairing.test_block.tool),
        ordered=np.full(len(pairs), block.ordered),
        replicated=np.full(len(pairs), block.replicated),
        starting=np.full(len(pairs), block.starting),
    )
    for side, slots, indices in zip(SIDES, (golden, test), (pairs.golden, pairs.test), strict=True):
        batch.put_all(
            f"{side}_",
            present=indices >= 0,
            folder=slots.source.converted(lambda source: "".join(source.rpartition("/")[:2])),
            file=slots.source.converted(lambda source: source.rpartition("/")[2]),
            tensor=slots.tensor,
        )
    if len(pairing.calls.golden):
        _put_calls(batch, pairing)
    _put_how(batch, pairing, name)
    return batch


def _put_how(batch: Batch, pairing: Pairing, name: Coded[str]) -> None:
    pairs = pairing.pairs
    is_aligned = take(~pairing.golden_calls.key.is_set, pairs.call, False)
    paired_by = np.where(is_aligned, PairedBy.ORDER, PairedBy.NAME) * (
        (pairs.golden >= 0) & (pairs.test >= 0)
    )
    if pairs.found.astype(bool).any():
        found: list[Found] = [one or Found() for one in pairs.found.tolist()]
        given = np.array([one.paired_by for one in found])
        paired_by = np.where(given > 0, given, paired_by)
        own = Coded.of((one.name for one in found), "")
        batch.put_all(name=own.where(own.is_set, name))
        for column in ("layout", "rule"):
            batch.put_all(**{column: Coded.of(map(attrgetter(column), found), "")})
        for column in (
            "padded",
            "rerouted",
            "rerouted_share",
            "lacks_rerouted",
            "is_port",
            "is_guess",
            "is_misfit",
        ):
            batch.put_all(**{column: np.array(list(map(attrgetter(column), found)))})
    batch.put_all(paired_by=paired_by)


def _put_calls(batch: Batch, pairing: Pairing) -> None:
    golden, test, call = pairing.golden_calls, pairing.test_calls, pairing.pairs.call
    in_golden = pairing.calls.golden >= 0
    golden_place, test_place = (calls.site.converted(attrgetter("place")) for calls in (golden, test))
    batch.put_all(
        call=call,
        call_name=golden.name.where(in_golden, test.name).take(call),
        op=golden.op.where(in_golden, test.op).take(call),
        module=golden.module.where(in_golden, test.module).take(call),
        # The test run's code is what the user will go and fix.
        call_site=test_place.where(test_place.is_set, golden_place).take(call),
        golden_stack=golden.site.converted(attrgetter("stack")).take(call),
        test_stack=test.site.converted(attrgetter("stack")).take(call),
        traits=take(
            np.where(in_golden, golden.traits, test.traits) | test.traits & (_AUTOCAST | COMPILED), call, 0
        ),
        parent=take(pairing.calls.parent, call, -1),
        forward=take(pairing.calls.forward, call, -1),
    )
