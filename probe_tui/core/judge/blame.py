"""What can be to blame for a fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from probe_tui.core.flow.producers import Flow
from probe_tui.core.table.table import Table

MAX_SUSPECTS = 10


class Blame(Enum):
    CALL = auto()  # it turned good inputs into a bad output
    ARGUMENT = auto()
    WEIGHT = auto()
    UPDATE = auto()  # what happens to the gradients after the backward pass
    INPUT = auto()  # a tensor that no recorded call produced
    EXTRA_CALL = auto()  # one that only one run makes
    TENSOR = auto()  # of a set, where nothing is known about what made it
    RANKED = auto()  # one of many weights that are a little off
    LAYOUT = auto()  # its values agree, but only in a layout that is not acceptable
    BUILD_UP = auto()  # rounding, which grew too large to judge the forward pass
    MISSING = auto()
    UNREADABLE = auto()
    REPLICA = auto()  # a weight in which the ranks of one run differ
    REPLAY = auto()  # a call whose output is not what its own inputs give


@dataclass
class Lead:
    """A row that may be where a fault starts."""

    row: int
    blame: Blame
    focus: int  # the row that shows the damage best
    alias: int = -1  # a more telling row: a weight under its own name, or where a module first goes wrong
    others: int = 0  # further tensors that it stands for
    repeats: int = 0  # places where the same fault shows again


@dataclass(frozen=True)
class Diagnosis:
    table: Table  # with `cause`
    sources: Sequence[Lead] = ()  # the likeliest first
    faults: int = 0  # the number of sources, damaged files aside
    runners_up: Sequence[Lead] = ()  # calls that are no source, but grow the error most
    flows: Mapping[str, Flow] = field(default_factory=dict)  # by side, if judging needed them
