"""Training curves: one number a step for the loss, the gradient norm, the learning rate and others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from probe_tui.parsers.model.lazy import Array

_WHOLE_WITHIN = 0.05


class Quantity(IntEnum):
    """What a curve measures. Within a step, each can affect those after it."""

    RATE = 1
    LOSS = 2
    NORM = 3  # of the gradients
    EVALUATION = 4  # a loss on other data
    LOSS_SCALE = 5
    OTHER = 6  # it may be a timing under a name that we do not know, so it is never judged


@dataclass(frozen=True, eq=False)
class Curve:
    name: str
    key: str  # its name in words that all writers share
    quantity: Quantity
    source: str  # the file or folder, relative to the run
    steps: Array  # ascending, and each once
    values: Array


@dataclass(frozen=True, eq=False)
class Curves:
    """Those of one run."""

    curves: Sequence[Curve]
    skipped: Sequence[str] = ()  # the names of timings, counters and the like
    epochs_per_step: float = math.nan
    counts_lines: bool = False  # the log has no steps, so each line counts as one
    is_cut: bool = False  # its last record is lost
    scales_loss: bool = False  # its settings say fp16

    def in_steps_of(self, other: "Curves") -> "Curves":
        """If lines were counted, the epochs may tell how many of the other's steps each stands for."""
        factor = self.epochs_per_step / other.epochs_per_step if self.counts_lines else math.nan
        if not 0.5 < factor < 1e6 or abs(factor / round(factor) - 1) > _WHOLE_WITHIN:
            return self
        return replace(
            self,
            curves=[replace(curve, steps=curve.steps * round(factor)) for curve in self.curves],
            epochs_per_step=other.epochs_per_step,
            counts_lines=other.counts_lines,
        )
