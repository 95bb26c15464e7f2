"""Opening HDF5 files: without locks, inside the dump, and with errors in plain words."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers.descriptors import Descriptor
from probe_tui.parsers.errors import TransientError, raise_if_fatal
from probe_tui.parsers.files import require_regular

# Spares inflating a chunk again when neighbouring reads cut through it.
_CHUNK_CACHE = {"rdcc_nbytes": 1 << 25, "rdcc_nslots": 10_007}
_PLAIN_CAUSES = {
    "truncated file": "the file is cut short",
    "signature not found": "not an HDF5 file",
    "not already open for SWMR": "still marked as open for writing; close it, or run h5clear -s on a copy",
}
_FIRST_ADDRESS = {0: 24, 1: 28}  # in the superblock, by its version; later ones have it at 12
_CAUSE = re.compile(r"\((.*)\)", re.DOTALL)


@contextmanager
def plain_errors() -> Iterator[None]:
    """h5py reports damage through most of Python's built-in errors, with the cause in brackets.

    It reports a writer that is still at work, or a missing plugin, in the same way.
    """
    try:
        yield
    except (OSError, LookupError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        # A damaged length can ask for any amount of memory, so that alone does not blame the machine.
        raise_if_fatal(RuntimeError() if isinstance(error, MemoryError) else error)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, os.strerror(error.errno)) from None
        found = _CAUSE.search(str(error))
        cause = " ".join((found[1] if found else str(error)).split())
        for words, plain_cause in _PLAIN_CAUSES.items():
            if words in cause:
                raise TransientError(plain_cause) from None
        raise TransientError(f"damaged or unsupported HDF5 data ({cause})") from None


def open_hdf5(path: str) -> Any:
    """Open for reading, even while a training job still has the file open for writing."""
    import h5py

    require_regular(path)
    try:
        return h5py.File(path, "r", locking=False, **_CHUNK_CACHE)
    except OSError as error:
        if "locking" in str(error):  # this process has it open already, with locks
            return h5py.File(path, "r", **_CHUNK_CACHE)
        if "already open for write" in str(error):
            return h5py.File(path, "r", locking=False, swmr=True, **_CHUNK_CACHE)
        raise


def end_of_data(file: Any) -> int:
    """Where the superblock says that the file ends. h5py gives only the larger of that and its size."""
    if file.swmr_mode or file.mode != "r":  # we share a writer's view, which is ahead of the superblock
        return require_regular(file.filename)
    with Descriptor(file.filename) as descriptor:
        superblock = os.pread(descriptor, 128, file.userblock_size)
    version, width = superblock[8], file.id.get_create_plist().get_sizes()[0]
    addresses = _FIRST_ADDRESS.get(version, 12)
    base, _, end = (
        int.from_bytes(superblock[at : at + width], "little")
        for at in range(addresses, addresses + 3 * width, width)
    )
    return int(end - base + file.userblock_size)


def linked_file(name: str | bytes, holder: str, root: str) -> str:
    """The file that `holder` names, provided that it lies in the dump."""
    named, folder = Path(os.fsdecode(name)), Path(holder).parent
    # Like HDF5, look beside the holder for a file that was moved along with it.
    moved = named.is_absolute() and not os.path.lexists(named)
    real = Path(os.path.realpath(folder / (named.name if moved else named)))
    if not real.is_relative_to(os.path.realpath(root)):
        raise TransientError(f"a link to {named}, which leads outside the dump")
    if not real.exists():
        raise TransientError(f"a link to the file {named}, which does not exist")
    return str(real)


def require_filters(dataset: Any) -> None:
    """Load the compression filters that a dataset needs, or say how to get them."""
    import h5py

    settings = dataset.id.get_create_plist()
    codes = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if all(map(h5py.h5z.filter_avail, codes)):
        return
    try:
        import hdf5plugin  # noqa: F401  (registers its filters)
    except ImportError:
        raise TransientError("compressed with a plugin filter; install probe-tui[hdf5]") from None
    for code in codes:
        if not h5py.h5z.filter_avail(code):
            raise TransientError(f"HDF5 filter {code} is not supported")
