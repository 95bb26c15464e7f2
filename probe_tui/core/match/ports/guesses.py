"""Pairs what the values left open, as they do behind a fault: by the modules, and by the order."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.names import likeness
from probe_tui.core.match.pairing import CallPairs
from probe_tui.core.match.ports.candidates import last_tokens, sums_of, uncut_parts
from probe_tui.core.match.ports.layouts import layouts
from probe_tui.core.match.ports.matches import Ground, Matches
from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.samples import RELATED, distances, usual_size
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role
from probe_tui.parsers.model.view_steps import Cut, Permute, Steps

_WINDOW, _UNORDERED_WINDOW = 4, 16  # open tensors after the last pair, among which the next is looked for
# Costs, beside the distance of related values.
_MARGIN = 0.1  # by which a later tensor must suit better, for the next one to be passed over
_UNRELATED, _TAKEN, _UNUSUAL, _SKIPPED = 0.5, 0.3, 0.15, 0.02


class _Choice(NamedTuple):
    cost: float
    golden: Part
    test: Part


class _Link(NamedTuple):
    """A module of the test that does the work of one of golden's. Either may do it in a slice."""

    group: int | str
    golden_span: tuple[int, int, int] | None = None  # the length of the fused axis, a start and a stop
    test_span: tuple[int, int, int] | None = None


class Guesser:
    def __init__(self, matches: Matches) -> None:
        self.matches, self.golden, self.test = matches, matches.golden, matches.test
        usual: defaultdict[object, Counter[Steps]] = defaultdict(Counter)
        for match in matches:
            order = tuple(step for step in match.test.steps if isinstance(step, Permute))
            usual[self._layout_key(match.golden, match.test)][order] += 1
        self._usual = {key: orders.most_common(1)[0][0] for key, orders in usual.items()}
        offsets = Counter(
            theirs - ours
            for match in matches
            if (ours := match.golden.layer.number) is not None
            and (theirs := match.test.layer.number) is not None
        )
        self._offset = max(offsets, key=offsets.__getitem__, default=0)

    def by_name(self, named: dict[int, int], keeps_layouts: bool = False) -> None:
        """`named` maps golden's slots to the test's."""
        for ours, theirs in named.items():
            golden, test = self.golden.tensor_of.get(ours), self.test.tensor_of.get(theirs)
            if golden is None or test is None or not self._is_open(golden):
                continue
            if not keeps_layouts:
                self._take(
                    self._choices(uncut_parts(self.golden, golden), uncut_parts(self.test, test)), Ground.NAME
                )
            elif golden.shape == test.shape:
                self.matches.pair(whole_part(self.golden, golden), whole_part(self.test, test), Ground.NAME)

    def by_module(self, calls: CallPairs) -> None:
        """Modules that have the same weights, or the same name, have the same inputs and outputs."""
        links = self._links(calls)
        for tensor in self.golden.tensors:
            if self.matches.is_covered(self.golden, tensor):
                continue
            choices = [
                choice
                for slot in tensor.slots
                for link in links.get(self.golden.group_of(slot), ())
                for choice in self._through(slot, link)
            ]
            while choices := [choice for choice in choices if self.matches.is_open(choice.golden)]:
                self._take(choices, Ground.MODULE)

    def by_order(self) -> None:
        """The next tensors of one size after the last pair."""
        for is_gradient in (False, True):
            ours, theirs = (side.results(is_gradient) for side in (self.golden, self.test))
            self._walk(ours, theirs)

    def at_the_output(self, output: Tensor) -> None:
        if self._is_open(output):
            ours = uncut_parts(self.golden, output)
            ours += [ours[0].then(steps) for steps in last_tokens(output, self.test)]
            last = self.test.results()[-_WINDOW:]
            theirs = [part for tensor in reversed(last) for part in self._open_parts(self.test, tensor)]
            self._take(self._choices(ours, theirs), Ground.ORDER)

    def among_weights(self) -> None:
        """What is left of two checkpoints, such as the norms of an untrained model, which are all ones."""
        pools: defaultdict[object, list[Part]] = defaultdict(list)
        for tensor in self.test.tensors:
            for part in self.matches.gaps(self.test, tensor):
                pools[part.size, part.layer.number].append(part)
                pools[part.size].append(part)
        for has_layer in (True, False):
            choices: list[_Choice] = []
            for tensor in self.golden.tensors:
                for part in self.matches.gaps(self.golden, tensor):
                    number, size = part.layer.number, part.size
                    pool = pools[size, _moved(number, self._offset)] if has_layer else pools[size]
                    options = islice(filter(self.matches.is_open, pool), _UNORDERED_WINDOW)
                    choices += self._choices([part], options)
            for choice in sorted(choices, key=lambda choice: choice.cost):
                if self.matches.is_open(choice.golden) and self.matches.is_open(choice.test):
                    self._take([choice], Ground.ORDER)

    def _links(self, calls: CallPairs) -> dict[int | str, dict[_Link, None]]:
        links: defaultdict[int | str, dict[_Link, None]] = defaultdict(dict)
        for match in self.matches:
            if match.golden.tensor.kind.is_weight:
                link = _Link(self.test.group_of(match.test.slots[0]), _span(match.golden), _span(match.test))
                links[self.golden.group_of(match.golden.slots[0])][link] = None
        for ours, theirs in zip(calls.golden.tolist(), calls.test.tolist(), strict=True):
            if ours >= 0 and theirs >= 0:
                links[ours][_Link(theirs)] = None
        for match in self.matches:  # a module whose weights are all wrong is still known by its result
            ours, theirs = (part.side.slots[part.slots[0]] for part in (match.golden, match.test))
            if ours.role == theirs.role == Role.OUTPUT and ours.call not in links and not match.is_refuted:
                links[ours.call][_Link(theirs.call, _span(match.golden), _span(match.test))] = None
        return links

    def _through(self, slot: int, link: _Link) -> Iterator[_Choice]:
        role, group = self.golden.slots[slot].role, self.test.groups[link.group]
        spans = (None, None) if role == Role.INPUT else link[1:]
        ours = _sliced(uncut_parts(self.golden, self.golden.tensor_of[slot]), spans[0])
        slots = [other for other in group if self.test.slots[other].role == role]
        theirs = [
            Part(self.test, (other,), part.steps)
            for other in slots
            for part in uncut_parts(self.test, self.test.tensor_of[other])
        ]
        theirs = _sliced(theirs, spans[1]) + list(sums_of(self.test, slots))
        if self.golden.tensor_of[slot].kind.is_weight:
            theirs = list(filter(self.matches.is_open, theirs))
        key = self.golden.slots[slot].key
        for choice in self._choices(ours, theirs):
            yield choice._replace(
                cost=choice.cost + _SKIPPED * (self.test.slots[choice.test.slots[0]].key != key)
            )

    def _walk(self, ours: list[Tensor], theirs: list[Tensor]) -> None:
        window = _WINDOW if self.golden.is_ordered and self.test.is_ordered else _UNORDERED_WINDOW
        golden_copies, test_copies = self._copies(self.golden, ours), self._copies(self.test, theirs)
        ours, theirs = (
            [t for t in ours if t not in golden_copies],
            [t for t in theirs if t not in test_copies],
        )
        positions, start = [tensor.position for tensor in theirs], 0
        in_layer: defaultdict[int | None, list[Tensor]] = defaultdict(list)
        for tensor in theirs:
            in_layer[self.test.layers[tensor.slots[0]].number].append(tensor)
        for at, tensor in enumerate(ours):
            if parts := self._open_parts(self.golden, tensor):
                near = theirs[start : start + 2 * window]
                if window > _WINDOW:  # only the layers are in order
                    near = in_layer[_moved(self.golden.layers[tensor.slots[0]].number, self._offset)][
                        : 2 * window
                    ]
                options = [part for other in near for part in self._open_parts(self.test, other)]
                rivals = [
                    part
                    for other in ours[at + 1 : at + window]
                    for part in self._open_parts(self.golden, other)
                ]
                self._take(self._unrivalled(self._choices(parts, options), rivals), Ground.ORDER)
            if found := self.matches.of(tensor):
                start = bisect_left(positions, max(match.test.tensor.position for match in found))

    def _copies(self, side: Side, tensors: list[Tensor]) -> set[Tensor]:
        """The open ones that equal a paired one, as a module's output equals that of its last child."""
        parts = [whole_part(side, tensor) for tensor in tensors]
        self.matches.samples.read(parts)
        keys = {part.tensor: (part.tensor.size, self.matches.samples.of(part).tobytes()) for part in parts}
        paired = {key for tensor, key in keys.items() if self.matches.of(tensor)}
        return {tensor for tensor, key in keys.items() if key in paired and not self.matches.of(tensor)}

    def _unrivalled(self, choices: list[_Choice], rivals: list[Part]) -> list[_Choice]:
        """Those whose test part does not suit a later golden tensor better."""
        kept = []
        for choice in choices:
            test = choice.test._replace(steps=tuple(s for s in choice.test.steps if isinstance(s, Cut)))
            costs = (other.cost for other in self._choices(rivals, [test]))
            if all(choice.cost <= cost + _MARGIN for cost in costs):
                kept.append(choice)
        return kept

    def _open_parts(self, side: Side, tensor: Tensor) -> list[Part]:
        return uncut_parts(side, tensor) if self._is_open(tensor) else self.matches.gaps(side, tensor)

    def _is_open(self, tensor: Tensor) -> bool:
        return not self.matches.of(tensor)

    def _choices(self, golden: Iterable[Part], test: Iterable[Part]) -> list[_Choice]:
        choices, options = [], list(test)
        for ours in golden:
            size = ours.size
            alike = (t for t in options if t.tensor.kind == ours.tensor.kind and t.size == size)
            for skipped, theirs in enumerate(alike):
                for steps in layouts(ours.shape, theirs.shape):
                    cost = self._cost(ours, theirs.then(steps)) + _SKIPPED * min(skipped, _WINDOW) / 2
                    choices.append(_Choice(cost, ours, theirs.then(steps)))
        return choices

    def _cost(self, golden: Part, test: Part) -> float:
        samples = self.matches.samples
        cost = samples.distance(golden, test)
        if cost > RELATED:  # a fault often leaves the spread of the values as it was
            cost = _UNRELATED + _spread_gap(samples.of(golden), samples.of(test))
            order = tuple(step for step in test.steps if isinstance(step, Permute))
            cost += _UNUSUAL * (order != self._usual.get(self._layout_key(golden, test), ()))
        cost += _TAKEN * (not self.matches.is_open(test))
        return cost - _UNUSUAL * likeness(golden.name, test.name)

    def _layout_key(self, golden: Part, test: Part) -> tuple[bool, int, int]:
        return golden.tensor.kind.is_weight, len(golden.tensor.shape), len(test.tensor.shape)

    def _take(self, choices: list[_Choice], ground: Ground) -> None:
        if choices:
            _, golden, test = min(choices, key=lambda choice: choice.cost)
            self.matches.pair(golden, test, ground)


def _spread_gap(golden: Array, test: Array) -> float:
    """How unlike two distributions are. A wrong factor counts less than the zeros of a ReLU."""
    ours, theirs = np.sort(golden), np.sort(test)
    shapes = [values / (usual_size(values) or 1) for values in (ours, theirs)]
    return float(distances(ours, theirs[None], 0)[0] / 6 + distances(shapes[0], shapes[1][None], 0)[0] / 3)


def _moved(layer: int | None, offset: int) -> int | None:
    return None if layer is None else layer + offset


def _span(part: Part) -> tuple[int, int, int] | None:
    if (cut := part.cut) is None:
        return None
    return part.shapes[part.steps.index(cut)][cut.axis], cut.start, cut.stop


def _sliced(parts: list[Part], span: tuple[int, int, int] | None) -> list[Part]:
    """A fused module's bias and output are fused as its weight is."""
    if span is None:
        return parts
    length, start, stop = span
    return [
        part.then((Cut(axis, start, stop),))
        for part in parts
        for axis in {0, len(part.shape) - 1}
        if part.shape[axis] == length and (axis == len(part.shape) - 1 or part.tensor.kind.is_weight)
    ]
