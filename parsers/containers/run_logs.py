"""Tells the numbers that describe a run, such as its steps and timings, from those that it computed."""

import re
from collections.abc import Iterable

_WORDS = re.compile(r"[\W_]+")
_STEP = re.compile(r"(?:^|_)(?:steps?|epochs?|iter|iter_num|iterations?|num_updates)$")
# The last word only, since `time_embedding` is a tensor.
_TIMING = re.compile(
    r"(?:^|_)(?:times?|timings?|timestamps?|runtimes?|latenc(?:y|ies)|durations?|elapsed|throughput|speed|"
    r"ttft|tpot|itl|[ft]ps|ms|secs?|seconds?|pid|mem|memory|[gm]i?b|created)(?:_s)?$"
)
_METRIC = re.compile(r"(?:^|_)(?:loss(?:es)?|lr|learning_rate|acc|accuracy)$")


def _words(name: str) -> str:
    return _WORDS.sub("_", name[-200:].lower()).strip("_")


def is_step(name: str) -> bool:
    return _STEP.search(_words(name)) is not None


def is_timing(name: str) -> bool:
    """Whether it names what no two runs have in common."""
    return _TIMING.search(_words(name)) is not None


def is_run_log(columns: Iterable[str]) -> bool:
    """Whether columns of these names follow a run over time."""
    names = list(map(_words, columns))
    return any(map(_STEP.search, names)) or (
        bool(names) and all(_METRIC.search(name) or _TIMING.search(name) for name in names)
    )
