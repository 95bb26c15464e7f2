"""A few elements of each part, by which two parts are told to be the same tensor."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.tensors import Tensor
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.dtypes import FLOATS, numpy_dtype
from probe_tui.parsers.model.lazy import Array

SAMPLE_SIZE = 192
# Distances. Rounding to bf16 gives 0.002, and unrelated tensors are about 0.6 apart.
SURELY_SAME, SAME, RELATED = 0.02, 0.25, 0.45
_LARGEST = 6e4  # masks differ between dtypes beyond this
_LEAST_DISTINCT = 3


class Samples:
    """All parts of one size are sampled at the same flat places, so that they meet element by element."""

    def __init__(self, kept: Array | None) -> None:
        """`kept` is golden's attention mask. What it hides may differ, so no sample is taken there."""
        self._kept = kept
        self._shares = np.random.default_rng(0).random((2, SAMPLE_SIZE))
        self._origins: dict[object, Array] = {}
        self._with_nan: set[Tensor] = set()
        self._known: dict[object, Array] = {}

    def read(self, parts: Iterable[Part]) -> None:
        """Each tensor is opened once for all of its parts."""
        wanted: defaultdict[Tensor, dict[object, Array]] = defaultdict(dict)
        for part in parts:
            for tensor in part.tensors:
                if (tensor, part.steps) not in self._known:
                    wanted[tensor][tensor, part.steps] = self._origins_of(part)
        for tensor, origins in wanted.items():
            values = np.zeros(len(origins) * SAMPLE_SIZE, np.float32)
            with unless_unreadable(), np.errstate(all="ignore"):  # measuring will name the damage
                picked = tensor.array.resolve().pick(np.concatenate(list(origins.values())))
                values = picked.astype(np.float32)
                self._with_nan.update([tensor] * bool(np.isnan(values).any()))
                values = np.nan_to_num(values)
            if tensor.kind.is_float:
                values = values.clip(-_LARGEST, _LARGEST)
            self._known.update(zip(origins, values.reshape(-1, SAMPLE_SIZE), strict=True))

    def of(self, part: Part) -> Array:
        if any((tensor, part.steps) not in self._known for tensor in part.tensors):
            self.read([part])
        first, *more = (self._known[tensor, part.steps] for tensor in part.tensors)
        if not more:
            return first
        # Rounded as the run would have, so that it equals the sum where the run shows that too.
        with np.errstate(all="ignore"):
            total: Array = (first + more[0]).astype(numpy_dtype(part.tensor.dtype)).astype(np.float32)
        return np.nan_to_num(total).clip(-_LARGEST, _LARGEST)

    def is_wiped(self, golden: Part, test: Part) -> bool:
        """Whether the test has NaN, or only zeros, where golden has values."""
        is_empty = is_telling(self.of(golden)) and not self.of(test).any()
        return is_empty or (test.tensor in self._with_nan and golden.tensor not in self._with_nan)

    def distance(self, golden: Part, test: Part) -> float:
        return float(distances(self.of(golden), self.of(test)[None], eps_of(golden, test))[0])

    def _origins_of(self, part: Part) -> Array:
        key = part.tensor.shape, part.steps, id(part.tensor.kept)
        if key not in self._origins:
            self._origins[key] = part.origins(self._places(part.size))
        return self._origins[key]

    def _places(self, size: int) -> Array:
        count, rows = 1, np.zeros(1, np.int64)
        if self._kept is not None and not size % self._kept.size:
            count, rows = self._kept.size, np.flatnonzero(self._kept)
        width = size // count
        if len(rows) * width <= SAMPLE_SIZE:
            row, column = np.divmod(np.arange(SAMPLE_SIZE) % (len(rows) * width), width)
        else:
            row, column = (self._shares * [[len(rows)], [width]]).astype(np.int64)
        places: Array = rows[row] * width + column
        return places


def eps_of(*parts: Part) -> float:
    return max(FLOATS.get(part.tensor.dtype, FLOATS["float32"]).eps for part in parts)


def is_telling(sample: Array) -> bool:
    """Ones, zeros and masks look alike wherever they turn up."""
    return len(np.unique(sample)) >= _LEAST_DISTINCT


def is_scaled(golden: Array, test: Array) -> bool:
    """Whether the two agree once they are brought to one size."""
    ours, theirs = (sample / (usual_size(sample) or 1) for sample in (golden, test))
    return bool(distances(ours, theirs[None], 0)[0] < SURELY_SAME)


def distances(golden: Array, tests: Array, eps: float) -> Array:
    """From 0 to 1, for each row of `tests`. Each element counts alike, so that no massive one decides.

    The centre is taken off first, or the weights of all norms, which lie around 1, would look alike.
    """
    centre = np.partition(golden, SAMPLE_SIZE // 2)[SAMPLE_SIZE // 2]
    ours, theirs = golden - centre, tests - centre
    sizes = np.abs(ours) + np.abs(theirs)
    floor = max(usual_size(ours) / 2, 8 * eps * abs(centre), 1e-37)
    found: Array = (np.abs(ours - theirs) / (sizes + floor)).sum(axis=1) / np.maximum(
        (sizes > 0).sum(axis=1), 1
    )
    return found


def usual_size(values: Array) -> float:
    """The median magnitude of those that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0
