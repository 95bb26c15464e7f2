"""A user's regular expression, which is refused if it proves slow.

`(\\w+_?)+bias` takes hours on one long name, and `re` cannot be interrupted from another thread.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from probe_tui.parsers.errors import FatalError

PATIENCE_SECONDS = 1.0  # for all the slow names of a list together
_QUICK_SECONDS = 2e-4  # a hundred times what a sound pattern takes on one name
# `regex` reads `{i}` and the like as "match with errors". To `re` a brace is text, unless it starts a count.
_LITERAL_BRACE = re.compile(r"(\\N\{[^}]*\}|\\.)|\{(?![0-9]+\}|[0-9]*,[0-9]*\})", re.DOTALL)


class SlowPatternError(FatalError):
    pass


@dataclass
class Pattern:
    """Has the syntax of `re`, and raises its errors. `where` names it in the message of a refusal."""

    text: str
    where: str = field(compare=False)

    def __post_init__(self) -> None:
        re.compile(self.text)
        self._seconds_left = PATIENCE_SECONDS

    def __reduce__(self) -> tuple[type["Pattern"], tuple[str, str]]:
        """Without what changes as it is used, since a pickle of it is part of the cache's keys."""
        return Pattern, (self.text, self.where)

    def is_in(self, name: str) -> bool:
        return self._match(self._compiled.search, name) is not None

    def replace(self, name: str, replacement: str) -> str:
        replaced: str = self._match(self._compiled.sub, replacement, name)
        return replaced

    @cached_property
    def _compiled(self) -> Any:
        import regex

        return regex.compile(_LITERAL_BRACE.sub(lambda found: found[1] or r"\{", self.text), regex.VERSION0)

    def _match(self, method: Callable[..., Any], *arguments: str) -> Any:
        """Only a name that is not done at once is timed: reading the clock takes longer than a match."""
        try:
            result = method(*arguments, concurrent=False, timeout=_QUICK_SECONDS)
            # So that a list of any length may hold a few slow names.
            self._seconds_left = min(self._seconds_left + _QUICK_SECONDS, PATIENCE_SECONDS)
            return result
        except TimeoutError:
            began = time.thread_time()
        with suppress(TimeoutError):
            result = method(*arguments, concurrent=False, timeout=PATIENCE_SECONDS)
            self._seconds_left -= time.thread_time() - began
            if self._seconds_left > 0:
                return result
        raise SlowPatternError(f"{self.where} is too slow; avoid a repeat inside a repeat, as in (a+)+")
