"""What one form of a run has logged, in the order in which it was written."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from probe_tui.parsers.layouts.curves.names import key_of, quantity_of, words_of
from probe_tui.parsers.model.curves import Curve, Curves
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import LossNotice, first_of

MAX_STEP = 10**12
_PLACES_NAMED = 3


@dataclass
class Logged:
    source: str
    notices: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # notices that tell of no loss
    settings: dict[str, str] = field(default_factory=dict)
    counts_lines: bool = False
    is_cut: bool = False
    pieces: defaultdict[str, list[tuple[Array, Array]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, name: str, steps: Array, values: Array) -> None:
        if len(steps):
            self.pieces[name].append((steps, values))

    def column(self, name: str) -> tuple[Array, Array]:
        steps, values = zip(*self.pieces[name], strict=True)
        return np.concatenate(steps), np.concatenate(values)

    def void_from(self, step: int) -> None:
        for name in list(self.pieces):
            steps, values = self.column(name)
            del self.pieces[name]
            self.add(name, steps[steps < step], values[steps < step])

    def note_cut(self, file: str) -> None:
        self.is_cut = True
        self.notices.append(LossNotice(f"{file}: it ends within its last record, which is left out"))

    def note_damage(self, file: str, unit: str, places: list[int], cause: str = "") -> None:
        if places:
            where = f"{unit} {first_of(sorted(set(places)), _PLACES_NAMED)}"
            self.notices.append(LossNotice(f"{file}: damage at {where} is left out{cause}"))

    def curves(self) -> Curves:
        words = {name: words_of(name) for name in self.pieces}
        # The Trainer's closing `train_loss` averages only the steps since the last resume.
        has_closing = any(it.endswith("train_runtime") for it in words.values())
        curves: dict[str, Curve] = {}
        skipped, repeated, epochs_per_step = [], [np.zeros(0, np.int64)], math.nan
        for name in self.pieces:
            steps, values = self.column(name)
            key, quantity = key_of(name), quantity_of(name)
            if key == "epoch" and steps.max() > 0 and values[steps.argmax()] > 0:
                epochs_per_step = float(values[steps.argmax()] / steps.max())
            if quantity is None or (has_closing and name.rpartition("/")[2] == "train_loss"):
                skipped.append(name)
                continue
            kept, twice = _latest(steps)
            repeated.append(twice)
            key = name if key in curves else key
            curves[key] = Curve(name, key, quantity, self.source, steps[kept], values[kept])
        if len(twice := np.concatenate(repeated)):
            span = f"steps {twice.min()} to {twice.max()} are" if np.ptp(twice) else f"step {twice[0]} is"
            self.remarks.append(
                f"{self.source}: {span} logged again, as after a resume; the later record counts"
            )
        scales_loss = self.settings.get("args.fp16") == "true"
        return Curves(
            list(curves.values()), skipped, epochs_per_step, self.counts_lines, self.is_cut, scales_loss
        )


def _latest(steps: Array) -> tuple[Array | slice, Array]:
    """The records that count, by ascending step, and the steps that occur again."""
    if (steps[1:] > steps[:-1]).all():
        return slice(None), steps[:0]
    order = np.argsort(steps, kind="stable")
    is_last = np.append(steps[order[1:]] != steps[order[:-1]], True)
    kept, twice = order[is_last], steps[order[~is_last]]
    # A resumed run that has not caught up yet has abandoned the steps after its last.
    if steps[-1] in twice and steps[0] <= steps[-1] != steps[-2]:
        kept = kept[steps[kept] <= steps[-1]]
    return kept, twice
