"""Carries what the values showed in some layers over to the others, where a fault may hide the pair."""

from collections import Counter, defaultdict
from typing import NamedTuple

from probe_tui.core.match.ports.layouts import regroups
from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.tensors import Side
from probe_tui.parsers.model.view_steps import Steps


class _Pattern(NamedTuple):
    """A part, in any layer."""

    templates: tuple[str, ...]
    steps: Steps

    @classmethod
    def of(cls, part: Part) -> "_Pattern":
        return cls(tuple(part.side.layers[slot].template for slot in part.slots), part.steps)

    def in_layer(self, side: Side, number: int) -> Part | None:
        slots = tuple(side.slot_in_layer[template].get(number, -1) for template in self.templates)
        return Part(side, slots, self.steps) if all(slot in side.tensor_of for slot in slots) else None

    def numbers(self, side: Side) -> list[int]:
        return sorted(side.slot_in_layer[self.templates[0]])


def pair_like_siblings(matches: Matches) -> None:
    voters: defaultdict[_Pattern, list[Match]] = defaultdict(list)
    for match in matches:
        in_layers = None not in (match.golden.layer.number, match.test.layer.number)
        if in_layers and match.ground == Ground.VALUE and not match.is_refuted:
            voters[_Pattern.of(match.golden)].append(match)
    for golden, family in voters.items():
        _apply(golden, [match for match in family if match.is_sound] or family, matches)


def _offset(match: Match) -> int:
    return (match.test.layer.number or 0) - (match.golden.layer.number or 0)


def _apply(golden: _Pattern, family: list[Match], matches: Matches) -> None:
    test, votes = Counter(_Pattern.of(match.test) for match in family).most_common(1)[0]
    agreeing = [match for match in family if _Pattern.of(match.test) == test]
    offsets = Counter(map(_offset, agreeing))
    offset, with_offset = offsets.most_common(1)[0]
    ours, theirs = golden.numbers(matches.golden), test.numbers(matches.test)
    is_weight = family[0].golden.tensor.kind.is_weight
    if is_weight and len(ours) == len(theirs):  # whatever the values say: layers can be swapped
        partners, is_certain = theirs, True
    elif 2 * with_offset > len(family):
        partners = [number + offset for number in ours]
        is_certain = family[0].is_sound and len(offsets) == 1 and (votes > 1 or len(ours) == len(theirs) == 2)
    else:
        return
    example = agreeing[0]
    for number, partner in zip(ours, partners, strict=True):
        first, second = golden.in_layer(matches.golden, number), test.in_layer(matches.test, partner)
        if first is not None and second is not None and first.fits():
            _pair(first, second, example, is_certain, votes, matches)


def _pair(golden: Part, test: Part, example: Match, is_certain: bool, votes: int, matches: Matches) -> None:
    found = [match for match in matches.touching(golden.tensor) if _is_same(match.golden, golden)]
    old = found[0] if found else None
    fits = test.fits() and regroups(golden.shape, test.shape) and golden.tensor.kind == test.tensor.kind
    if old is None:
        if fits and matches.is_open(golden):
            matches.pair(golden, test, Ground.SIBLINGS, is_certain)
        return
    if old.ground == Ground.MAP or _is_same(old.test, test):
        old.is_certain |= is_certain
        return
    # A result that turns up under another name does no harm. A weight does, and so does another layout.
    has_other_layout = old.test.tensors == test.tensors
    if not is_certain or not (golden.tensor.kind.is_weight or (has_other_layout and votes > 1)):
        return
    if fits:
        matches.remove(old)
        matches.pair(golden, test, Ground.SIBLINGS, is_certain=True)
    elif has_other_layout and golden.shape == example.golden.shape:
        shapes = (list(part.tensor.shape) for part in (test, example.test))
        old.fault = "the test's shape is {}, but {} in the other layers".format(*shapes)


def _is_same(first: Part, second: Part) -> bool:
    return first.tensors == second.tensors and first.steps == second.steps
