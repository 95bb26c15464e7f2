"""The `.metadata` of a distributed checkpoint: each value's name, its chunks, and where their bytes lie."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from probe_tui.parsers.containers.limits import (
    MAX_METADATA_OPCODES,
    MAX_NESTING,
    MAX_PICKLE_BYTES,
    checked_sizes,
)
from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.containers.pickled_values import key_text
from probe_tui.parsers.containers.pickles import Instance, load_inert
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary, require_regular
from probe_tui.parsers.model.lazy import Shape

MODULE = "torch.distributed.checkpoint.metadata"
_LONGEST_PATH = 4096
_DAMAGED = "damaged description of the checkpoint"


class Stored(NamedTuple):
    """Where one `torch.save` lies."""

    file: str  # as the metadata names it, so it may lead anywhere
    offset: int
    length: int
    transforms: str  # such as a compression


@dataclass
class Value:
    """A tensor, or any other object, which then has no shape."""

    name: str
    shape: Shape | None = None
    dtype: object = None  # as it was pickled
    sizes: dict[Shape, Shape] = field(default_factory=dict)  # of its chunks, by origin
    copies: dict[Shape, list[Stored]] = field(default_factory=dict)  # likewise; an object's origin is ()


def read_metadata(path: Path, values: dict[str, Value]) -> None:
    """Adds to `values`, by flat key, since each rank may describe only its own chunks."""
    if not (size := require_regular(path)):
        raise DumpError("the file is empty")
    if size > MAX_PICKLE_BYTES:
        raise DumpError(f"larger than {MAX_PICKLE_BYTES >> 20} MB")
    with open_binary(path) as stream:
        top = load_inert(io.BytesIO(stream.read()), max_opcodes=MAX_METADATA_OPCODES)
    if not isinstance(top, Instance) or top.maker != f"{MODULE}.Metadata":
        raise DumpError("not the metadata of torch.distributed.checkpoint")
    fields = _fields(top)
    paths = _by_text(fields.get("planner_data") or Instance(""))
    for key, entry in _by_text(fields.get("state_dict_metadata")).items():
        value = values.setdefault(key, Value(_nested_name(key, paths.get(key))))
        if not isinstance(entry, Instance) or entry.maker != f"{MODULE}.BytesStorageMetadata":
            _describe_tensor(value, _fields(entry))
    for index, info in _pairs(fields.get("storage_data")):
        where = _fields(index)
        if not isinstance(fqn := where.get("fqn"), str) or fqn not in values:
            raise DumpError(_DAMAGED)
        origin = () if where.get("offset") is None else _size(where["offset"])
        values[fqn].copies.setdefault(origin, []).append(_stored(_fields(info)))


def _describe_tensor(value: Value, fields: dict[str, Any]) -> None:
    shape, properties, chunks = _size(fields.get("size")), fields.get("properties"), fields.get("chunks")
    if value.shape not in (None, shape):
        raise DumpError(f"the ranks give {value.name} the shapes {value.shape} and {shape}")
    if not isinstance(chunks, list):
        raise DumpError(_DAMAGED)
    value.shape = shape
    match properties:
        case Instance(state=(dtype, *_)):
            value.dtype = dtype
    for chunk in map(_fields, chunks):
        # An empty chunk can have the origin of a real one.
        if 0 not in (sizes := _size(chunk.get("sizes"))):
            value.sizes[_size(chunk.get("offsets"))] = sizes


def _stored(fields: dict[str, Any]) -> Stored:
    file, transforms = fields.get("relative_path"), fields.get("transform_descriptors") or []
    if not isinstance(file, str) or len(file) > _LONGEST_PATH or not isinstance(transforms, list | tuple):
        raise DumpError(_DAMAGED)
    offset, length = checked_sizes([fields.get("offset"), fields.get("length")], "offsets")
    return Stored(
        file, offset, length, " ".join(t[:40] if isinstance(t, str) else "?" for t in transforms[:4])
    )


def _nested_name(key: str, path: object) -> str:
    """The name that it has in a `torch.save` of the same state. The flat key has dots for the slashes."""
    if not isinstance(path, tuple) or not 0 < len(path) <= MAX_NESTING:
        return key
    parts = [key_text(part) for part in path]
    return join_key(*parts) if sum(map(len, parts)) <= len(key) and ".".join(parts) == key else key


def _size(value: object) -> Shape:
    match value:
        case Instance("torch.Size", (lengths,)):
            value = lengths
    return checked_sizes(value, "shape")


def _pairs(mapping: object) -> "zip[tuple[Any, Any]]":
    if not isinstance(mapping, Instance):
        raise DumpError(_DAMAGED)
    return zip(mapping.items[::2], mapping.items[1::2], strict=False)


def _by_text(mapping: object) -> dict[str, Any]:
    found = {key: value for key, value in _pairs(mapping) if isinstance(key, str)}
    if isinstance(mapping, Instance) and 2 * len(found) != len(mapping.items):
        raise DumpError(_DAMAGED)
    return found


def _fields(instance: object) -> dict[str, Any]:
    """Those of a pickled dataclass."""
    return _by_text(instance.state if isinstance(instance, Instance) else None)
