"""Read a pickle as inert data: nothing that it names is imported or called.

`pickle.Unpickler` with a strict `find_class` would not do: a few bytes can make it allocate
gigabytes for its memo, or overflow the C stack by hashing a nested key.
"""

import io
import pickletools
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.inner_extents import TextExtent, part_of
from probe_tui.parsers.containers.limits import MAX_PICKLE_BYTES, MAX_PICKLE_OPCODES
from probe_tui.parsers.errors import DumpError


@dataclass(slots=True, eq=False)
class Global:
    """A class, function or constant, by its dotted name."""

    name: str


@dataclass(slots=True, eq=False)
class Instance:
    """What calling `maker` would have made. A dict is one too, so that no key is ever hashed."""

    maker: str
    args: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)  # keys and values in turn
    elements: list[Any] = field(default_factory=list)
    state: Any = None


@dataclass(slots=True, eq=False)
class Persistent:
    """A reference to data outside the pickle."""

    id: Any


DICT = "builtins.dict"

_LITERALS = frozenset({
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE",
    "STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
})  # fmt: skip
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    **dict.fromkeys(("BINBYTES", "BINUNICODE", "BINSTRING", "LONG4"), 4),
    **dict.fromkeys(("BINBYTES8", "BINUNICODE8", "BYTEARRAY8"), 8),
}
_PROTOCOLS = tuple(bytes([0x80, number]) for number in range(2, 6))
_SURE_OPCODES = 8  # raw numbers hardly ever begin with so many that make sense
_LONGEST_HELD_BYTES = 1 << 10
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
_BYTES_FROM_TEXT = "_codecs.encode"  # protocol 2 has no bytes


def starts_pickle(head: bytes) -> bool:
    """Whether a file's first bytes are those of a pickle of protocol 2 to 5."""
    if not head.startswith(_PROTOCOLS):
        return False
    stream, machine = io.BytesIO(head), _Machine([])
    try:
        for opcode, argument, _ in islice(pickletools.genops(stream), _SURE_OPCODES):
            machine.step(opcode.name, argument)
    except (*_DAMAGE, DumpError):
        return stream.tell() == len(head)  # a long value goes on behind them
    return True


def load_inert(
    stream: IO[bytes],
    references: list[Persistent] | None = None,
    max_opcodes: int | None = None,
    home: Extent | None = None,
) -> Any:
    """The next pickle of a stream, as lists, tuples, scalars and the classes above.

    Its persistent ids are added to `references`. If the stream reads the extent `home`, long runs of bytes
    are skipped, and become extents.
    """
    machine = _Machine([] if references is None else references)
    end = stream.tell() + MAX_PICKLE_BYTES
    try:
        for _ in range(max_opcodes or MAX_PICKLE_OPCODES):
            opcode = _OPCODES[stream.read(1)]
            name = opcode.name
            if name == "STOP":
                return machine.stack.pop()
            if opcode.arg is None:
                machine.step(name, None)
            elif name not in _LENGTH_BYTES:
                machine.step(name, opcode.arg.reader(stream))
            else:
                prefix = stream.read(_LENGTH_BYTES[name])
                length = int.from_bytes(prefix, "little")
                if home and length > _LONGEST_HELD_BYTES and machine.expects_data(name):
                    machine.stack.append(_skip(stream, home, length, is_text="UNICODE" in name))
                    end += length
                elif stream.tell() + length > end:  # a false length must not make it allocate
                    break
                else:
                    machine.step(name, opcode.arg.reader(io.BytesIO(prefix + stream.read(length))))
            if stream.tell() > end:
                break
    except _DAMAGE:
        raise DumpError("the pickle is damaged or cut short") from None
    raise DumpError("the pickle is too large, or a length in it is damaged")


def _skip(stream: IO[bytes], home: Extent, length: int, is_text: bool) -> Extent:
    extent = part_of(home, stream.tell(), length)
    if extent.size < length:
        raise ValueError
    stream.seek(length, io.SEEK_CUR)
    return TextExtent(home.path, 0, length, extent) if is_text else extent


class _Machine:
    """The pickle stack machine. Misuse by a damaged pickle raises one of Python's own errors."""

    def __init__(self, references: list[Persistent]) -> None:
        self._references = references
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def expects_data(self, opcode: str) -> bool:
        """Whether the opcode's argument stands for bytes, and not for a text or a number."""
        if "UNICODE" not in opcode:
            return opcode != "LONG4"
        return bool(self.stack) and isinstance(top := self.stack[-1], Global) and top.name == _BYTES_FROM_TEXT

    def step(self, opcode: str, argument: Any) -> None:
        if opcode == "MEMOIZE":  # a third of all, from protocol 4 on
            self._memo[len(self._memo)] = self.stack[-1]
        elif opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in ("BINPUT", "LONG_BINPUT", "PUT"):
            self._memo[argument] = self.stack[-1]
        elif opcode in ("BINGET", "LONG_BINGET", "GET"):
            self.stack.append(self._memo[argument])
        elif opcode == "MARK":
            self._below_marks.append(self.stack)
            self.stack = []
        elif opcode in ("BUILD", "SETITEMS"):  # as common, and trying `_make` first takes long
            self._change(opcode)
        elif (made := self._make(opcode, argument)) is not None:
            self.stack.append(made)
        else:
            self._change(opcode)

    def _make(self, opcode: str, argument: Any) -> Any:
        """The new value, if this opcode makes one."""
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _SHORT_TUPLES:
            return tuple(self._pop(_SHORT_TUPLES[opcode]))
        match opcode:
            case "GLOBAL":
                return _global(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _global(*self._pop(2))
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "REDUCE" | "NEWOBJ":
                return _instance(*self._pop(2))
            case "NEWOBJ_EX":
                maker, args, keywords = self._pop(3)
                return _instance(maker, (*args, keywords))
            case "BINPERSID":
                self._references.append(Persistent(self.stack.pop()))
                return self._references[-1]
            case "EMPTY_LIST":
                return []
            case "LIST":
                return self._pop_to_mark()
            case "EMPTY_DICT":
                return Instance(DICT)
            case "DICT":
                return Instance(DICT, items=self._pop_to_mark())
            case "EMPTY_SET":
                return Instance("builtins.set", ([],))
            case "FROZENSET":
                return Instance("builtins.set", (self._pop_to_mark(),))
        return None

    def _change(self, opcode: str) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                self.stack[-1].items.extend(items)
            case "APPEND" | "APPENDS":
                elements = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                target = self.stack[-1]
                (target if isinstance(target, list) else target.elements).extend(elements)
            case "ADDITEMS":
                elements = self._pop_to_mark()
                self.stack[-1].args[0].extend(elements)
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "POP" if self.stack:
                match self.stack.pop():
                    case Instance(args=(Instance(state=None) as target, state)):  # a call that sets its state
                        target.state = state
            case "POP" | "POP_MARK":
                self._pop_to_mark()
            case _:
                raise DumpError(f"pickle opcode {opcode} is not supported")

    def _pop(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise IndexError
        values = self.stack[-count:]
        del self.stack[-count:]
        return values

    def _pop_to_mark(self) -> list[Any]:
        values, self.stack = self.stack, self._below_marks.pop()
        return values


def _global(module: object, name: object) -> Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError
    # Names reach messages, and one long string can be used any number of times.
    return Global(f"{'builtins' if module == '__builtin__' else module[:200]}.{name[:200]}")


def _instance(maker: object, args: object) -> Instance | Extent:
    if not isinstance(args, tuple):
        raise TypeError
    if not isinstance(maker, Global):
        return Instance("object", (maker, *args))
    if args and isinstance(args[0], Extent) and maker.name in (_BYTES_FROM_TEXT, "builtins.bytearray"):
        return args[0]
    return Instance(maker.name, args)
