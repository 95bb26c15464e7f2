"""HDF5 attributes. An array of numbers is a member. A text or a lone number, often a date, is a setting."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probe_tui.parsers.containers.elements import decode, plain_dtype
from probe_tui.parsers.containers.hdf5_files import plain_errors
from probe_tui.parsers.containers.hdf5_heap import read_isolated
from probe_tui.parsers.containers.members import Member
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.lazy import MemoryArray

_Place = tuple[bytes, str | bytes]  # an object's path in its file, and the attribute's name


class Attributes:
    """Gathers those of many objects. Each is keyed `object@name`."""

    def __init__(self) -> None:
        self.settings: dict[str, str] = {}
        self._in_heap: dict[str, dict[str, _Place]] = {}  # by file, then key

    def members(self, key: str, owner: Any) -> Iterator[Member]:
        import h5py

        for name in list(owner.attrs) if h5py.h5a.get_num_attrs(owner.id) else ():
            own_key = f"{key}@{_text(name)}"
            try:
                with plain_errors():
                    dtype = owner.attrs.get_id(name).dtype
                    if not dtype.hasobject:
                        yield from self._take(own_key, owner.attrs[name])
                    elif not _holds_references(dtype):  # those are links, as to a dimension's scale
                        place = h5py.h5i.get_name(owner.id), name
                        self._in_heap.setdefault(owner.file.filename, {})[own_key] = place
            except (DumpError, OSError) as error:
                yield Member(own_key, problem=file_problem(error))

    def read_texts(self) -> Iterator[Member]:
        """Adds those of varying length to the settings, in one call for each file. Yields any problem."""
        for path, places in self._in_heap.items():
            try:
                self.settings.update(
                    zip(places, read_isolated(path, _texts, [*places.values()]), strict=True)
                )
            except (DumpError, OSError) as error:
                yield Member(next(iter(places)), problem=file_problem(error))

    def _take(self, key: str, value: Any) -> Iterator[Member]:
        values = np.asarray(value)
        if values.size > 1 and values.dtype.kind != "S" and not values.dtype.names:
            native = decode(values.view(plain_dtype(values.dtype)), not values.dtype.isnative)
            yield Member(key, MemoryArray(native), attribute=True)
        else:
            self.settings[key] = _text(value)


def _holds_references(dtype: np.dtype[Any]) -> bool:
    import h5py

    if dtype.names:
        return any(_holds_references(dtype[name].base) for name in dtype.names)
    element = h5py.check_vlen_dtype(dtype)
    return _holds_references(element) if isinstance(element, np.dtype) else bool(h5py.check_ref_dtype(dtype))


def _texts(file: Any, places: list[_Place]) -> list[str]:
    return [_text(file[owner].attrs[name]) for owner, name in places]


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return _text(value.tolist())  # since NumPy's own text leaves out digits and elements
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
