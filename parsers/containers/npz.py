"""NumPy's .npz: a zip archive of .npy files, stored or deflated."""

from probe_tui.parsers.containers import npy, zips
from probe_tui.parsers.containers.members import Contents, Member, OpenFile, unread_bytes
from probe_tui.parsers.containers.zip_directory import Entry
from probe_tui.parsers.errors import DumpError, file_problem


def recognises(file: OpenFile) -> bool:
    return zips.first_name(file.head).endswith(b".npy")


def read(file: OpenFile) -> Contents:
    archive = zips.open_archive(file)
    members: list[Member] = []
    settings: dict[str, str] = {}
    for entry in archive.entries:
        members += _members(file, entry, settings)
    return Contents(members + unread_bytes(archive.unlisted, "between its members"), archive.end, settings)


def _members(file: OpenFile, entry: Entry, settings: dict[str, str]) -> list[Member]:
    key = entry.name.removesuffix(".npy")
    try:
        extent = zips.locate(file, entry)
        contents = npy.read_extent(file, extent, key)
    except DumpError as error:
        return [Member(key, problem=file_problem(error))]
    settings.update(contents.settings)
    return contents.members + unread_bytes(extent.size - contents.end, f"at the end of {entry.name}")
