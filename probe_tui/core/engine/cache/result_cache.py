"""The cache's folder: private, bounded, and shared by any number of processes without a lock."""

import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 1 << 30
_UNIT = 1 << 13  # sizes are counted in these, so that the number of entries is bounded too
_TRIMS_PER_FILL = 8
_TALLY = "written"  # grows by a byte for each unit stored since the last trim
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16}\.part)?")
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class ResultCache:
    """Whatever goes wrong here costs time, never the comparison."""

    folder: Path
    max_bytes: int = MAX_BYTES

    def load(self, key: str) -> bytes | None:
        """None unless there is a sound entry."""
        try:
            with self._opened() as folder, open(_open(folder, key, os.O_RDONLY), "rb", 0) as entry:
                _require_private(entry.fileno(), stat.S_IFREG)  # unpickling it runs code
                checksum, content = entry.read(_CHECKSUM_BYTES), entry.read()
                if checksum != _checksum(key, content):
                    return None
                with suppress(OSError):
                    os.utime(entry.fileno())
            return content
        except (OSError, MemoryError):
            return None

    def store(self, key: str, content: bytes) -> None:
        if len(content) > self.max_bytes // 2:
            return
        with suppress(OSError), self._opened() as folder:
            self._make_room(folder, _units(len(content) + _CHECKSUM_BYTES))
            partial = f"{key}.{os.urandom(8).hex()}.part"
            try:
                # No fsync: the checksum finds what a power cut has damaged.
                with open(_open(folder, partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as entry:
                    entry.write(_checksum(key, content))
                    entry.write(content)
                os.replace(partial, key, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(partial, dir_fd=folder)

    def is_usable(self) -> bool:
        with suppress(OSError), self._opened():
            return True
        return False

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """A descriptor, so that the folder that was checked is the one that is used."""
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _require_private(folder, stat.S_IFDIR)
            yield folder
        finally:
            os.close(folder)

    def _make_room(self, folder: int, units: int) -> None:
        """Listing the folder is slow, so each trim frees enough for many entries."""
        capacity = self.max_bytes // _UNIT
        slack = capacity // _TRIMS_PER_FILL
        with open(_open(folder, _TALLY, os.O_WRONLY | os.O_CREAT | os.O_APPEND), "ab", 0) as tally:
            tally.write(bytes(units))
            if tally.tell() > slack:
                tally.truncate(0)
                _trim(folder, capacity - slack - units)


def open_cache(choice: Path | bool, dumps: Iterable[Path]) -> ResultCache | None:
    """In the given folder, or the user's for True. None where no cache can be kept."""
    if choice is False or os.name != "posix":  # elsewhere, we cannot tell who may write to a file
        return None
    try:
        parent = (_user_folder() if choice is True else choice).resolve()
        cache = ResultCache(parent / "results", MAX_BYTES)
        if any(cache.folder.resolve().is_relative_to(dump.resolve()) for dump in dumps):
            return None
        parent.mkdir(0o700, parents=True, exist_ok=True)
        cache.folder.mkdir(0o700, exist_ok=True)
    except (OSError, RuntimeError):  # the latter for a symlink loop, or a user without a home
        return None
    return cache if cache.is_usable() else None


def _user_folder() -> Path:
    if (chosen := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return chosen / "probe-tui"
    from platformdirs import user_cache_path

    folder = user_cache_path("probe-tui")
    return folder if folder.is_absolute() else Path.home() / ".cache" / "probe-tui"


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _require_private(descriptor: int, kind: int) -> None:
    status = os.fstat(descriptor)
    others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if status.st_uid != os.geteuid() or others_write or stat.S_IFMT(status.st_mode) != kind:
        raise PermissionError("another user could have written it")


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")


def _units(size: int) -> int:
    return size // _UNIT + 1


def _trim(folder: int, units: int) -> None:
    """Keep the most recently used. What a killed writer left behind ages out like any entry."""
    found = []
    for name in filter(_OWN_FILE.fullmatch, os.listdir(folder)):
        with suppress(OSError):  # another process trims too
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            found.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(found, reverse=True):
        units -= _units(size)
        if units < 0:
            with suppress(OSError):
                os.unlink(name, dir_fd=folder)
