"""Containers: each module reads arrays out of one kind of file."""

from probe_tui.parsers.containers.descriptors import map_with_files_open
from probe_tui.parsers.containers.members import Contents, Member
from probe_tui.parsers.containers.reading import (
    Container,
    StoredArray,
    container_by_content,
    container_by_ending,
    linked_files,
    may_link,
    read_contents,
    read_members,
)

__all__ = [
    "Container",
    "Contents",
    "Member",
    "StoredArray",
    "container_by_content",
    "container_by_ending",
    "linked_files",
    "map_with_files_open",
    "may_link",
    "read_contents",
    "read_members",
]
