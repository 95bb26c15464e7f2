"""The step and rank that the parts of a path name, as in `step3/rank0/w.npy`."""

import re
from typing import NamedTuple

from probe_tui.parsers.containers.members import join_key

_TOKEN = re.compile(r"(?:^|[_.-])(step|rank)[_-]?([0-9]{1,9})(?=$|[_.-])", re.IGNORECASE)


class Place(NamedTuple):
    """What a path says: a step, a rank, and the rest as a name."""

    step: int | None = None
    rank: int | None = None
    name: str = ""

    def enter(self, part: str) -> "Place":
        if "step" not in (lowered := part.lower()) and "rank" not in lowered:
            return Place(self.step, self.rank, join_key(self.name, part))
        numbers = {"step": self.step, "rank": self.rank}

        def take(token: re.Match[str]) -> str:
            kind, number = token[1].lower(), int(token[2])
            if numbers[kind] not in (None, number):
                return token[0]  # a second, different number tells tensors apart
            numbers[kind] = number
            return ""

        rest = _TOKEN.sub(take, part)
        rest = part if rest == part else rest.lstrip("_.-")
        return Place(numbers["step"], numbers["rank"], join_key(self.name, rest))
