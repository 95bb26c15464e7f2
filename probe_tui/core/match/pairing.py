"""What matching produces: the rows of one step and rank, before anything is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probe_tui.core.table.columns import PairedBy
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Slots


@dataclass(frozen=True)
class Found:
    """How a row came about, where that took more than its name."""

    paired_by: PairedBy = PairedBy.NONE
    layout: str = ""
    rule: str = ""  # the line of a mapping file that would pair it again
    name: str = ""  # of the row, if that is not golden's name
    padded: int = 0  # positions that are left out
    rerouted: int = 0  # tokens that a near-tie sent to other experts before it
    rerouted_share: float = 0.0
    lacks_rerouted: bool = False  # they are left out
    replicas_differ: bool = False  # by their statistics
    is_port: bool = False
    is_guess: bool = False  # neither its values nor those of other layers confirm the pair
    is_misfit: bool = False  # its layout is a fault


@dataclass
class Pairs:
    """A row for each tensor. Its sides are indices into the blocks' slots, or -1 where a block lacks it."""

    golden: Array
    test: Array
    call: Array  # index into the pairing's calls, or -1
    excused: Array  # healthy runs can lack a partner here, or differ
    note: Array  # of texts
    other_op: Array  # the sides are the results of different ops on one input
    views: Array  # an ArrayPair where the slots' own arrays are not what is to be compared; otherwise None
    found: Array  # a Found, or None

    @classmethod
    def of(cls, golden: Array, test: Array, call: Array | int = -1, excused: Array | bool = False) -> "Pairs":
        size = len(golden)
        return cls(
            golden,
            test,
            np.full(size, call, np.int32),
            np.full(size, excused, bool),
            np.full(size, "", object),
            np.zeros(size, bool),
            np.full(size, None, object),
            np.full(size, None, object),
        )

    def __len__(self) -> int:
        return len(self.golden)

    def take(self, rows: Array) -> "Pairs":
        return Pairs(*(column[rows] for column in vars(self).values()))

    def copy(self) -> "Pairs":
        return self.take(np.arange(len(self)))

    def followed_by(self, other: "Pairs") -> "Pairs":
        return Pairs(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def without_empty(self) -> "Pairs":
        return self.take((self.golden >= 0) | (self.test >= 0))


class Split(NamedTuple):
    """Into how many parts a run cuts a step."""

    ranks: int = 1
    passes: int = 1


class CallPairs(NamedTuple):
    """A row for each call. Its sides are indices into the blocks' calls, or -1."""

    golden: Array
    test: Array
    parent: Array  # index into these rows, or -1
    forward: Array  # likewise


NO_CALL_PAIRS = CallPairs(*[np.zeros(0, np.int32)] * 4)
_WHOLE = Split()


@dataclass(frozen=True, eq=False)
class Pairing:
    """The golden block gives the step, rank and flags. A side without a block has an empty one."""

    golden_block: Block
    test_block: Block
    pairs: Pairs
    calls: CallPairs = NO_CALL_PAIRS
    notices: Sequence[str] = ()
    outline: object = None  # pairings that share one differ only in statistics and lines
    split: Split = _WHOLE  # the test's parts that were put together
    factor: Array | float = 1.0  # by row: what test / golden should be because of that

    @cached_property
    def golden(self) -> Slots:
        """A slot for each row, which is blank where golden lacks it."""
        return self.golden_block.slots.take(self.pairs.golden)

    @cached_property
    def test(self) -> Slots:
        return self.test_block.slots.take(self.pairs.test)

    @cached_property
    def golden_calls(self) -> Calls:
        """A call for each of `calls`, likewise."""
        return self.golden_block.calls.take(self.calls.golden)

    @cached_property
    def test_calls(self) -> Calls:
        return self.test_block.calls.take(self.calls.test)

    @property
    def category(self) -> Coded[str]:
        """Of golden's slot, or else of the test's."""
        return self.golden.category.where(self.pairs.golden >= 0, self.test.category)

    @property
    def role(self) -> Array:
        return np.where(self.pairs.golden >= 0, self.golden.role, self.test.role)


def indices_of(present: Array) -> Array:
    """Numbers the rows that are present, and gives the others -1."""
    numbered: Array = np.cumsum(present) * present - 1
    return numbered
