"""Chooses the likeliest of some pairs whose values do not agree, as happens behind a fault."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.names import likeness
from probe_tui.core.match.ports.candidates import uncut_parts
from probe_tui.core.match.ports.layouts import layouts
from probe_tui.core.match.ports.matches import Ground, Matches
from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.samples import RELATED, distances, usual_size
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.view_steps import Permute, Steps

# Costs, on the scale of distances.
_UNRELATED = 0.5
_TAKEN = 0.3  # the test's part has a partner already
_UNUSUAL = 0.15  # a layout that the other pairs do not have; also what a like name saves
_SKIPPED, _MOST_SKIPPED = 0.01, 4  # for each candidate that came before


class Choice(NamedTuple):
    cost: float
    golden: Part
    test: Part


class Guesser:
    """It learns the usual layouts, and the shift of the layers' numbers, from the pairs so far."""

    def __init__(self, matches: Matches) -> None:
        self.matches, self.golden, self.test = matches, matches.golden, matches.test
        usual: defaultdict[object, Counter[Steps]] = defaultdict(Counter)
        offsets: Counter[int] = Counter()
        for match in matches:
            usual[_layout_key(match.golden, match.test)][_permutations(match.test)] += 1
            ours, theirs = match.golden.layer.number, match.test.layer.number
            if ours is not None and theirs is not None:
                offsets[theirs - ours] += 1
        self._usual = {key: orders.most_common(1)[0][0] for key, orders in usual.items()}
        self._offset = max(offsets, key=offsets.__getitem__, default=0)

    def test_layer(self, golden: Part) -> int | None:
        return None if golden.layer.number is None else golden.layer.number + self._offset

    def open_parts(self, side: Side, tensor: Tensor) -> list[Part]:
        return self.matches.gaps(side, tensor) if self.matches.of(tensor) else uncut_parts(side, tensor)

    def choices(self, golden: Iterable[Part], test: Iterable[Part]) -> list[Choice]:
        """Each pair of one size, in each layout."""
        choices, options = [], list(test)
        for ours in golden:
            alike = (it for it in options if it.tensor.kind == ours.tensor.kind and it.size == ours.size)
            for skipped, theirs in enumerate(alike):
                for part in map(theirs.then, layouts(ours.shape, theirs.shape)):
                    choices.append(
                        Choice(self._cost(ours, part) + _SKIPPED * min(skipped, _MOST_SKIPPED), ours, part)
                    )
        return choices

    def take_best(self, choices: list[Choice], ground: Ground) -> None:
        if choices:
            _, golden, test = min(choices, key=lambda choice: choice.cost)
            self.matches.pair(golden, test, ground)

    def pair_namesakes(self, named: dict[int, int], keeps_layouts: bool = False) -> None:
        """`named` maps golden's slots to the test's."""
        for ours, theirs in named.items():
            golden, test = self.golden.tensor_of.get(ours), self.test.tensor_of.get(theirs)
            if golden is None or test is None or self.matches.of(golden):
                continue
            if not keeps_layouts:
                parts = uncut_parts(self.golden, golden), uncut_parts(self.test, test)
                self.take_best(self.choices(*parts), Ground.NAME)
            elif golden.shape == test.shape:
                self.matches.pair(whole_part(self.golden, golden), whole_part(self.test, test), Ground.NAME)

    def _cost(self, golden: Part, test: Part) -> float:
        samples = self.matches.samples
        cost = samples.distance(golden, test)
        if cost > RELATED:  # a fault often leaves the spread of the values as it was
            cost = _UNRELATED + _spread_gap(samples.of(golden), samples.of(test))
            cost += _UNUSUAL * (_permutations(test) != self._usual.get(_layout_key(golden, test), ()))
        cost += _TAKEN * (not self.matches.is_open(test))
        return cost - _UNUSUAL * likeness(golden.name, test.name)


def _permutations(part: Part) -> Steps:
    return tuple(step for step in part.steps if isinstance(step, Permute))


def _layout_key(golden: Part, test: Part) -> tuple[bool, int, int]:
    return golden.tensor.kind.is_weight, len(golden.tensor.shape), len(test.tensor.shape)


def _spread_gap(golden: Array, test: Array) -> float:
    """How unlike two distributions are. A wrong factor counts less than the zeros of a ReLU."""
    ours, theirs = np.sort(golden), np.sort(test)
    shapes = [values / (usual_size(values) or 1) for values in (ours, theirs)]
    return float(distances(ours, theirs[None], 0)[0] / 6 + distances(shapes[0], shapes[1][None], 0)[0] / 3)
