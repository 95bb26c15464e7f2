"""Finds the factor by which the test run's gradients are meant to exceed golden's."""

import re
from itertools import islice
from operator import attrgetter

from probe_tui.core.match.pairing import CallPair, Pair, Pairing
from probe_tui.core.match.scale_evidence import (
    Entry,
    Scaling,
    factor_taken_out,
    is_power_of_two,
    loss_multiplication,
    proportion,
)
from probe_tui.parsers.model.dtypes import is_integer
from probe_tui.parsers.model.slots import HOUSEKEEPING, UNSCALES, Role, Slot

# Where nothing is seen to unscale, a smaller factor is more likely a loss wrongly multiplied by
# the number of ranks or micro-batches.
SMALLEST_UNCONFIRMED_SCALE = 128
_GRADIENT_NAME = re.compile(r"(?<![a-z])grad(?:ient)?s?(?![a-z])", re.IGNORECASE)
_HINT_ROWS, _HINT_TOLERANCE = 5, 0.05


def apply_loss_scale(pairing: Pairing, given: float | None) -> None:
    """Set `Pair.scale` on the rows that carry the loss scale."""
    golden_end, test_end = _first_unscaling(pairing)
    if not any(pair.test for pair in pairing.pairs):
        if given is not None and golden_end is None:  # a run that unscales has its scale in it already
            _predict(pairing, given)
        return
    test = golden = None
    if test_end is not None or any(_is_extra(calls) for calls in pairing.calls if calls.test):
        test = _detect(_trace(pairing, "test"), test_end is not None)
    if golden_end is not None or any(c.golden.traits & HOUSEKEEPING for c in pairing.calls if c.golden):
        golden = _detect(_trace(pairing, "golden"), golden_end is not None)
    if given is not None:
        test = Scaling(given, test.product if test else None)
    if test is None and golden is None:
        _hint(pairing)
        return
    # Two runs that both unscale, one of them by an unknown factor, are best taken to agree.
    if (test is None and test_end is not None) or (golden is None and golden_end is not None):
        return
    scale = (test.factor if test else 1.0) / (golden.factor if golden else 1.0)
    side, end = ("test", test_end) if test else ("golden", golden_end)
    product = test.product if test else None
    carriers = [
        pair
        for pair, record in zip(pairing.pairs, map(attrgetter(side), pairing.pairs), strict=True)
        if record
        and (record is product or ((record.gradient or record.call < 0) and _is_scaled(record, end)))
    ]
    for pair in carriers if scale != 1 else ():
        if not (pair.test and pair.test.shape == () and _is_seed(pair)):
            pair.scale = scale
            if pair.test and pair.test.checksum:  # it cannot be unscaled, so the statistics must decide
                pair.test.checksum = ""
    if carriers:
        if test:
            pairing.notices.append(f"loss scale {test.factor:.10g}, {'as given' if given else 'detected'}")
        if golden:
            pairing.notices.append(f"golden's loss scale {golden.factor:.10g}, detected")


def _first_unscaling(pairing: Pairing) -> tuple[int | None, int | None]:
    """Each side's first unscaling call, by its own numbering: the rows may be in the other's order."""
    golden = {i for i, call in enumerate(pairing.calls) if call.golden and call.golden.traits & UNSCALES}
    test = {i for i, call in enumerate(pairing.calls) if call.test and call.test.traits & UNSCALES}
    either = golden | test
    pairs = [pair for pair in pairing.pairs if pair.call in either] if either else []
    return (
        min((pair.golden.call for pair in pairs if pair.call in golden and pair.golden), default=None),
        min((pair.test.call for pair in pairs if pair.call in test and pair.test), default=None),
    )


def _trace(pairing: Pairing, side: str) -> list[Entry]:
    """One side's gradients and scalars, in the order in which it made them."""
    entries = []
    for pair in pairing.pairs:
        record = pair.test if side == "test" else pair.golden
        if record and pair.call >= 0 and (record.gradient or record.shape in ((), (1,))):
            calls = pairing.calls[pair.call]
            own = calls.test if side == "test" else calls.golden
            # Entry(...) would cost a Python call a row.
            entries.append(tuple.__new__(Entry, (record, own.traits if own else 0, _is_extra(calls))))
    return sorted(entries, key=attrgetter("record.call"))


def _is_extra(calls: CallPair) -> bool:
    return calls.golden is None or calls.test is None or calls.test.traits & HOUSEKEEPING > 0


def _detect(trace: list[Entry], unscales: bool) -> Scaling | None:
    multiplied = loss_multiplication(trace)
    if not unscales:
        return multiplied if multiplied and multiplied.factor >= SMALLEST_UNCONFIRMED_SCALE else None
    # What is taken out prevails: a loss multiplied by more than that gives wrong gradients.
    if (factor := factor_taken_out(trace)) is not None:
        return Scaling(factor, multiplied.product if multiplied else None)
    return multiplied


def _is_scaled(record: Slot, unscaling_call: int | None) -> bool:
    if record.call < 0:  # plain files say what is a gradient by their names alone
        return _holds_floats(record) and (record.gradient or bool(_GRADIENT_NAME.search(record.name)))
    if not record.gradient or not _holds_floats(record):
        return False
    if unscaling_call is None or record.call < unscaling_call:
        return True
    return record.call == unscaling_call and record.role != Role.OUTPUT


def _holds_floats(record: Slot) -> bool:
    return record.scalar is None and not is_integer(record.dtype)


def _is_seed(pair: Pair) -> bool:
    """The 1 that goes into the backward pass, before any scale."""
    return all(
        record and record.role == Role.INPUT and record.stats and record.stats.max == 1
        for record in (pair.golden, pair.test)
    )


def _predict(pairing: Pairing, scale: float) -> None:
    """In one run, the scale is what its gradients would be multiplied by."""
    carriers = [pair for pair in pairing.pairs if pair.golden and _is_scaled(pair.golden, None)]
    for pair in carriers:
        pair.scale = scale
    if carriers:
        pairing.notices.append(f"loss scale {scale:.10g}, as given")


def _hint(pairing: Pairing) -> None:
    """The rows still fail, but the user learns the way out."""
    sides = ((pair.test, pair.golden) for pair in pairing.pairs)
    gradients = ((test, golden) for test, golden in sides if test and golden and test.gradient and test.stats)
    factors = {proportion(test, golden, _HINT_TOLERANCE) for test, golden in islice(gradients, _HINT_ROWS)}
    factor = factors.pop() if len(factors) == 1 else None
    if factor is not None and factor > 1 and is_power_of_two(factor):
        pairing.notices.append(
            f"gradients are {factor:.10g} times golden's, but the dump shows no loss scaling; "
            f"if that is meant, give --loss-scale {factor:.10g}"
        )
