"""The tensors and arguments of a block. A slot is one place in a call, or one name in a set."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.model.coded import Coded, take_columns
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape
from probe_tui.parsers.model.spreads import Spread


class Role(IntEnum):
    NONE = 0
    INPUT = 1
    ARGUMENT = 2  # an input that is no tensor
    PARAMETER = 3
    OUTPUT = 4


class Part(IntEnum):
    """What a slot is in a training step, beside the forward and the backward pass."""

    NONE = 0
    # Of the update of one weight. That call's op is `update.` and the weight's name within its module.
    SETTING = 1
    STATE = 2  # the optimizer's, before the update
    BEFORE = 3
    GRADIENT = 4  # as the optimizer gets it: reduced, unscaled and clipped
    AFTER = 5
    # Of clipping.
    MAX_NORM = 6
    TOTAL_NORM = 7
    BUFFER = 8  # a module's, as the step leaves it
    # These only explain a difference, and are none themselves.
    ALGORITHM = 9
    ZEROED = 10  # whether the gradients were zero when the backward pass began
    LOSS_SCALE = 11
    SKIPPED = 12  # the loss scaler left out the update, since a gradient overflowed


# Which kinds of non-finite element a tensor holds. Plain bits, since they fill NumPy columns.
HAS_NAN, HAS_POSITIVE_INF, HAS_NEGATIVE_INF = 1, 2, 4
HAS_INF = HAS_POSITIVE_INF | HAS_NEGATIVE_INF


def nonfinite_bits(low: float, high: float) -> int:
    """What a recorded minimum and maximum reveal."""
    if low != low or high != high:
        return HAS_NAN
    return (HAS_POSITIVE_INF if high == math.inf else 0) | (HAS_NEGATIVE_INF if low == -math.inf else 0)


class Stats(NamedTuple):
    """Figures that the dump recorded. NaN stands for one it did not; `nonfinite` tells of real NaNs."""

    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    norm: float = math.nan
    nonfinite: int = 0
    nan: float = math.nan
    inf: float = math.nan
    zero: float = math.nan


Distribution = tuple[tuple[float, float], ...]  # each interval's upper bound, and its share of the elements
Scalar = bool | int | float | str

DAMAGED = "files"  # the category of a slot that stands for a file which could not be read


@dataclass(slots=True)
class Slot:
    """One tensor or argument of one run, with whatever evidence the dump holds about it."""

    name: str
    category: str
    source: str  # the file, relative to the run
    key: str | None = None  # what pairs it within its call or set, where that is not its name
    shape: Shape | None = None
    dtype: str = ""  # a canonical name; empty where the dump names none
    call: int = -1  # index into the block's calls
    role: Role = Role.NONE
    gradient: bool = False
    line: int = 0  # in a log
    stats: Stats | None = None
    array: ArrayRef | None = None
    keys: ArrayRef | None = None  # an integer for each row of `array`, by which two tables are joined
    signs: ArrayRef | None = None  # whether each element is above zero
    distribution: Distribution = ()
    checksum: str = ""
    scalar: Scalar | None = None
    problem: str = ""  # why it is unreadable. A key that ends in "/" then stands for all keys below it
    excuse: str = ""  # why it may differ between healthy runs
    optional: bool = False  # a healthy run may lack it, as when its format has no place for it
    tensor: int = -1  # the dump's own number for the tensor, which all slots of the block that hold it share
    placement: str = ""  # of a DTensor, for each axis of its mesh: `Replicate(),Shard(0)`
    mesh: Shape | None = None  # the number of ranks along each of those axes
    part: int = 0  # what it is in a training step: a `Part`
    expected_error: float = 0.0  # relative L2, from a cause that its dtype hides, such as quantisation
    spread: Spread | None = None  # what the dump declares of its axes and ranks


NO_STATS = np.array(Stats())
_CODED = {
    **dict.fromkeys(("category", "source", "dtype", "checksum", "excuse", "placement"), ""),
    **dict.fromkeys(("key", "shape", "mesh", "spread")),
}
# These rarely recur, or must keep their type: 1 is not True.
_LISTED = {
    "name": "",
    "problem": "",
    "distribution": (),
    **dict.fromkeys(("array", "keys", "signs", "scalar")),
}
_NUMBERS: dict[str, tuple[type, Any]] = {
    "call": (np.int32, -1),
    "role": (np.uint8, 0),
    "gradient": (bool, False),
    "line": (np.int32, 0),
    "optional": (bool, False),
    "tensor": (np.int32, -1),
    "part": (np.uint8, 0),
    "expected_error": (np.float32, 0),
}


@dataclass(frozen=True, eq=False)
class Slots:
    """A column for each field of `Slot`. Indexing gives one back."""

    name: Coded[str]
    category: Coded[str]
    source: Coded[str]
    key: Coded[str | None]
    shape: Coded[Shape | None]
    dtype: Coded[str]
    call: Array
    role: Array
    gradient: Array
    line: Array
    has_stats: Array
    stats: Array  # a row a slot, with the fields of `Stats`
    array: Coded[ArrayRef | None]
    keys: Coded[ArrayRef | None]
    signs: Coded[ArrayRef | None]
    distribution: Coded[Distribution]
    checksum: Coded[str]
    scalar: Coded[Scalar | None]
    problem: Coded[str]
    excuse: Coded[str]
    optional: Array
    tensor: Array
    placement: Coded[str]
    mesh: Coded[Shape | None]
    part: Array
    expected_error: Array
    spread: Coded[Spread | None]

    @classmethod
    def of(cls, slots: Sequence[Slot]) -> "Slots":
        """From an object a slot. A format with very many fills columns itself: see `with_defaults`."""
        rows = zip(*map(_FIELDS_OF, slots), strict=True) if slots else [()] * len(_FIELDS)
        given = dict(zip(_FIELDS, rows, strict=True))
        columns: dict[str, Any] = {name: Coded.of(given[name], blank) for name, blank in _CODED.items()}
        columns |= {name: Coded.listed(given[name], blank) for name, blank in _LISTED.items()}
        columns |= {name: np.array(given[name], dtype) for name, (dtype, _) in _NUMBERS.items()}
        has_stats = np.array([stats is not None for stats in given["stats"]], bool)
        stats = np.tile(NO_STATS, (len(slots), 1))
        stats[has_stats] = np.array(list(filter(None, given["stats"]))).reshape(-1, len(NO_STATS))
        return cls(**columns, has_stats=has_stats, stats=stats)

    @classmethod
    def with_defaults(cls, size: int, **columns: Any) -> "Slots":
        """The columns that are not given hold the defaults of `Slot`."""
        return replace(_NO_SLOTS.take(np.full(size, -1)), **columns)

    def __len__(self) -> int:
        return len(self.call)

    def __iter__(self) -> Iterator[Slot]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Slot:
        values = {name: getattr(self, name)[row] for name in (*_CODED, *_LISTED)}
        values |= {name: getattr(self, name)[row].item() for name in _NUMBERS}
        slot = Slot(**values)
        slot.role = Role(slot.role)
        if self.has_stats[row]:
            stats = Stats(*self.stats[row].tolist())
            slot.stats = stats._replace(nonfinite=int(stats.nonfinite))
        return slot

    def statistic(self, name: str) -> Array:
        """One of the fields of `Stats`."""
        return self.stats[:, Stats._fields.index(name)]

    def pairing_keys(self) -> Coded[str]:
        """Each slot's key, or else its name."""
        keys: Any = self.key
        return self.name.where(~self.key.is_set, Coded(keys.codes, ["", *keys.values[1:]]))

    def take(self, rows: Array) -> "Slots":
        """The row -1 gives a slot of defaults."""
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        numbers = {name: blank for name, (_, blank) in _NUMBERS.items()} | {
            "has_stats": False,
            "stats": NO_STATS,
        }
        return Slots(**take_columns(vars(self), rows, numbers))

    def followed_by(self, other: "Slots") -> "Slots":
        columns = ((name, ours, getattr(other, name)) for name, ours in vars(self).items())
        joined: dict[str, Any] = {
            name: ours.followed_by(theirs) if isinstance(ours, Coded) else np.concatenate([ours, theirs])
            for name, ours, theirs in columns
        }
        return Slots(**joined)


_FIELDS = tuple(field.name for field in fields(Slot))
_FIELDS_OF = attrgetter(*_FIELDS)
_NO_SLOTS = Slots.of([])
