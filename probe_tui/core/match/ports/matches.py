"""The pairs that were found so far, and what they leave open."""

import sys
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.samples import Samples
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.parsers.model.view_steps import LAST_TOKEN


class Ground(Enum):
    """Why two parts are taken for the same tensor."""

    VALUE = auto()
    SIBLINGS = auto()  # the tensors of these names agree in the other layers
    NAME = auto()
    MODULE = auto()  # their modules have the same weights, or pair by name
    ORDER = auto()
    MAP = auto()


@dataclass(eq=False)
class Match:
    golden: Part
    test: Part  # its steps bring the elements into golden's order
    ground: Ground
    distance: float
    is_certain: bool = False  # it stands, however far apart the two are
    is_sound: bool = False  # the two agree, and so did the run up to them
    is_refuted: bool = False  # the two differ, but what follows agrees: they are different things
    fault: str = ""  # why its layout fails


class Matches:
    def __init__(self, golden: Side, test: Side, samples: Samples) -> None:
        self.golden, self.test, self.samples = golden, test, samples
        self._of: defaultdict[Tensor, list[Match]] = defaultdict(list)  # by the tensors of either side
        self._spans: defaultdict[tuple[Tensor, ...], list[tuple[int, ...]]] = defaultdict(list)  # sorted

    def __iter__(self) -> Iterator[Match]:
        """In golden's order."""
        found = (match for tensor in self.golden.tensors for match in self._of[tensor])
        return iter(list(dict.fromkeys(found)))

    def pair(self, golden: Part, test: Part, ground: Ground, is_certain: bool = False) -> Match:
        match = Match(golden, test, ground, self.samples.distance(golden, test), is_certain)
        for tensor in {*golden.tensors, *test.tensors}:
            self._of[tensor].append(match)
        for part in (golden, test):
            insort(self._spans[part.tensors], _span(part))
        return match

    def remove(self, match: Match) -> None:
        for tensor in {*match.golden.tensors, *match.test.tensors}:
            self._of[tensor].remove(match)
        for part in (match.golden, match.test):
            self._spans[part.tensors].remove(_span(part))

    def of(self, tensor: Tensor) -> list[Match]:
        """Those in which it stands by itself, and not as a term of a sum."""
        return [
            match for match in self._of[tensor] if (tensor,) in (match.golden.tensors, match.test.tensors)
        ]

    def touching(self, tensor: Tensor) -> list[Match]:
        return self._of[tensor]

    def is_open(self, part: Part) -> bool:
        """Whether none of its elements is in a pair yet."""
        spans, cut = self._spans[part.tensors], part.cut
        if not spans or cut is None or spans[-1][-1] != cut.groups:
            return not spans
        before = bisect_left(spans, (cut.stop,))
        return before == 0 or spans[before - 1][1] <= cut.start

    def gaps(self, side: Side, tensor: Tensor) -> list[Part]:
        """What is in no pair: the tensor, some slices of it, or nothing."""
        part = whole_part(side, tensor)
        taken = self._parts_like(part)
        if not taken:
            return [part]
        if not all(other.cut for other in taken):
            return []
        first = next(other.cut for other in taken if other.cut)
        base = part.then(taken[0].steps[: taken[0].steps.index(first)])
        spans = sorted(
            (cut.start, cut.stop) for other in taken if (cut := other.cut) and cut.groups == first.groups
        )
        gaps, end = [], 0
        for start, stop in [*spans, (base.shape[first.axis] // first.groups, 0)]:
            if start > end:
                gaps.append(base.then((first._replace(start=end, stop=start),)))
            end = max(end, stop)
        return gaps

    def is_covered(self, side: Side, tensor: Tensor) -> bool:
        """Whether all of it is in pairs, padding aside."""
        taken = self._parts_like(whole_part(side, tensor))
        return any(LAST_TOKEN not in part.steps for part in taken) and not self.gaps(side, tensor)

    def _parts_like(self, part: Part) -> list[Part]:
        sides = (match.golden if part.side is self.golden else match.test for match in self._of[part.tensor])
        return [other for other in sides if other.tensors == part.tensors]


def _span(part: Part) -> tuple[int, ...]:
    """A start, a stop and a number of groups. A whole tensor sorts last, and has no groups."""
    return part.cut[1:] if part.cut else (sys.maxsize, sys.maxsize, 0)
