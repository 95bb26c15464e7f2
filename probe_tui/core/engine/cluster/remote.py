"""What a cluster's workers run. All travels as bytes, so the scheduler needs none of our code."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from probe_tui.core.engine.version import code_version
from probe_tui.parsers.registry import Registry
from probe_tui.parsers.worker.serve import make_call, portable

Outcome = tuple[Literal["done", "failed", "unfit"], Any]
Formats = tuple[tuple[str, str], ...]  # the name and version of each that a worker must have
OTHER_VERSION = "has another version of probe-tui; install this one there, and start the worker again"


@dataclass(frozen=True)
class RemoteCall:
    """Unpickling it makes the call, so the task that Dask sees is just `pickle.loads`."""

    version: str
    landmarks: tuple[str, ...]  # paths that a worker must see
    formats: Formats
    packed: bytes = b""  # nothing, for the checks alone

    def __reduce__(self) -> tuple[Callable[..., Outcome], tuple[Any, ...]]:
        return answer, (self.version, self.landmarks, self.formats, self.packed)


def answer(version: str, landmarks: tuple[str, ...], formats: Formats, packed: bytes) -> Outcome:
    """Checks on every call, since a worker may join at any time."""
    if version != code_version():
        return "unfit", OTHER_VERSION
    for name, wanted in formats:
        if _format_version(name) != wanted:
            return "unfit", f"lacks the format {name} {wanted}; install it there, and start the worker again"
    for path in landmarks:
        if not os.access(path, os.R_OK):
            return "unfit", f"cannot see {path}; the dumps must have the same path on every worker"
    if not packed:
        return "done", None
    try:
        return "done", pickle.dumps(make_call(packed), pickle.HIGHEST_PROTOCOL)
    except Exception as error:  # noqa: BLE001 - handed to the caller
        return "failed", portable(error)


@cache  # a worker keeps running the code that it first imported
def _format_version(name: str) -> str | None:
    format = Registry().get(name)
    return format.version if format else None
