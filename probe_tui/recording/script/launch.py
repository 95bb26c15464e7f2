"""Runs a script as `python` would, in this process."""

import builtins
import runpy
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

_OURS = str(Path(__file__).parents[1] / "_")[:-1]


@dataclass(frozen=True)
class Script:
    name: str
    arguments: tuple[str, ...]
    is_module: bool

    def run(self) -> None:
        """`runpy.run_path` would leave `__file__` relative, and take `__main__` away before `atexit` runs."""
        path = Path(self.name).absolute()
        sys.argv = ["-m" if self.is_module else self.name, *self.arguments]
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = str(Path.cwd() if self.is_module else path.resolve().parent)
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if self.is_module:
            runpy._run_module_as_main(self.name)  # type: ignore[attr-defined]  # what `python -m` calls
            return
        vars(main).update(
            __file__=str(path), __cached__=None, __loader__=SourceFileLoader("__main__", str(path))
        )
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))


def print_traceback(error: BaseException) -> None:
    """As Python would, without the recorder's frames. Raising the error again then prints nothing more."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    # The last frames stay if the recorder itself raised it.
    is_ours = [entry.tb_frame.f_code.co_filename.startswith(_OURS) for entry in entries]
    last = max((index for index, ours in enumerate(is_ours) if not ours), default=len(entries))
    kept: TracebackType | None = None
    for index, old in reversed(list(enumerate(entries))):
        if index > last or not is_ours[index]:
            kept = TracebackType(kept, old.tb_frame, old.tb_lasti, old.tb_lineno)
    sys.excepthook(type(error), error.with_traceback(kept), kept)
    sys.excepthook = lambda *_: None
