"""What a difference in logits means for the model's answer: its top token, and its distribution."""

import re
from dataclasses import dataclass

import numpy as np

from probe_tui.core.measure.values import CHUNK, Figures
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, ArrayRef

_LOGITS = re.compile(r"logits|lm_head|unembed|embed_out|output_layer", re.IGNORECASE)
_OTHER_SCORES = re.compile(r"attn|attention|router|gate|weight|bias", re.IGNORECASE)
MAX_VOCABULARY = 1 << 21  # one position is read at a time


def names_logits(name: str) -> bool:
    return bool(_LOGITS.search(name)) and not _OTHER_SCORES.search(name)


@dataclass
class CompareLogits:
    rows: list[int]
    golden: ArrayRef
    test: ArrayRef

    def run(self) -> Figures:
        """The divergence is KL(golden ‖ test), in nats. Positions count through all samples."""
        golden, test = self.golden.resolve(), self.test.resolve()
        vocabulary = golden.shape[-1]
        size = max(1, CHUNK // vocabulary) * vocabulary
        seen, changes, first, total, largest = 0, 0, -1, 0.0, 0.0
        for chunks in zip(golden.chunks(size), test.chunks(size), strict=True):
            ours, theirs = (_log_softmax(widen(chunk).reshape(-1, vocabulary)) for chunk in chunks)
            changed = np.flatnonzero(ours.argmax(axis=1) != theirs.argmax(axis=1))
            if first < 0 and len(changed):
                first = seen + int(changed[0])
            divergence = np.where(np.isneginf(ours), 0, np.exp(ours) * (ours - theirs)).sum(axis=1).clip(0)
            seen, changes = seen + len(ours), changes + len(changed)
            total, largest = total + float(divergence.sum()), float(np.maximum(largest, divergence.max()))
        return {"top_changes": changes, "first_top_change": first, "kl_mean": total / seen, "kl_max": largest}


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logs
