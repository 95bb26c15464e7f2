"""A pickled DTensor: this rank's part of it, and how the parts lie on the ranks."""

import math
from itertools import islice
from typing import Any, NamedTuple

from probe_tui.parsers.containers.limits import checked_sizes
from probe_tui.parsers.containers.pickled_objects import fields_of, pairs
from probe_tui.parsers.containers.pickled_values import class_name, key_text
from probe_tui.parsers.containers.pickles import Instance
from probe_tui.parsers.containers.torch_tensors import TENSOR_MAKERS
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Shape

DTENSOR_FIELDS = ("_local_tensor", "_spec")
_MOST_MESHES = 64


class Distributed(NamedTuple):
    local: Instance
    placement: str  # in the words of `Slot.placement`
    mesh: Shape | None
    rank_tensors: list[Instance]  # in which its mesh lists the ranks


def as_distributed(subclass: Instance | None) -> Distributed | None:
    local, spec = map(fields_of(subclass).get, DTENSOR_FIELDS)
    if not isinstance(local, Instance) or spec is None:
        return None
    placements, mesh = map(fields_of(spec).get, ("placements", "mesh"))
    shape, ranks = _mesh_shape(mesh), _rank_tensors(mesh)
    if shape and isinstance(placements, list | tuple) and len(placements) == len(shape):
        return Distributed(local, ",".join(map(_placement, placements)), shape, ranks)
    return Distributed(local, "", None, ranks)


def _rank_tensors(mesh: Any) -> list[Instance]:
    """Also those of the meshes that it was cut from, and of their flattened forms."""
    found, meshes, seen = [], [mesh], {id(mesh)}
    for known in islice(meshes, _MOST_MESHES):
        for field in fields_of(known).values():
            for part in (field, *(item for _, item in pairs(field))):
                if isinstance(part, Instance) and id(part) not in seen:
                    seen.add(id(part))
                    meshes += [part] * (part.maker == known.maker)
                    found += [part] * (part.maker in TENSOR_MAKERS)
    return found


def _placement(value: Any) -> str:
    kind, fields = (
        class_name(value.maker).lstrip("_") if isinstance(value, Instance) else "",
        fields_of(value),
    )
    if kind.endswith("Shard"):
        return f"{kind}({key_text(fields.get('dim'))})"
    if kind == "NormPartial":  # which norm is not always saved, and a sum would be wrong
        return f"Partial(norm{key_text(fields.get('norm_type', '')).removesuffix('.0')})"
    if kind.endswith("Partial"):
        return f"Partial({key_text(fields.get('reduce_op', 'sum'))})"
    return f"{kind}()"


def _mesh_shape(mesh: Any) -> Shape | None:
    """Older releases hold the ranks in a tensor, and newer ones describe their layout."""
    fields = fields_of(mesh)
    try:
        match fields.get("mesh"), fields_of(fields.get("_layout")):
            case Instance(args=(_, _, shape, *_)), _:
                return checked_sizes(shape, "mesh")
            case _, {"axes": [*axes]}:
                return _products([fields_of(axis).get("shape") for axis in axes])
            case _, {"shape": [*axes]}:
                return _products([axis if isinstance(axis, tuple) else (axis,) for axis in axes])
    except DumpError:  # its part is compared all the same
        pass
    return None


def _products(axes: list[Any]) -> Shape:
    """An axis of a mesh may be several that were flattened."""
    return checked_sizes([math.prod(checked_sizes(axis, "mesh")) for axis in axes], "mesh")
