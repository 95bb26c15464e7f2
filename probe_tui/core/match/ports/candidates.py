"""Lists the parts of one run that could be a tensor of the other, by their shapes alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, combinations, islice, pairwise, permutations

from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.tensors import RESULT, Kind, Side, Tensor
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import Role
from probe_tui.parsers.model.view_steps import LAST_TOKEN, UNPADDED, Cut, Step, Steps, Trim

_MOST_EQUAL_PARTS = 6  # an LSTM fuses four gates, and a diffusion transformer six modulations
_MOST_LAYERS = 128  # a matrix with more rows is no stack of vectors
_MOST_HEADS, _LEAST_HEAD = 128, 4  # the latter in elements
_MOST_LENGTHS = 8  # a model has few widths, and each more multiplies the candidates
_MOST_TERMS = 3  # of a call's tensors with one shape, any two of which may be hidden state and residual
_LAST_TENSORS = 8  # a server computes these for the tokens that it samples from, and no others


class _Shapes:
    """Those of the other run's tensors of one kind."""

    def __init__(self, counts: Counter[Shape]) -> None:
        self._by_rest: defaultdict[int, dict[int, None]] = defaultdict(dict)
        self.unordered: Counter[Shape] = Counter()
        for shape, count in counts.most_common():
            self.unordered[tuple(sorted(shape))] += count
            for length in (*shape, *map(math.prod, pairwise(shape))):
                self._by_rest[math.prod(shape) // length][length] = None

    def lengths(self, rest: int) -> Iterator[int]:
        """Of an axis, or of two merged ones, beside which there are `rest` elements. The commonest first."""
        return (length for length in self._by_rest[rest] if length > 1)


def list_parts(side: Side, other: Side, is_test: bool) -> list[Part]:
    shapes: defaultdict[Kind, Counter[Shape]] = defaultdict(Counter)
    for tensor in other.tensors:
        shapes[tensor.kind].update(part.shape for part in uncut_parts(other, tensor))

    others = cache(lambda kind: _Shapes(shapes[kind]))

    @cache
    def cuts(shape: Shape, kind: Kind) -> list[Cut]:
        return list(dict.fromkeys(_cuts(shape, kind, others(kind), may_be_padded=is_test)))

    parts = []
    for tensor in side.tensors:
        for part in uncut_parts(side, tensor):
            parts += [part, *(part.then((cut,)) for cut in cuts(part.shape, tensor.kind))]
    for tensor in side.results()[-_LAST_TENSORS:]:
        parts += [whole_part(side, tensor).then(steps) for steps in last_tokens(tensor, other)]
    sums = {part.tensors: part for group in reversed(side.groups.values()) for part in sums_of(side, group)}
    return parts + [variant for part in reversed(sums.values()) for variant in _with_unpadded(part)]


def uncut_parts(side: Side, tensor: Tensor) -> list[Part]:
    return _with_unpadded(whole_part(side, tensor))


def _with_unpadded(part: Part) -> list[Part]:
    kept, tokens = (
        part.tensor.kept,
        part.side.padded_from.get(part.shape[:2], 0) * (not part.tensor.kind.is_weight),
    )
    steps: list[Step] = [Trim(tokens), Trim(-tokens)] if tokens else []
    steps += [UNPADDED] * (kept is not None and kept.shape == part.shape[:2])
    return [part, *(part.then((step,)) for step in steps)]


def sums_of(side: Side, group: list[int]) -> Iterator[Part]:
    """A fused layer hands on a hidden state and a residual, where a plain one hands on their sum."""
    alike: defaultdict[tuple[Role, Shape], list[int]] = defaultdict(list)
    for slot in group:
        if (tensor := side.tensor_of[slot]).kind == RESULT:
            alike[side.slots[slot].role, tensor.shape].append(slot)
    for slots in alike.values():
        if len(slots) <= _MOST_TERMS:
            yield from (Part(side, terms) for terms in combinations(slots, 2))


def last_tokens(tensor: Tensor, other: Side) -> list[Steps]:
    """Each sample's last token, or as many last ones as the other run's final tensors have."""
    if len(tensor.shape) != 3 or tensor.shape[1] == 1:
        return []
    batch, tokens, width = tensor.shape
    counts = {
        theirs.size // (batch * width)
        for theirs in other.results()[-_LAST_TENSORS:]
        if theirs.shape[-1] == width
    }
    return [
        (LAST_TOKEN,) if n == 1 else (Cut(1, tokens - n, tokens),) for n in sorted(counts) if 0 < n < tokens
    ]


def _cuts(shape: Shape, kind: Kind, others: _Shapes, may_be_padded: bool) -> Iterator[Cut]:
    if not kind.is_float:
        return
    # A weight's gradient is fused as the weight is.
    for axis in {0, len(shape) - 1} if kind.is_weight or kind.is_gradient else {len(shape) - 1}:
        total = shape[axis]
        rest = math.prod(shape) // total
        lengths = set(islice((length for length in others.lengths(rest) if length < total), _MOST_LENGTHS))
        for split in _splits(total, lengths):
            for groups in _group_counts(split):
                spans = pairwise(accumulate((length // groups for length in split), initial=0))
                yield from (Cut(axis, *span, groups) for span in spans)
        if may_be_padded:  # as a vocabulary is, to a round number
            yield from (Cut(axis, 0, length) for length in sorted(lengths) if 2 * length > total)
    # The experts of a layer, or the layers under `scan`, are stacked along the first axis.
    if (
        kind.is_weight
        and (len(shape) > 2 or shape[0] <= _MOST_LAYERS)
        and 1 < shape[0] <= others.unordered[tuple(sorted(shape[1:]))]
    ):
        yield from (Cut(0, index, index + 1) for index in range(shape[0]))


def _group_counts(split: tuple[int, ...]) -> list[int]:
    """Tensor-parallel code keeps each head's q, k and v together. A gate may alternate with its input."""
    if len(split) == 3 and split[0] >= split[1] == split[2]:
        common = math.gcd(*split)
        return [1, *(n for n in range(2, _MOST_HEADS + 1) if not common % n and common // n >= _LEAST_HEAD)]
    return [1, split[0]] if len(split) == 2 and split[0] == split[1] else [1]


def _splits(total: int, lengths: set[int]) -> Iterator[tuple[int, ...]]:
    """Equal parts, any two, or a query with a key and a value that are alike."""
    for length in sorted(lengths):
        if not total % length and total // length <= _MOST_EQUAL_PARTS:
            yield (length,) * (total // length)
        if total - length in lengths:
            yield length, total - length
        if total - 2 * length in lengths:
            yield from permutations((total - 2 * length, length, length))
