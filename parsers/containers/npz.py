"""NumPy's .npz: a zip archive of .npy files, stored or deflated."""

from collections.abc import Iterator

from probe_tui.parsers.containers import npy, zips
from probe_tui.parsers.containers.members import Member, OpenFile
from probe_tui.parsers.errors import DumpError


def recognises(file: OpenFile) -> bool:
    return zips.first_name(file.head).endswith(b".npy")


def read(file: OpenFile) -> Iterator[Member]:
    for name, entry in zips.directory(file).items():
        key = name.removesuffix(".npy")
        try:
            yield from npy.read_extent(file, zips.locate(file, entry), key)
        except DumpError as error:
            yield Member(key, problem=str(error))
