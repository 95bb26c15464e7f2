"""What the user asked for, checked once."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.mappings import Renames, read_renames
from probe_tui.parsers.model.dtypes import FLOATS, canonical_name
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.registry import open_run

AnyPath = str | PathLike[str]

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp8")
PAIRINGS = ("auto", "names", "values")
RAW_DTYPES = (
    *FLOATS,
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "complex64", "complex128"),
)
_SHORT_DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "i32": "int32", "i64": "int64"}
_RANGE = re.compile(r"([0-9]{1,18})(?:(-)([0-9]{0,18}))?")
_OPEN_END = 1 << 62


@dataclass(frozen=True)
class Numbers:
    """A choice of steps or ranks."""

    spans: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, choice: str | int | Iterable[int]) -> "Numbers":
        """From `1,5-9`, from `3-` for three and up, or from integers."""
        if not isinstance(choice, str):
            return cls(
                tuple((int(n), int(n)) for n in (choice if isinstance(choice, Iterable) else [choice]))
            )
        spans = []
        for part in choice.split(","):
            match = _RANGE.fullmatch(part.strip())
            if match is None:
                raise ProbeError(f"{part!r} is not a number or a range; write for example 1,5-9")
            first = int(match[1])
            last = int(match[3] or _OPEN_END) if match[2] else first
            if last < first:
                raise ProbeError(f"the range {part} runs backwards; write {last}-{first}")
            spans.append((first, last))
        return cls(tuple(spans))

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}-{'' if last == _OPEN_END else last}"
            for first, last in self.spans
        )

    def __contains__(self, number: int) -> bool:
        return any(first <= number <= last for first, last in self.spans)


@dataclass(frozen=True)
class Tolerance:
    """Element by element, as `numpy.isclose(test, golden)`."""

    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return " ".join(f"{name}={value:g}" for name, value in vars(self).items() if value) or "rtol=0"

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if not 0 <= value < math.inf:
                raise ProbeError(f"{name} must be a finite number from 0 up, not {value}")


@dataclass(frozen=True)
class Options:
    steps: Numbers | None = None
    ranks: Numbers | None = None
    categories: frozenset[str] = frozenset()  # in lower case; empty means all
    tolerance: Tolerance | None = None
    precision: str | None = None
    loss_scale: float | None = None
    noise: Run | None = None
    jobs: int | None = None
    renames: Renames = field(default_factory=Renames)
    cache: Path | bool = False  # True for the user's cache folder
    scheduler: str | None = None
    replay: bool = False
    pair: str = "auto"
    replicas: bool = False
    raw_dtype: str | None = None  # a canonical name

    def __post_init__(self) -> None:
        if self.pair not in PAIRINGS:
            raise ProbeError(f"cannot pair by {self.pair!r}; choose from {', '.join(PAIRINGS)}")
        if self.precision is not None and self.precision not in PRECISIONS:
            raise ProbeError(f"unknown precision {self.precision!r}; choose from {', '.join(PRECISIONS)}")
        if self.raw_dtype is not None and self.raw_dtype not in RAW_DTYPES:
            raise ProbeError(f"unknown raw dtype {self.raw_dtype!r}; choose from {', '.join(RAW_DTYPES)}")
        if self.scheduler is not None and not self.scheduler.strip():
            raise ProbeError("the scheduler's address is empty; write for example tcp://HOST:8786")
        if self.replay and self.noise is not None:
            raise ProbeError("--replay judges each call by its own inputs, so it has no use for --noise")
        if self.replicas and (self.replay or self.noise is not None):
            other = "--replay" if self.replay else "--noise"
            raise ProbeError(f"--replicas holds the ranks of one run against each other; leave out {other}")
        if self.jobs is not None and self.jobs < 0:
            raise ProbeError(f"jobs must be 0 or more, not {self.jobs}")
        if self.loss_scale is not None and not 0 < self.loss_scale < math.inf:
            raise ProbeError(f"the loss scale must be a finite number above 0, not {self.loss_scale}")

    def dumps(self, runs: Iterable[Run]) -> tuple[Run, ...]:
        """All that are read: those runs, and any noise run."""
        return (*runs,) if self.noise is None else (*runs, self.noise)

    def wants(self, step: int | None, rank: int | None) -> bool:
        """What has no step or rank survives a choice of them."""
        return (step is None or self.steps is None or step in self.steps) and (
            rank is None or self.ranks is None or rank in self.ranks
        )


def as_run(run: AnyPath | Run) -> Run:
    return run if isinstance(run, Run) else open_run(run)


def _dtype_name(dtype: object) -> str:
    """From a name such as `fp16`, or from a dtype of NumPy or torch."""
    name = canonical_name(getattr(dtype, "__name__", None) or str(dtype))
    return _SHORT_DTYPES.get(name, name)


def make_options(
    *,
    steps: str | int | Iterable[int] | None = None,
    ranks: str | int | Iterable[int] | None = None,
    categories: str | Iterable[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    loss_scale: float | None = None,
    noise: AnyPath | Run | None = None,
    maps: AnyPath | Iterable[AnyPath] = (),
    jobs: int | None = None,
    cache: bool | AnyPath = False,
    scheduler: str | None = None,
    replay: bool = False,
    pair: str = "auto",
    replicas: bool = False,
    raw_dtype: object = None,
) -> Options:
    names = [categories] if isinstance(categories, str) else categories
    return Options(
        steps=None if steps is None else Numbers.of(steps),
        ranks=None if ranks is None else Numbers.of(ranks),
        categories=frozenset(part.strip().lower() for name in names for part in name.split(",")),
        tolerance=None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0),
        precision=precision,
        loss_scale=loss_scale,
        noise=None if noise is None else as_run(noise),
        jobs=jobs,
        cache=Path(cache).expanduser().absolute() if cache and cache is not True else bool(cache),
        scheduler=scheduler,
        replay=replay,
        pair=pair,
        replicas=replicas,
        raw_dtype=None if raw_dtype is None else _dtype_name(raw_dtype),
        renames=read_renames([maps] if isinstance(maps, str | PathLike) else maps),
    )
