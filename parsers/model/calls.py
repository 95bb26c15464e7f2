"""The calls of a trace: modules, ops, and their backward passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.model.coded import Coded, take_columns
from probe_tui.parsers.model.lazy import Array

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
OPTIMIZES = 1024  # an optimizer makes it, as part of its step
CLIPS = 2048  # it is part of clipping the gradients
TRAINS = 4096  # it belongs to the update, which is then a block of its own. Its slots are each a `Part`
MASKS = 8192  # it has a constant that the dump does not show, which may be the -inf of a mask
COMPILED = 32768  # compiled code ran in it, and the calls inside that were not seen


class Site(NamedTuple):
    """Where a call was made."""

    place: str = ""  # file:line of the user's code
    code: str = ""  # the source text there
    stack: str = ""  # a frame a line, the user's first
    traits: int = 0  # what its innermost frame tells of the call


NOWHERE = Site()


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
    site: Site = NOWHERE
    traits: int = 0


@dataclass(frozen=True, eq=False)
class Calls:
    """A column for each field of `Call`, in the order in which the calls ended. Indexing gives one back."""

    name: Coded[str]
    op: Coded[str]
    signature: Coded[str]
    key: Coded[str]
    parent: Array
    forward: Array
    module: Coded[str]
    site: Coded[Site]
    traits: Array

    @classmethod
    def of(cls, calls: Sequence[Call]) -> "Calls":
        return cls(
            name=Coded.listed([call.name for call in calls], ""),
            op=Coded.of([call.op for call in calls], ""),
            signature=Coded.of([call.signature for call in calls], ""),
            key=Coded.of([call.key for call in calls], ""),
            parent=np.array([call.parent for call in calls], np.int32),
            forward=np.array([call.forward for call in calls], np.int32),
            module=Coded.of([call.module for call in calls], ""),
            site=Coded.of([call.site for call in calls], NOWHERE),
            traits=np.array([call.traits for call in calls], np.uint16),
        )

    def __len__(self) -> int:
        return len(self.traits)

    def __iter__(self) -> Iterator[Call]:
        return map(Call, *(column.tolist() for column in vars(self).values()))

    def __getitem__(self, index: int) -> Call:
        return next(iter(self.take(np.array([range(len(self))[index]]))))

    def have(self, traits: int) -> Array:
        """Whether each call has any of these traits."""
        found: Array = self.traits & traits != 0
        return found

    def take(self, rows: Array) -> "Calls":
        """The row -1 gives a blank call."""
        return Calls(**take_columns(vars(self), rows, {"parent": -1, "forward": -1, "traits": 0}))
