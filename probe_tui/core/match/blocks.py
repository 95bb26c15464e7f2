"""Pairing: which record of the test run is which record of the golden one."""

from probe_tui.core.match.by_name import pair_records, spread_damage
from probe_tui.core.match.pairing import Pair, Pairing
from probe_tui.core.match.traces import lay_out_alone, pair_traces
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.slots import Block


def pair_blocks(golden: Block | None, test: Block | None, renames: Renames) -> Pairing:
    """`renames` must already have been applied to the test block."""
    first = golden or test
    assert first is not None
    pairing = Pairing(first.step, first.rank, first.stage)
    pairing.ordered, pairing.flat, pairing.replicated = first.ordered, first.flat, first.replicated
    pairing.starting = first.starting
    if golden is None or test is None:
        lay_out_alone(first, golden is not None, pairing)
    elif golden.is_trace and test.is_trace:
        pair_traces(golden, test, pairing)
        _pair_mapped_slots(pairing, renames)
    elif golden.is_trace or test.is_trace:
        pairing.pairs = pair_records(golden.records, test.records, lambda record: record.name)
        _pair_mapped_slots(pairing, renames)
    else:
        pairing.pairs = pair_records(golden.records, test.records)
    if any(record.problem for block in (golden, test) if block for record in block.records):
        pairing.pairs = spread_damage(pairing.pairs)
    return pairing


def _pair_mapped_slots(pairing: Pairing, renames: Renames) -> None:
    """A rule for a whole name overrides alignment. Any other rule pairs what was left over."""
    if not renames:
        return
    by_name = {pair.golden.name: pair for pair in pairing.pairs if pair.golden}
    displaced = []
    for pair, record in [(pair, pair.test) for pair in pairing.pairs if pair.test]:
        if record.name not in renames.texts and pair.golden is not None:
            continue
        name = renames.rename(record.name)
        target = by_name.get(name)
        if name == record.name or target is None or target.test is record:
            continue
        if target.test is not None:
            if record.name not in renames.texts:
                continue
            displaced.append(Pair(None, target.test, target.call, excused=True))
        if pair.test is record:
            pair.test = None
        target.test, target.excused, target.note = record, False, ""
    placed = {id(pair.test) for pair in pairing.pairs}
    pairing.pairs = [pair for pair in pairing.pairs if pair.golden or pair.test]
    pairing.pairs += [pair for pair in displaced if id(pair.test) not in placed]
