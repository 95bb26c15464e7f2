"""What matching produces: the rows of one step and rank, before anything is measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from probe_tui.core.table.columns import PairedBy
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.coded import Coded, take
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import NO_STATS, Slots

T = TypeVar("T")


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
    outline: "Pairing | None" = None  # an earlier one, from which it differs only in statistics and lines
    split: Split = _WHOLE  # the test's parts that were put together
    factor: Array | float = 1.0  # by row: what test / golden should be because of that

    @cached_property
    def golden(self) -> Slots:
        """A slot for each row, which is blank where golden lacks it."""
        if earlier := self._earlier:
            return _with_figures(earlier.golden, self.golden_block.slots, self.pairs.golden)
        return self.golden_block.slots.take(self.pairs.golden)

    @cached_property
    def test(self) -> Slots:
        if earlier := self._earlier:
            return _with_figures(earlier.test, self.test_block.slots, self.pairs.test)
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
        return self.of_outline(_category)

    @property
    def role(self) -> Array:
        return np.where(self.pairs.golden >= 0, self.golden.role, self.test.role)

    def of_outline(self, find: Callable[["Pairing"], T]) -> T:
        """Something that does not depend on statistics or lines, found once for all steps that repeat one."""
        if (earlier := self._earlier) is None:
            return find(self)
        if find not in earlier._found:
            earlier._found[find] = find(earlier)
        found: T = earlier._found[find]
        return found

    @cached_property
    def _found(self) -> dict[object, Any]:
        return {}

    @property
    def _earlier(self) -> "Pairing | None":
        """The outline, unless rows were changed or left out since."""
        return self.outline if self.outline and self.outline.pairs is self.pairs else None


def _category(pairing: Pairing) -> Coded[str]:
    return pairing.golden.category.where(pairing.pairs.golden >= 0, pairing.test.category)


def _with_figures(taken: Slots, slots: Slots, rows: Array) -> Slots:
    return replace(taken, stats=take(slots.stats, rows, NO_STATS), line=take(slots.line, rows, 0))


def indices_of(present: Array) -> Array:
    """Numbers the rows that are present, and gives the others -1."""
    numbered: Array = np.cumsum(present) * present - 1
    return numbered
