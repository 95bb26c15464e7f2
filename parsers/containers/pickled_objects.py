"""The parts of a pickled object, found without its class."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from probe_tui.parsers.containers.pickled_values import as_scalar, key_text, names_platform
from probe_tui.parsers.containers.pickles import DICT, Instance

Named = Iterable[tuple[Any, Any]]

MAPPINGS = (DICT, "collections.OrderedDict", "collections.defaultdict", "collections.Counter")
NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_CONFIGURATIONS = ("Config", "Arguments", "Args")  # how the names of such classes end
_SCRIPTED = "__torch__."
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_LEFT_OUT_OF_STATE = "_non_persistent_buffers_set"


class Parts(NamedTuple):
    entries: Named = ()
    attributes: Named = ()  # what is attached to it, and needs no partner


def is_mapping(value: Any) -> bool:
    return isinstance(value, Instance) and (value.maker in MAPPINGS or bool(value.items))


def is_configuration(value: Instance) -> bool:
    return value.maker.endswith(_CONFIGURATIONS)


def pairs(mapping: Any) -> list[tuple[Any, Any]]:
    """Those of a pickled dict, and none of anything else."""
    match mapping:
        case Instance("collections.Counter", (Instance(items=items),)):
            pass
        case Instance(maker, ([*listed],)) if maker in MAPPINGS:  # as Python 2 wrote an OrderedDict
            if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in listed):
                return listed
            return [("args", listed)]
        case Instance(items=items):
            pass
        case _:
            return []
    return list(zip(items[::2], items[1::2], strict=False))


def state_of(state: Any) -> list[tuple[Any, Any]]:
    """An object's attributes. A class may save any value in their place."""
    match state:
        case None:
            return []
        case Instance(maker) if maker in MAPPINGS:
            return pairs(state)
        case (None | Instance("builtins.dict") as own, Instance("builtins.dict") as slots):
            return pairs(own) + pairs(slots)
        case list() | tuple():
            return list(enumerate(state))
    return [("state", state)]


def fields_of(value: Any) -> dict[str, Any]:
    found = state_of(value.state) if isinstance(value, Instance) else []
    return {name: field for name, field in found if isinstance(name, str)}


def parts_of(value: Instance) -> Parts:
    """Everything that the pickle holds of it, each thing once."""
    state = state_of(value.state)
    if value.maker in MAPPINGS:
        return Parts(pairs(value), state)
    if value.maker in NAMESPACES:
        return Parts(state)
    if value.items:  # a dict of another class, such as a ModelOutput, which repeats its items twice
        items = pairs(value)
        held, names = {id(item) for _, item in items}, {key_text(name) for name, _ in items}
        rest = [(name, field) for name, field in state if key_text(name) not in names]
        rest += [(f"args/{at}", arg) for at, arg in enumerate(value.args) if as_scalar(arg) is None]
        return Parts(items, [(name, it) for name, it in rest if it is not None and id(it) not in held])
    match value.args:
        case ([*fields], Instance("builtins.dict", items=[])) if value.maker.startswith("torch.return_types"):
            return Parts(enumerate(fields))
    prefix = "args/" if state or value.elements else ""
    arguments = [(f"{prefix}{at}", argument) for at, argument in enumerate(value.args)]
    platform = [pair for pair in state if names_platform(pair[1])]
    state = [pair for pair in state if not names_platform(pair[1])]
    return Parts([*enumerate(value.elements), *arguments, *state], platform)


class Module(NamedTuple):
    """A `torch.nn.Module`, by the names of its state dict."""

    tensors: list[tuple[Any, Any]]
    unsaved: list[tuple[Any, Any]]  # the buffers that a state dict leaves out
    children: list[tuple[Any, Any]]
    attributes: list[tuple[Any, Any]]


def as_module(value: Any) -> Module | None:
    fields = fields_of(value)
    if fields and value.maker.startswith(_SCRIPTED):
        return _scripted_module(fields)
    if not all(is_mapping(fields.get(table)) for table in _MODULE_TABLES):
        return None
    parameters, buffers, children = (list(_present(fields.pop(table))) for table in _MODULE_TABLES)
    match fields.get(_LEFT_OUT_OF_STATE):
        case Instance(args=([*names],)):
            unsaved = set(map(key_text, names))
        case _:
            unsaved = set()
    return Module(
        parameters + [pair for pair in buffers if key_text(pair[0]) not in unsaved],
        [pair for pair in buffers if key_text(pair[0]) in unsaved],
        children,
        list(fields.items()),
    )


def _present(table: Any) -> Iterator[tuple[Any, Any]]:
    return (pair for pair in pairs(table) if pair[1] is not None)


def _scripted_module(fields: dict[str, Any]) -> Module:
    """TorchScript and libtorch keep tensors, modules and all else in one table."""
    module = Module([], [], [], [])
    for name, field in fields.items():
        maker = field.maker if isinstance(field, Instance) else ""
        if maker.startswith(_SCRIPTED):
            module.children.append((name, field))
        else:
            (module.tensors if maker.startswith("torch._") else module.attributes).append((name, field))
    return module
