"""Acts when the run imports a module, so that we need not import it first."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Importer = Callable[[Callable[[], None]], None]  # takes a function that runs the module's code, and calls it


@contextmanager
def around_import(name: str, importer: Importer) -> Iterator[None]:
    """If the module is there already, the importer is called at once."""
    if name in sys.modules:
        importer(lambda: None)
    finder = _Finder(name, importer)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, name: str, importer: Importer) -> None:
        self._name, self._importer = name, importer

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or name in sys.modules:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader.exec_module = partial(self._execute, spec.loader.exec_module)  # type: ignore[method-assign]
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._importer(partial(execute, module))
