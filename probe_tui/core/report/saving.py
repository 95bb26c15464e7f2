"""Writing a file so that a failure leaves an earlier one whole."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.model.runs import Run


def _real(path: Path) -> Path:
    try:
        real = path.expanduser().resolve()
    except RuntimeError as error:  # a symlink loop, or a `~user` that does not exist
        raise ProbeError(f"cannot write {path}: {error}") from None
    if os.path.islink(real):  # noqa: PTH114 - since Python 3.13, a loop is left unresolved
        raise ProbeError(f"cannot write {path}: it is a symlink loop")
    return real


def refuse_inside_dump(path: Path, runs: Iterable[Run]) -> None:
    target = _real(path)
    for run in runs:
        if target.is_relative_to(run.path.resolve()):
            raise ProbeError(f"cannot write {path}: it is part of the dump {run.path}; choose a path outside")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    target = _real(path)
    scratch = target.with_name(f".{os.urandom(6).hex()}.part")
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise ProbeError(f"cannot write {path}: it is not a writable file")
        with scratch.open("xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise ProbeError(f"cannot write {path}: {describe(error)}") from None
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
