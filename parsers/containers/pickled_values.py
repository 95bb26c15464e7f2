"""Pickled values that are as simple as a number or a text, such as an enum or a path."""

from pathlib import PurePosixPath
from typing import Any

from probe_tui.parsers.containers.pickled_numpy import as_bytes
from probe_tui.parsers.containers.pickles import Global, Instance
from probe_tui.parsers.model.slots import Scalar

INT64 = range(-(1 << 63), 1 << 63)
_MOST_PARTS = 16  # of a key or a call that is written as text
_LONGEST_PART = 4096
# These act on the machine, or make a tensor that we cannot read. Their arguments do not tell the result.
_NEEDS_RUNNING = (
    "os.", "posix.", "nt.", "subprocess.", "io.open", "_io.open", "builtins.open", "builtins.eval",
    "builtins.exec", "builtins.__import__", "builtins.print", "torch._utils._rebuild", "numpy.ma.",
)  # fmt: skip


def needs_running(value: Instance) -> bool:
    return value.maker.startswith(_NEEDS_RUNNING)


def names_platform(value: Any) -> bool:
    """Whether it is a device or a dtype of torch, which two healthy runs need not share."""
    if isinstance(value, Global):
        return value.name.startswith(("torch.float", "torch.bfloat"))
    return isinstance(value, Instance) and value.maker == "torch.device"


def class_name(maker: str) -> str:
    """Without its module, which is `__main__` in one run and the script's name in another."""
    return maker.rpartition(".")[2]


def key_text(name: Any) -> str:
    if isinstance(name, tuple) and len(name) <= _MOST_PARTS:
        return ",".join(key_text(None if isinstance(part, tuple) else part) for part in name)
    scalar = as_scalar(name)
    return "?" if scalar is None else str(scalar)


def as_scalar(value: Any) -> Scalar | None:
    """A value as a number or text, if it is that simple."""
    match value:
        case None:
            return "None"
        case int() if value not in INT64:
            return hex(value)
        case bool() | int() | float() | str():
            return value
        case Global(name):
            return name
        case Instance(items=[], elements=[], state=None):
            return _call_text(value)
    return None


def _call_text(value: Instance) -> str | None:
    match value:
        case Instance("builtins.complex", (float(real), float(imaginary))):
            return str(complex(real, imaginary))
        case Instance("torch.device", (str(kind), *index)) if _are_plain(index):
            return ":".join(map(str, [kind, *index]))
        case Instance("torch.Size", ([*lengths],)) if _are_plain(lengths):
            return str(tuple(lengths))
        case Instance("builtins.set" | "builtins.frozenset", ([*elements],)):
            parts = _parts_as_text(list({id(element): element for element in elements}.values()))
            return None if parts is None else "{" + ", ".join(sorted(set(parts))) + "}"
        case Instance("builtins.getattr", (Global(owner), str(name))):  # an enum, in some Pythons
            return f"{class_name(owner)}.{name}"
    if len(value.args) > _MOST_PARTS or needs_running(value) or as_bytes(value) is not None:
        return None
    if (parts := _parts_as_text(value.args)) is None:
        return None
    if value.maker.startswith("pathlib.") and all(isinstance(part, str) for part in value.args):
        return str(PurePosixPath(*value.args))
    return f"{class_name(value.maker)}({', '.join(parts)})"


def _parts_as_text(values: list[Any] | tuple[Any, ...]) -> list[str] | None:
    """None if one is a float, which may be off by rounding, or holds more than a text can."""
    parts = []
    for value in values:
        if value is None or isinstance(value, bool) or _are_plain([value]):
            parts.append(repr(value))
        elif isinstance(value, Global):
            parts.append(value.name)
        elif (data := as_bytes(value)) is not None and len(data) <= _MOST_PARTS:  # as of a date
            parts.append(f"0x{data.hex()}")
        else:
            return None
        if len(parts[-1]) > _LONGEST_PART:
            return None
    return parts


def _are_plain(values: list[Any]) -> bool:
    return all(isinstance(value, str) or (type(value) is int and value in INT64) for value in values)
