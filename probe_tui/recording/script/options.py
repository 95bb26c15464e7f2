"""What the user asked `probe-record` for."""

import re
from dataclasses import dataclass
from pathlib import Path

NO_RECORDING = 2  # the exit status


@dataclass(frozen=True)
class Numbers:
    """Steps or ranks. Without spans, all."""

    spans: tuple[range, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Numbers":
        spans = []
        for part in text.split(","):
            match = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part.strip())
            if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
                raise ValueError(f"{text!r} is not like 3, 10-12 or 1,5-9")
            spans.append(span)
        return cls(tuple(spans))

    def __contains__(self, number: int) -> bool:
        return not self.spans or any(number in span for span in self.spans)

    def has_any_from(self, number: int) -> bool:
        return not self.spans or any(span.stop > number for span in self.spans)


@dataclass(frozen=True)
class ModelChoice:
    """The `number`-th model of a class to be called, from 1."""

    class_name: str
    number: int

    @classmethod
    def parse(cls, text: str) -> "ModelChoice":
        if not (match := re.fullmatch(r"(\w+)(?::([1-9][0-9]*))?", text)):
            raise ValueError(f"{text!r} is not a class's name, such as Generator or Sequential:2")
        return cls(match[1], int(match[2] or 1))

    def __str__(self) -> str:
        return self.class_name + f":{self.number}" * (self.number > 1)


@dataclass(frozen=True)
class Options:
    folder: Path
    steps: Numbers
    ranks: Numbers
    model: ModelChoice | None
    modules: tuple[str, ...]
    ops: bool
    statistics_only: bool
    overwrite: bool
    start_step: int
    stop: bool


class Stop(SystemExit):
    """Ends the script from inside. Its own `except Exception` does not catch this."""
