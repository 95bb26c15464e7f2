"""What a source is read into. Whatever differs between formats is data here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.curves import Curves
from probe_tui.parsers.model.graphs import Graph
from probe_tui.parsers.model.slots import DAMAGED, Slot, Slots

_NO_SLOTS, _NO_CALLS = Slots.of([]), Calls.of([])


@dataclass(frozen=True, eq=False)
class Block:
    """The slots of one step and rank, in cause order: a trace if it has calls, otherwise a set."""

    step: int | None
    rank: int | None
    slots: Slots = _NO_SLOTS
    calls: Calls = _NO_CALLS
    stage: int = 0  # where a step has several blocks: an earlier stage can affect a later one
    notices: Sequence[str] = ()  # what the user should know, located
    settings: Mapping[str, str] = field(default_factory=dict)  # of the run; the first block to name one wins
    left_out: Sequence[str] = ()  # the paths of files that its source covers, but could make nothing of
    # The paths of files that may only describe the run, by their slots' source. A partner can disprove that.
    side_files: Mapping[str, str] = field(default_factory=dict)
    outline: object = None  # blocks that share one differ only in their slots' statistics and lines
    ordered: bool = False  # a set in which each slot can affect those after it
    starting: bool = False  # what the step starts from, which no earlier stage of it can have affected
    flat: bool = False  # the dump gives only element counts, which stand in for the shapes
    running_means: bool = False  # each mean is one running fp32 sum, which drifts in a large tensor
    resolution: float = 0.0  # statistics are rounded to a multiple of this, whatever their size
    replicated: bool = False  # the ranks of one run should hold the same tensors
    first_rank_only: bool = False  # the run may have had more ranks, which print nothing
    pipeline_stage: int = 0  # its rank runs only these layers, after those of earlier stages
    lacks_output: bool = False  # its tool never writes the last calls of this pass
    curves: Curves | None = None  # in place of slots, for all steps at once
    # Set by a tool whose calls are not those of a recording. It pairs with other tools module by module.
    tool: str = ""
    as_modules: "Block | None" = None  # its pass as a trace of PyTorch modules, unless it is one itself
    graph: Graph | None = None  # of an exported model, whose tensors its calls are
    # Of a converted model. Given itself and its source's block, it gives both in the source's terms.
    restore: "Callable[[Block, Block], tuple[Block, Block]] | None" = None
    notes: Mapping[str, str] = field(default_factory=dict)  # by a slot's name: how it is stored

    @property
    def is_trace(self) -> bool:
        return len(self.calls) > 0

    @property
    def is_damaged(self) -> bool:
        """Whether a file of it could not be read."""
        return DAMAGED in self.slots.category.values

    def with_more(self, slots: Sequence[Slot]) -> "Block":
        return replace(self, slots=self.slots.followed_by(Slots.of(slots)), outline=None) if slots else self

    def with_changed(self, slots: Mapping[int, Slot]) -> "Block":
        """`slots` take the places of those with these indices."""
        rows = np.arange(len(self.slots))
        rows[list(slots)] = len(rows) + np.arange(len(slots))
        longer = self.with_more(list(slots.values()))
        return replace(longer, slots=longer.slots.take(rows)) if slots else self


def damaged_file(name: str, source: str, problem: str) -> Slots:
    """The one slot that stands for all that a file would have held."""
    return Slots.of([Slot(name, DAMAGED, source, key="/", problem=problem)])
