"""Careful access to a dump's files: read only, regular files only, and never outside the dump."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from probe_tui.parsers.errors import DumpError, raise_if_fatal

_LITTER = frozenset(("__macosx", "__pycache__", "lost+found", "thumbs.db", ".ds_store"))
_NOTE = re.compile(r"(?:^|/)(?:readme|license|notes)(?:\.(?:txt|md|rst))?$", re.IGNORECASE)
_FOLDERS_REMEMBERED = 256
_DIGITS = re.compile(r"([0-9]{1,30})")


def require_regular(path: str | Path) -> int:
    """The size of a file. Refuses FIFOs and devices, on which a read could block for ever."""
    status = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
    if not stat.S_ISREG(status.st_mode):
        raise DumpError("not a regular file")
    return status.st_size


def open_binary(path: str | Path) -> BinaryIO:
    require_regular(path)
    try:
        return open(path, "rb")  # noqa: PTH123
    except OSError as error:
        raise_if_fatal(error)  # or a caller that only looks at the file would pass over it
        raise


def open_descriptor(path: str) -> int:
    """For reading by position. The caller closes it."""
    require_regular(path)
    try:
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        raise_if_fatal(error)
        raise


def check_relative(name: str) -> str:
    """Pass a file name that a dump's content supplied, unless it leads out of its folder."""
    if name.startswith("/") or "\0" in name or (".." in name and ".." in PurePosixPath(name).parts):
        raise DumpError(f"{name!r} leads outside the dump")
    return name


def natural_key(name: str) -> list[str | int]:
    """Sorts `layer2` before `layer10`."""
    parts: list[Any] = _DIGITS.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts


class _Listing:
    def __init__(self, folder: str) -> None:
        with os.scandir(folder) as found:
            self.unsorted = [
                e for e in found if not e.name.startswith(("._", ".nfs")) and e.name.lower() not in _LITTER
            ]

    @cached_property
    def in_order(self) -> list[os.DirEntry[str]]:
        visible = [entry for entry in self.unsorted if entry.name[0] != "."]
        return sorted(visible, key=lambda entry: natural_key(entry.name))


_list: ContextVar[Callable[[str], _Listing]] = ContextVar("list", default=_Listing)


@contextmanager
def listing_once() -> Iterator[None]:
    """Remembers the folders that were listed last, while format after format looks at the same ones."""
    token = _list.set(lru_cache(_FOLDERS_REMEMBERED)(_Listing))
    try:
        yield
    finally:
        _list.reset(token)


def unsorted_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries, without what systems leave behind."""
    return _list.get()(str(folder)).unsorted.copy()


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Those that are not hidden, in natural order."""
    return _list.get()(str(folder)).in_order.copy()


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a symlink loop
        return False


def is_note(path: str) -> bool:
    """Whether a file is named as people name what they write beside a dump."""
    return _NOTE.search(path) is not None
