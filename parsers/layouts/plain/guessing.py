"""Which of the files that no container reads may still be arrays: text, JSON, or bare elements."""

import math
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from probe_tui.parsers.containers import headerless
from probe_tui.parsers.containers.run_logs import is_step, is_timing
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import is_note
from probe_tui.parsers.layouts.plain.listing import Entry
from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.loose import Headerless
from probe_tui.parsers.model.slots import Slot

if TYPE_CHECKING:
    from probe_tui.parsers.containers.home_made import HomeMade

_ABOUT_A_RUN = re.compile(
    r"tokenizer[\w.-]*|vocab|merges|nohup\.out|slurm-.*\.out"
    r"|(?:.*[_.-])?(?:config|args|hparams|settings|version|seeds?|rng|perf|bench(?:mark)?|profile|trace)",
    re.IGNORECASE,
)
_LEAST_FLOATS, _LEAST_OTHERS = 8, 16  # elements. A shorter list may be of devices, seeds or scores
_MOST_OPENED = 256  # for one step and rank. A link may lead to a data set of texts
_MOST_REFUSALS = 3  # of one name, after which it is not tried in further steps


def reader_of(path: Path) -> "Callable[[], HomeMade] | None":
    from probe_tui.parsers.containers import home_made  # most runs can start without it

    return home_made.reader_of(str(path))


def why_not_read(path: Path) -> str:
    from probe_tui.parsers.containers import home_made

    return home_made.why_not_read(str(path))


def may_be_array(entry: Entry) -> bool:
    """By its name. A file that the user gives by itself need not pass this."""
    name = entry.name.rpartition("/")[2]
    is_other = _ABOUT_A_RUN.fullmatch(name) or is_step(name) or is_timing(name) or is_note(entry.relative)
    return not is_other or entry.relative.lower().endswith(headerless.ENDINGS)


def holds_tensor(slots: list[Slot]) -> bool:
    """Whether a file's content is more than a script notes about its run. Damage counts, lest it be lost."""
    return any(
        slot.problem
        or isinstance(slot.array, Headerless)
        or math.prod(slot.shape or ()) >= (_LEAST_FLOATS if is_float(slot.dtype) else _LEAST_OTHERS)
        for slot in slots
    )


class Guesser:
    """Opens few files before the first screen, since every step has the same names."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._accepted: set[str] = set()
        self._refusals: Counter[str] = Counter()

    def finds_array(self, listed: list[Entry]) -> bool:
        if not self._accepted.isdisjoint(entry.name for entry in listed):
            return True
        untried = (entry for entry in listed if self._refusals[entry.name] < _MOST_REFUSALS)
        for _, entry in zip(range(_MOST_OPENED), filter(may_be_array, untried), strict=False):
            with suppress(DumpError, OSError):
                if reader_of(self._root / entry.relative):
                    self._accepted.add(entry.name)
                    return True
            self._refusals[entry.name] += 1
        return False
