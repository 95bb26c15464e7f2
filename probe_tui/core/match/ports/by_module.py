"""Modules that have the same weights, or the same name, have the same inputs and outputs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from probe_tui.core.match.pairing import CallPairs
from probe_tui.core.match.ports.candidates import sums_of, uncut_parts
from probe_tui.core.match.ports.guesser import Choice, Guesser
from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.parsers.model.slots import Role
from probe_tui.parsers.model.view_steps import Cut

_OTHER_KEY = 0.02  # a cost: output 0 is likelier output 0 than output 1
_Span = tuple[int, Cut]  # the length of a fused axis, and a slice of it


class _Link(NamedTuple):
    """A module of the test that does the work of one of golden's. Either may do it in a slice."""

    group: int | str
    golden_span: _Span | None = None
    test_span: _Span | None = None

    @classmethod
    def of(cls, match: Match) -> "_Link":
        return cls(match.test.side.group_of(match.test.slots[0]), _span(match.golden), _span(match.test))


def pair_by_module(guesser: Guesser, calls: CallPairs) -> None:
    matches, golden = guesser.matches, guesser.golden
    links = _links(matches, calls)
    for tensor in golden.tensors:
        if matches.is_covered(golden, tensor):
            continue
        choices = [
            choice
            for slot in tensor.slots
            for link in links.get(golden.group_of(slot), ())
            for choice in _through(link, slot, guesser)
        ]
        while choices := [choice for choice in choices if matches.is_open(choice.golden)]:
            guesser.take_best(choices, Ground.MODULE)


def _links(matches: Matches, calls: CallPairs) -> dict[int | str, dict[_Link, None]]:
    """By golden's group."""
    links: defaultdict[int | str, dict[_Link, None]] = defaultdict(dict)
    for match in matches:
        if match.golden.tensor.kind.is_weight:
            links[matches.golden.group_of(match.golden.slots[0])][_Link.of(match)] = None
    for ours, theirs in zip(calls.golden.tolist(), calls.test.tolist(), strict=True):
        if ours >= 0 and theirs >= 0:
            links[ours][_Link(theirs)] = None
    for match in matches:  # a module whose weights are all wrong is still known by its result
        ours, theirs = (part.side.slots[part.slots[0]] for part in (match.golden, match.test))
        if ours.role == theirs.role == Role.OUTPUT and ours.call not in links:
            links[ours.call][_Link.of(match)] = None
    return links


def _through(link: _Link, slot: int, guesser: Guesser) -> Iterator[Choice]:
    golden, test = guesser.golden, guesser.test
    role, key, tensor = golden.slots[slot].role, golden.slots[slot].key, golden.tensor_of[slot]
    spans = (None, None) if role == Role.INPUT else link[1:]
    slots = [other for other in test.groups[link.group] if test.slots[other].role == role]
    theirs = [
        part._replace(slots=(other,)) for other in slots for part in uncut_parts(test, test.tensor_of[other])
    ]
    theirs = _sliced(theirs, spans[1]) + list(sums_of(test, slots))
    if tensor.kind.is_weight:
        theirs = list(filter(guesser.matches.is_open, theirs))
    for choice in guesser.choices(_sliced(uncut_parts(golden, tensor), spans[0]), theirs):
        yield choice._replace(cost=choice.cost + _OTHER_KEY * (test.slots[choice.test.slots[0]].key != key))


def _span(part: Part) -> _Span | None:
    return part.cut and (part.shapes[part.steps.index(part.cut)][part.cut.axis], part.cut)


def _sliced(parts: list[Part], span: _Span | None) -> list[Part]:
    """A fused module's bias and output are fused as its weight is."""
    if span is None:
        return parts
    length, cut = span
    return [
        part.then((cut._replace(axis=axis),))
        for part in parts
        for axis in {0, len(part.shape) - 1}
        if part.shape[axis] == length and (axis == len(part.shape) - 1 or part.tensor.kind.is_weight)
    ]
