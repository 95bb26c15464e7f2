"""The state of the files that a result was made from.

Once a file's timestamps lie safely in the past, any write gives it a stamp that it never had before. So a
result that read a file while it changed is stored under a key that nobody will ask for again. Only names
can change and change back, as when two folders are swapped twice, and the folders are watched for that.
"""

import hashlib
import io
import os
import pickle
import stat
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SETTLE_SECONDS = 3.0  # the coarsest timestamps have steps of two seconds
_MAX_WATCHED = 32  # every measuring job looks at them again

# No device number: it differs between the clients of a network file system, and between mounts.
Stamp = tuple[int, int, int, int]
_ABSENT: Stamp = (0, 0, 0, 0)


@dataclass(frozen=True)
class FileState:
    key: str
    folders: tuple[tuple[str, Stamp], ...]

    @classmethod
    def joined(cls, file_states: Sequence["FileState"]) -> "FileState":
        folders = {folder for file_state in file_states for folder in file_state.folders}
        return cls(digest([file_state.key for file_state in file_states]), tuple(sorted(folders)))

    def thinned(self) -> "FileState":
        """With folders from all over the list, few enough to travel with each job."""
        return FileState(self.key, self.folders[:: len(self.folders) // _MAX_WATCHED + 1])

    def stands(self) -> bool:
        """Whether no file was added, removed or renamed since."""
        try:
            return all(_stamp(os.stat(folder)) == stamp for folder, stamp in self.folders)
        except OSError:
            return False


def find_file_state(files: Iterable[str | Path], work: Any, settle_seconds: float) -> FileState | None:
    """None if a file is so new that another write might leave its timestamps as they are."""
    began, margin = time.time_ns(), int(settle_seconds * 1e9)
    paths = sorted(set(map(str, files)))
    stamps = [(path, stamp) for path in paths for stamp in _stamps(path)]
    # An archive may set a modification time far ahead, which says nothing of a recent write.
    if any(
        changed > began - margin or abs(modified - began) < margin for _, (_, _, modified, changed) in stamps
    ):
        return None
    parents = {path.rpartition(os.sep)[0] or os.sep for path, stamp in stamps if stamp != _ABSENT}
    folders = tuple((folder, _stamp(os.stat(folder))) for folder in sorted(parents))
    if any(changed > began for _, (_, _, _, changed) in folders):
        return None
    return FileState(digest((work, stamps)), folders)


def digest(value: Any) -> str:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # by value: which equal strings are one object differs from run to run
    pickler.dump(value)
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def _stamps(path: str) -> list[Stamp]:
    """Of a file, or of a link and its target."""
    stamps = []
    try:
        status = os.lstat(path)
        stamps.append(_stamp(status))
        if stat.S_ISLNK(status.st_mode):
            stamps.append(_stamp(os.stat(path)))
    except (FileNotFoundError, NotADirectoryError):
        stamps.append(_ABSENT)
    return stamps


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
