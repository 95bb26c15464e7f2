"""Decides which call of the test trace is which call of the golden one."""

from collections import Counter
from collections.abc import Callable, Hashable

from probe_tui.core.match.sequence import Match, align, gaps
from probe_tui.parsers.model.slots import Block, Call, Slot

Token = Callable[[Call, list[Slot]], Hashable]


def _sizes(records: list[Slot]) -> Hashable:
    if len(records) == 1 and (shape := records[0].shape) is not None:  # every line of a log
        return (shape,)
    return tuple([record.shape for record in records if record.shape is not None])


# From strict to loose. Each aligns only what the one before left over.
_TOKENS: tuple[Token, ...] = (
    lambda call, records: (call.signature, call.code, _sizes(records)),
    lambda call, records: (call.signature, call.code),
    lambda call, records: (call.signature, _sizes(records)),
    lambda call, records: call.signature,
)


class Trace:
    """A block's records, grouped by call."""

    def __init__(self, block: Block) -> None:
        self.calls = block.calls
        self.records: list[list[Slot]] = [[] for _ in block.calls]
        self.loose: list[Slot] = []  # records outside any call
        for record in block.records:
            (self.records[record.call] if record.call >= 0 else self.loose).append(record)


def pair_calls(golden: Trace, test: Trace) -> dict[int, int]:
    """The test partner of each golden call that has one."""
    partner = _join(
        {i: call.key for i, call in enumerate(golden.calls) if call.key},
        {j: call.key for j, call in enumerate(test.calls) if call.key},
    )
    _align_forward_calls(golden, test, partner)
    # Backward order is not stable, so a backward call pairs through its forward call.
    taken = set(partner.values())
    partner |= _join(
        {
            i: (partner[call.forward], call.signature.partition(" ")[2])
            for i, call in enumerate(golden.calls)
            if call.forward in partner and i not in partner
        },
        {
            j: (call.forward, call.signature.partition(" ")[2])
            for j, call in enumerate(test.calls)
            if call.forward >= 0 and j not in taken
        },
    )
    return partner


def _join(golden: dict[int, Hashable], test: dict[int, Hashable]) -> dict[int, int]:
    """Pair equal keys, the n-th occurrence with the n-th."""
    place = {key: j for j, key in test.items()}
    if len(place) == len(test) and len(set(golden.values())) == len(golden):
        return {i: place[key] for i, key in golden.items() if key in place}
    place = {key: j for j, key in _numbered(test)}
    return {i: place[key] for i, key in _numbered(golden) if key in place}


def _numbered(keys: dict[int, Hashable]) -> list[tuple[int, Hashable]]:
    seen: Counter[Hashable] = Counter()
    numbered: list[tuple[int, Hashable]] = []
    for index, key in keys.items():
        numbered.append((index, (key, seen[key])))
        seen[key] += 1
    return numbered


def _align_forward_calls(golden: Trace, test: Trace, partner: dict[int, int]) -> None:
    """Calls that are already paired stay in the sequences, as anchors."""
    test_anchors = {j: j for j in partner.values()}
    golden_anchors = dict(partner)

    def tokens(trace: Trace, indices: list[int], anchors: dict[int, int], token: Token) -> list[Hashable]:
        return [anchors[i] if i in anchors else token(trace.calls[i], trace.records[i]) for i in indices]

    # No recursive closure: its cycle would leave every record to the collector.
    forward = [[i for i, call in enumerate(trace.calls) if call.forward < 0] for trace in (golden, test)]
    stretches = [(forward[0], forward[1], 0)]
    while stretches:
        left, right, level = stretches.pop()
        token = _TOKENS[level]
        matches: list[Match] = align(
            tokens(golden, left, golden_anchors, token), tokens(test, right, test_anchors, token)
        )
        partner.update((left[x], right[y]) for x, y in matches)
        if level + 1 < len(_TOKENS) and len(matches) < min(len(left), len(right)):
            for xs, ys, _ in gaps(matches, len(left), len(right)):
                if xs and ys:
                    stretches.append((left[xs.start : xs.stop], right[ys.start : ys.stop], level + 1))
