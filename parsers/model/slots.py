"""What a layout turns a dump into. Whatever differs between formats is data here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from probe_tui.parsers.model.lazy import ArrayRef, Shape


class Role(IntEnum):
    NONE = 0
    INPUT = 1
    ARGUMENT = 2  # an input that is no tensor
    PARAMETER = 3
    OUTPUT = 4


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

DAMAGED = "files"  # the category of a record that stands for a file which could not be read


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


# What pairing and diagnosis must know about a call.
MODULE = 1  # encloses other calls
COLLECTIVE = 2  # takes input from every rank
HOUSEKEEPING = 4  # a cast or loss scaling, which one side of a healthy pair may lack
BORROWED_OUTPUTS = 8  # the dump gives it the outputs of a neighbouring call
PARAMETER_GRADIENTS = 16  # its outputs are what the optimizer will use
UNSCALES = 32  # takes the loss scale out of the gradients, its own outputs included
SAVED = 64  # its outputs are values that the user chose to compare
ROUNDS_TO_FP16, ROUNDS_TO_BF16 = 128, 256  # under autocast, whatever the dtype of its outputs
UPDATES = 512  # it writes a weight, if it has a key or follows the backward pass


@dataclass(slots=True)
class Call:
    """One step of a trace."""

    name: str
    op: str
    signature: str  # the op in words that both sides share, for sequence alignment
    key: str = ""  # if set, it pairs by this wherever it stands, and by alignment only failing that
    parent: int = -1  # index of the enclosing call
    forward: int = -1  # for a backward call, the index of the forward call through which it pairs
    module: str = ""  # dotted path of the innermost module
    site: str = ""  # file:line of the user's code that made the call
    code: str = ""  # the source text there
    stack: str = ""  # a frame a line, the user's first
    traits: int = 0


@dataclass(slots=True)
class Block:
    """The records of one step and rank, in cause order: a trace if it has calls, otherwise a set."""

    step: int | None
    rank: int | None
    records: list[Slot] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    stage: int = 0  # where a step has several blocks: an earlier stage can affect a later one
    notices: list[str] = field(default_factory=list)  # what the user should know, located
    settings: dict[str, str] = field(default_factory=dict)  # of the run; the first block to name one wins
    left_out: Sequence[str] = ()  # the paths of files that its source covers, but could make nothing of
    outline: object = None  # blocks that share one differ only in their records' statistics and lines
    ordered: bool = False  # a set in which each record can affect those after it
    starting: bool = False  # what the step starts from, which no earlier stage of it can have affected
    flat: bool = False  # the dump gives only element counts, which stand in for the shapes
    replicated: bool = False  # the ranks of one run should hold the same tensors
    first_rank_only: bool = False  # the run may have had more ranks, which print nothing

    @property
    def is_trace(self) -> bool:
        return bool(self.calls)
