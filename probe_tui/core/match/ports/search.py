"""Finds the parts whose values agree, without trying each against every other."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.names import likeness
from probe_tui.core.match.ports.candidates import list_parts
from probe_tui.core.match.ports.layouts import layouts
from probe_tui.core.match.ports.matches import Ground, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.samples import (
    SAME,
    SAMPLE_SIZE,
    SURELY_SAME,
    Samples,
    distances,
    eps_of,
    is_scaled,
    is_telling,
    usual_size,
)
from probe_tui.core.match.ports.tensors import Kind
from probe_tui.parsers.model.lazy import Array, Shape
from probe_tui.parsers.model.slots import Role

SHORT_LIST = 48
# Bits in each band of a sample's hash. A long band finds the nearest, and a short one those further off.
_BANDS = (32,) * 4 + (16,) * 6 + (10,) * 10
_CLEARLY_BETTER = 2  # a part that is this much nearer to another is not this one's partner

_Equals = list[Part]  # with one sample


class _Near(NamedTuple):
    distance: float
    golden: _Equals
    test: _Equals


def pair_by_value(matches: Matches) -> None:
    golden: defaultdict[tuple[Kind, Shape], list[Part]] = defaultdict(list)
    for part in list_parts(matches.golden, matches.test, is_test=False):
        golden[part.tensor.kind, part.shape].append(part)
    by_size: defaultdict[tuple[Kind, int], list[Part]] = defaultdict(list)
    for part in list_parts(matches.test, matches.golden, is_test=True):
        by_size[part.tensor.kind, part.size].append(part)
    buckets = []
    for (kind, shape), ours in golden.items():
        theirs = by_size[kind, math.prod(shape)]
        if all(part.cut for part in ours):
            theirs = [part for part in theirs if not part.cut]
        if theirs := [part.then(steps) for part in theirs for steps in layouts(shape, part.shape)]:
            buckets.append((ours, theirs))
    matches.samples.read(part for bucket in buckets for parts in bucket for part in parts)

    found = [near for ours, theirs in buckets for near in _near_ones(ours, theirs, matches.samples)]
    found.sort(key=lambda near: (near.distance, bool(near.golden[0].cut)))
    best: dict[object, float] = {}
    for distance, ours, theirs in found:
        keys = [(part.tensors, part.cut) for part in (*ours, *theirs)]
        nearest = min(best.setdefault(key, distance) for key in keys)
        if distance <= _CLEARLY_BETTER * nearest + 1e-6:
            _pair_equals(ours, theirs, matches)


def _near_ones(golden: list[Part], test: list[Part], samples: Samples) -> Iterator[_Near]:
    ours, theirs = _merged(golden, samples), _merged(test, samples)
    if not ours or not theirs:
        return
    our_samples, their_samples = (
        np.array([samples.of(parts[0]) for parts in side]) for side in (ours, theirs)
    )
    limit, eps = SAME * golden[0].tensor.kind.is_float, eps_of(*golden, *test)
    for parts, sample, listed in zip(
        ours, our_samples, _short_lists(our_samples, their_samples), strict=True
    ):
        found = distances(sample, their_samples[listed], eps).tolist()
        near = [(distance, index) for distance, index in zip(found, listed, strict=True) if distance <= limit]
        if near and min(near)[0] > 2 * SURELY_SAME:
            # A tensor that is off by a factor is far from its partner, and may be nearer to its own norm.
            scaled = (index for index in listed if is_scaled(sample, their_samples[index]))
            near = [(min(near)[0], index) for index in islice(scaled, 1)] or near
        for distance, index in near:
            if any(_may_pair(parts[0], other) for other in theirs[index]):
                yield _Near(distance, parts, theirs[index])


def _merged(parts: list[Part], samples: Samples) -> list[_Equals]:
    """A module returns what its last child made, so many names hold one value. The plainest comes first."""
    equals: defaultdict[bytes, _Equals] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.is_sum, bool(part.cut))):
        equals[samples.of(part).tobytes()].append(part)
    return [parts for parts in equals.values() if is_telling(samples.of(parts[0]))]


def _short_lists(golden: Array, test: Array) -> Iterator[list[int]]:
    """For each golden sample, the test's that share a band of its locality-sensitive hash."""
    if len(test) <= SHORT_LIST:
        yield from [list(range(len(test)))] * len(golden)
        return
    buckets: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for index, codes in enumerate(_hashes(test)):
        for band in enumerate(codes):
            buckets[band].append(index)
    for codes in _hashes(golden):
        listed: dict[int, None] = {}
        for band in enumerate(codes):
            listed |= dict.fromkeys(islice(buckets.get(band, ()), SHORT_LIST))
            if len(listed) >= SHORT_LIST:
                break
        yield list(listed)


def _hashes(samples: Array) -> list[list[int]]:
    """Each bit tells on which side of a random plane a sample lies."""
    centred = samples - np.median(samples, axis=1, keepdims=True)
    levelled = centred / (np.abs(centred) + [[usual_size(sample)] for sample in centred])
    bits = levelled @ np.random.default_rng(1).standard_normal((SAMPLE_SIZE, sum(_BANDS))) > 0
    bands = np.split(bits, np.cumsum(_BANDS[:-1]), axis=1)
    codes: list[list[int]] = np.stack([band @ (1 << np.arange(band.shape[1])) for band in bands], 1).tolist()
    return codes


def _may_pair(golden: Part, test: Part) -> bool:
    """Two slices could hide what differs between them, and two sums which term does."""
    return not (golden.cut and test.cut) and not (golden.is_sum and test.is_sum)


def _pair_equals(golden: _Equals, test: _Equals, matches: Matches) -> None:
    by_layer: defaultdict[int | None, _Equals] = defaultdict(list)
    for part in test:
        by_layer[part.layer.number].append(part)
    for ours in golden:
        if ours.is_sum and not golden[0].is_sum:
            continue
        if not ours.cut:  # the whole says more than its slices
            for match in matches.of(ours.tensor) if not ours.is_sum else ():
                if match.golden.cut and match.ground == Ground.VALUE:
                    matches.remove(match)
        choices = [
            part for part in (by_layer[ours.layer.number] + test[:SHORT_LIST]) if _may_pair(ours, part)
        ]
        if ours.tensor.kind.is_weight:  # or one that was wrongly copied would pair twice
            choices = [part for part in choices if matches.is_open(part)]
        if choices and matches.is_open(ours):
            matches.pair(ours, min(choices, key=lambda part: _rank(ours, part, matches)), Ground.VALUE)


def _rank(golden: Part, test: Part, matches: Matches) -> tuple[float, ...]:
    """Of equal parts, the one that the user would expect comes first."""
    return (
        (golden.slots[0] in golden.side.returned) != (test.slots[0] in test.side.returned),
        golden.name != test.name,
        not matches.is_open(test),
        test.is_sum,
        test.side.slots[test.slots[0]].role == Role.INPUT,
        golden.layer.number != test.layer.number,
        -likeness(golden.name, test.name) * golden.tensor.kind.is_weight,
        len(test.steps),
        test.tensor.position,
    )
