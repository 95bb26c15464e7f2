"""Where calls are made. Each frame and each stack is listed once."""

import linecache
import sys
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

import torch

# These frames stand between every module and its caller.
_OWN = (str(Path(__file__).parents[1] / folder / "_")[:-1] for folder in ("recording", "api"))
_PLUMBING = (*_OWN, torch.nn.modules.module.__file__)
_LAUNCHER = str(Path(__file__).parent / "script" / "launch.py")  # a script's stack ends here
_MAX_FRAMES = 64


def is_plumbing(code: CodeType) -> bool:
    return code.co_filename.startswith(_PLUMBING)


class Sites:
    def __init__(self) -> None:
        self.frames: list[tuple[str, int, str, str]] = []
        self.stacks: dict[tuple[int, ...], int] = {}
        self._numbers: dict[tuple[str, int], int] = {}

    def current(self) -> int:
        """The number of the caller's stack."""
        stack: list[int] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(stack) < _MAX_FRAMES:
            if frame.f_code.co_filename == _LAUNCHER:
                break
            if not is_plumbing(frame.f_code):
                stack.append(self._number(frame.f_code, frame.f_lineno or 0))
            frame = frame.f_back
        return self.stacks.setdefault(tuple(stack), len(self.stacks))

    def _number(self, code: CodeType, line: int) -> int:
        number = self._numbers.setdefault((code.co_filename, line), len(self.frames))
        if number == len(self.frames):
            text = linecache.getline(code.co_filename, line).strip()
            self.frames.append((_short_path(code.co_filename), line, code.co_name, text))
        return number


@cache
def _short_path(file: str) -> str:
    """From the folder it is imported from, so that it reads the same on every machine."""
    path = Path(file)
    roots = [root for entry in (*sys.path, "") if path.is_relative_to(root := Path(entry).absolute())]
    return path.relative_to(max(roots, key=lambda root: len(root.parts))).as_posix() if roots else file
