"""HDF5: walk the groups, following each link by hand so that none leads out of the dump."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from probe_tui.parsers.containers.hdf5_attributes import Attributes
from probe_tui.parsers.containers.hdf5_datasets import dataset_members
from probe_tui.parsers.containers.hdf5_files import end_of_data, linked_file, open_hdf5, plain_errors
from probe_tui.parsers.containers.limits import MAX_HDF5_LINK_HOPS, MAX_HDF5_REVISITS, MAX_NESTING
from probe_tui.parsers.containers.members import Contents, Member, OpenFile, join_key
from probe_tui.parsers.errors import DumpError, TransientError, file_problem
from probe_tui.parsers.files import natural_key

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class _TooManyLinksError(Exception):
    """Ends the whole walk, where a DumpError costs one member."""


def recognises(file: OpenFile) -> bool:
    return file.head.startswith(_SIGNATURE) or file.head.startswith(_SIGNATURE, 512)


def read(file: OpenFile) -> Contents:
    return follow_links(file.path, file.root)[0]


def follow_links(path: str, root: str) -> tuple[Contents, list[str]]:
    """The contents, and every HDF5 file on the way to them."""
    with plain_errors(), ExitStack() as open_files:
        walk = _Walk(root, open_files)
        try:
            top = walk.top_group(path)
            members = list(walk.group_members("", top, ()))
            members += walk.attributes.read_texts()
            return Contents(members, end_of_data(top.file), walk.attributes.settings), list(walk.top_groups)
        except _TooManyLinksError:
            raise DumpError(f"its groups are linked again more than {MAX_HDF5_REVISITS:,} times") from None


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


class _Walk:
    def __init__(self, root: str, open_files: ExitStack) -> None:
        self._root = root
        self._open_files = open_files
        self.top_groups: dict[str, Any] = {}
        self.attributes = Attributes()
        self._seen: set[Any] = set()
        self._revisits = self._hops = 0

    def top_group(self, path: str) -> Any:
        if path not in self.top_groups:
            self.top_groups[path] = self._open_files.enter_context(open_hdf5(path))["/"]
        return self.top_groups[path]

    def group_members(self, key: str, group: Any, ancestors: tuple[Any, ...]) -> Iterator[Member]:
        if group.id in ancestors:
            return
        if len(ancestors) >= MAX_NESTING:
            raise DumpError(f"nested more than {MAX_NESTING} deep")
        names = sorted(group.id, key=lambda name: natural_key(_text(name)))
        self._revisits += len(names) if group.id in self._seen else 0
        self._seen.add(group.id)
        if self._revisits > MAX_HDF5_REVISITS:
            raise _TooManyLinksError
        yield from self.attributes.members(key, group)
        for name in names:
            yield from self._link_members(join_key(key, _text(name)), group, name, (*ancestors, group.id))

    def _link_members(self, key: str, group: Any, name: bytes, ancestors: tuple[Any, ...]) -> list[Member]:
        import h5py

        self._hops = 0
        try:
            with plain_errors():
                target = self._follow(group, name)
                if isinstance(target, h5py.Group):
                    return list(self.group_members(key, target, ancestors))
                if not isinstance(target, h5py.Dataset):
                    return []
                return [*dataset_members(key, target, self._root), *self.attributes.members(key, target)]
        except (DumpError, OSError) as error:
            return [Member(key, problem=file_problem(error))]

    def _follow(self, start: Any, path: bytes) -> Any:
        """A part at a time, because a soft link's path can pass through an external link."""
        import h5py

        node = start.file["/"] if path.startswith(b"/") else start
        for name in path.split(b"/"):
            if name in (b"", b"."):
                continue
            if not isinstance(node, h5py.Group) or not node.id.links.exists(name):
                raise TransientError(f"a link to {_text(path)}, which does not exist")
            kind = node.id.links.get_info(name).type
            if kind == h5py.h5l.TYPE_HARD:
                node = node[name]
                continue
            self._hops += 1
            if self._hops > MAX_HDF5_LINK_HOPS:
                raise DumpError("a loop of links")
            if kind == h5py.h5l.TYPE_SOFT:
                node = self._follow(node, node.id.links.get_val(name))
            else:
                file_name, inner_path = node.id.links.get_val(name)
                other = linked_file(file_name, node.file.filename, self._root)
                node = self._follow(self.top_group(other), inner_path)
        return node
