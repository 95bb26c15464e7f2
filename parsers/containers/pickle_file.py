"""What `pickle.dump` wrote, if it holds arrays. Nothing in it is run, and large arrays stay in the file."""

import re

from probe_tui.parsers.containers.extents import DeflatedExtent, Extent
from probe_tui.parsers.containers.inner_extents import ExtentStream, part_of
from probe_tui.parsers.containers.limits import MAX_PICKLE_BYTES
from probe_tui.parsers.containers.members import Contents, Member, OpenFile
from probe_tui.parsers.containers.pickled_objects import is_mapping
from probe_tui.parsers.containers.pickles import Instance, load_inert, starts_pickle
from probe_tui.parsers.containers.run_logs import is_timing
from probe_tui.parsers.containers.torch_tensors import Storages
from probe_tui.parsers.containers.torch_tree import flatten
from probe_tui.parsers.errors import DumpError

_SEARCHED_BYTES = 1 << 20
# What makes an array or a tensor, or a run of floats or of integers.
_DATA = re.compile(rb"numpy\._?core|torch\._utils|(?:G.{8}){4}|(?:K.|M..|J.{4}){17}", re.DOTALL)
_JOBLIB = b"joblib.numpy_pickle"  # it puts raw bytes between the opcodes


def recognises(file: OpenFile) -> bool:
    """A pickle of options or of a vocabulary is no array file, unless it follows one."""
    if not starts_pickle(file.head):
        return False
    return file.start > 0 or bool(
        _JOBLIB not in (start := file.read(0, _SEARCHED_BYTES)) and _DATA.search(start)
    )


def read(file: OpenFile) -> Contents:
    top, length = _load(file, Extent(file.path, file.start, file.size - file.start))
    members, settings = flatten(top, Storages(file.path))
    settings |= {it.key: str(it.scalar) for it in members if _is_setting(it)}
    kept = [it for it in members if not _is_setting(it)]
    return Contents(kept, file.start + length, settings, is_any_object=True)


def _is_setting(member: Member) -> bool:
    """As in JSON: a path or a timing differs between any two runs."""
    keys = member.key.split("/")
    is_text = isinstance(member.scalar, str) and all(key and not key.isdigit() for key in keys)
    return is_text or (member.scalar is not None and any(map(is_timing, keys)))


def read_saved_dict(file: OpenFile, extent: Extent, offset: int) -> Contents | None:
    """The dict that is the one element of a pickled object array. Its end counts from the extent's start."""
    try:
        top, length = _load(file, part_of(extent, offset, extent.size), isinstance(extent, DeflatedExtent))
    except DumpError as error:
        raise DumpError(f"an array of Python objects: {error}") from None
    match top:
        case Instance(state=(*_, [element])) if is_mapping(element):
            members, settings = flatten(element, Storages(file.path))
            return Contents(members, offset + length, settings)
    return None


def _load(file: OpenFile, extent: Extent, inflates: bool = False) -> tuple[object, int]:
    stream = ExtentStream(extent, file.descriptor)
    # Each array that stayed in compressed data would inflate all those before it.
    is_held = inflates and extent.size <= MAX_PICKLE_BYTES
    return load_inert(stream, home=None if is_held else extent), stream.tell()
