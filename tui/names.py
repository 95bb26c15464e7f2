"""Shortens long names so that the part which tells rows apart stays."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from probe_tui.core.query.naming import ABBREVIATIONS

_WORD = re.compile(r"[^./]+")
_PARTS = re.compile(r"[^./]*[./]|[^./]+")
_SAMPLE = 4000


class Shortener:
    """Abbreviates first. Then it leaves out the words that most names share, but never a number."""

    def __init__(self, names: Sequence[str]) -> None:
        sample = names[:: max(1, len(names) // _SAMPLE)]
        self._names_with = Counter(word for name in sample for word in set(_WORD.findall(name)))

    def __call__(self, name: str, width: int) -> str:
        if cell_len(name) <= width:
            return name
        parts = _PARTS.findall(name)
        words = [part.rstrip("./") for part in parts]
        parts = [
            part.replace(word, ABBREVIATIONS.get(word, word)) for part, word in zip(parts, words, strict=True)
        ]
        droppable = [
            i for i, word in enumerate(words[:-1]) if not word.isdigit() and word not in ABBREVIATIONS
        ]
        # A class name repeats what its attribute says, so capitalised words go first. The rarest word stays.
        droppable.sort(key=lambda i: (not words[i][:1].isupper(), -self._names_with[words[i]], i))
        for index in droppable[:-1]:
            if cell_len(_join(parts)) <= width:
                break
            parts[index] = "…"
        short = _join(parts)
        if (
            cell_len(short) > width
            and droppable
            and (room := len(parts[droppable[-1]]) - (cell_len(short) - width)) > 5
        ):
            parts[droppable[-1]] = parts[droppable[-1]][: room - 1] + "…"
            short = _join(parts)
        if cell_len(short) <= width:
            return short
        short = short[-width:]
        while short and cell_len(short) >= width:
            short = short[1:]
        return "…" + short.lstrip("…")


def _join(parts: list[str]) -> str:
    return re.sub("[./]?…+", "…", "".join(parts))
