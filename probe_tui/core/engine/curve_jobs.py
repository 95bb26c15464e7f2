"""What a worker does with training curves. Each curve becomes one block, with a row a step."""

from collections.abc import Iterable, Iterator

import numpy as np

from probe_tui.core.engine.jobs import PairedBlock, PairJob, PairResult
from probe_tui.core.match.curves import CurvePair, counted_alike, first_step, pair_curves
from probe_tui.core.measure.curves import measure_gaps
from probe_tui.core.options import Numbers
from probe_tui.core.table.batch import Batch, BlockRows
from probe_tui.core.table.columns import SIDES, Evidence, PairedBy, State
from probe_tui.core.table.schema import MATCH, MEASURE
from probe_tui.parsers.errors import FatalError
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.curves import Curves, Quantity
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, HAS_POSITIVE_INF

_NAMED = 6


class CurveJob(PairJob):
    def _pair(self, golden: Iterable[Block], test: Iterable[Block]) -> PairResult:
        said = PairResult(settings=[{}, {}])
        sides = [list(self._chosen(blocks, side, said)) for side, blocks in enumerate((golden, test))]
        result = super()._pair(
            *([Block(None, None, it.slots) for it in side if it.is_damaged] for side in sides)
        )
        result.notices, result.is_cacheable = said.notices, said.is_cacheable
        # Only some forms hold settings, and what one run does not state has not changed.
        if all(said.settings[: len(self.labels)]):
            result.settings = said.settings
        runs = [next((block.curves for block in side if block.curves), None) for side in sides]
        if not result.blocks:
            with np.errstate(all="ignore"):
                self._add_curves(runs[0], runs[1], result)
        return result

    def _add_curves(self, golden: Curves | None, test: Curves | None, result: PairResult) -> None:
        if golden and test:
            golden, test = golden.in_steps_of(test), test.in_steps_of(golden)
            if shifted := counted_alike(golden, test):
                result.notices.append(
                    f"golden counts its steps from {first_step(golden)}, and the test from "
                    f"{first_step(test)}; the test's numbers are used"
                )
                golden = shifted
        runs = [run for run in (golden, test) if run]
        if len({run.counts_lines for run in runs}) > 1:
            result.notices.append(
                "one log has no steps, and no epochs to find them by; each line counts as a step"
            )
        pairs = pair_curves(golden, test, self.options.renames)
        result.notices += [*(pair.notice for pair in pairs if pair.notice), *_skipped(runs)]
        result.categories |= {pair.named.key for pair in pairs}
        shared = {
            "counted_from": -1 if all(run.counts_lines for run in runs) else first_step(runs[-1]),
            "scales_loss": any(map(_scales_loss, runs)),
        }
        chosen = [_chosen_steps(pair.steps, self.options.steps) for pair in pairs]
        if not any(len(pair.steps[rows]) for pair, rows in zip(pairs, chosen, strict=True)):
            first, last = min(it.steps[0] for it in pairs), max(it.steps[-1] for it in pairs)
            raise FatalError(f"--step leaves nothing to compare; the curves have steps {first}-{last}")
        for first, last in self.options.steps.spans if self.options.steps else ():
            found = (it.steps[(it.steps >= first) & (it.steps <= last)][:1].tolist() for it in pairs)
            result.places |= {(step, None) for steps in found for step in steps}
        for stage, (pair, rows) in enumerate(zip(pairs, chosen, strict=True)):
            if len(pair.steps[rows]) and pair.named.key in (self.options.categories or [pair.named.key]):
                batches = _matched(pair, stage=stage, **shared), self._measured(pair)
                kept = (batch if isinstance(rows, slice) else batch.take(rows) for batch in batches)
                result.blocks.append(PairedBlock(BlockRows(next(kept), next(kept)), [], 0))

    def _measured(self, pair: CurvePair) -> Batch:
        size, (golden, test) = len(pair.steps), pair.values
        batch = Batch(MEASURE, size)
        batch.put_all(state=np.full(size, State.MEASURED), best_evidence=np.full(size, Evidence.VALUES))
        for side, present, values in zip(SIDES, pair.present, pair.values, strict=True):
            bits = (np.isnan(values) & present) * np.uint8(HAS_NAN)
            bits[values == np.inf], bits[values == -np.inf] = HAS_POSITIVE_INF, HAS_NEGATIVE_INF
            batch.put_all(f"{side}_", min=values, max=values, mean=values, nonfinite=bits)
        if not (both := pair.present[0] & pair.present[1]).any():
            return batch
        logged = [curve.values for curve in pair.curves if curve]
        gaps = measure_gaps(pair.steps[both], golden[both], test[both], pair.named.quantity, logged)

        def spread(values: Array, blank: float = np.nan) -> Array:
            column = np.full(size, blank, np.result_type(values, blank))
            column[both] = values
            return column

        gap, distance = spread(gaps.gap), np.abs(test - golden)
        is_equal = (golden == test) | np.isnan(golden) & np.isnan(test)
        batch.put_all(
            measured_error=gap,
            max_abs=distance,
            nonfinite_differs=both & ~is_equal & np.isnan(gap),
            earlier_gap=spread(gaps.earlier),
            roughness=spread(gaps.roughness),
            resolution=spread(gaps.resolution),
            interval=spread(gaps.interval.clip(max=np.iinfo(np.int32).max), 0),
            points_before=spread(gaps.points_before, 0),
        )
        return batch


def _matched(pair: CurvePair, **constants: int) -> Batch:
    size = len(pair.steps)
    batch = Batch(MATCH, size)
    batch.put_all(
        step=pair.steps,
        name=Coded.repeated(pair.named.name, size, ""),
        category=Coded.repeated(pair.named.key, size, ""),
        quantity=np.full(size, pair.named.quantity, np.uint8),
        excused=pair.excused,
        paired_by=(pair.present[0] & pair.present[1]) * np.uint8(PairedBy.NAME),
        **{name: np.full(size, value, np.int32) for name, value in constants.items()},
    )
    for side, curve, present in zip(SIDES, pair.curves, pair.present, strict=True):
        if curve is not None:
            codes = present.astype(np.int32)
            batch.put_all(f"{side}_", present=present, file=Coded(codes, ["", curve.source]))
            if side == SIDES[1]:
                batch.put_all(test_name=Coded(codes, ["", curve.name]))
    return batch


def _chosen_steps(steps: Array, choice: Numbers | None) -> Array | slice:
    if choice is None:
        return slice(None)
    return np.flatnonzero(
        np.any([(steps >= first) & (steps <= last) for first, last in choice.spans], axis=0)
    )


def _skipped(runs: list[Curves]) -> Iterator[str]:
    if names := list(dict.fromkeys(name for run in runs for name in run.skipped)):
        yield f"timings, counters and totals are never compared: {first_of(names, _NAMED)}"


def _scales_loss(run: Curves) -> bool:
    return run.scales_loss or any(
        (it.values > 1).any() for it in run.curves if it.quantity == Quantity.LOSS_SCALE
    )
