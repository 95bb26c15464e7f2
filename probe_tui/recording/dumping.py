"""`dump`, which stands where a `print` of a tensor would."""

import os
import sys
import threading
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from probe_tui.parsers.containers.members import join_key
from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.recording.dump_folder import DumpFolder
from probe_tui.recording.leaves import Opaque, as_leaf, take_apart
from probe_tui.recording.ranks import rank_and_count

T = TypeVar("T")

_folders: dict[tuple[Path, int, int], DumpFolder] = {}
_lock = threading.RLock()


def dump(name: str, x: T, folder: str | PathLike[str] | None = None) -> T:
    """Save an array of any framework, or a dict, list or tuple of them, and return it.

    It goes into `folder`, or else into `$PROBE_DUMP_DIR`. A process's first call replaces an earlier dump.
    """
    torch: Any = sys.modules.get("torch")
    # torch.compile would trace the writing, with tensors that hold no values. Only it imports dynamo.
    (torch.compiler.disable(_dump) if "torch._dynamo" in sys.modules else _dump)(name, x, folder)
    return x


def _dump(name: str, x: object, folder: str | PathLike[str] | None) -> None:
    if not isinstance(name, str) or not name:
        raise ProbeError('dump takes a name first, as in dump("logits", x)')
    if not (folder := folder or os.environ.get("PROBE_DUMP_DIR")):
        raise ProbeError("dump needs a folder: pass folder=, or set PROBE_DUMP_DIR")
    root = Path(os.path.realpath(os.path.expanduser(folder)))  # noqa: PTH111 - pathlib's may raise
    parts = list(take_apart(x))
    jax: Any = sys.modules.get("jax")
    traced = {at: part for at, (_, part) in enumerate(parts) if jax and isinstance(part, jax.core.Tracer)}
    if traced:  # as under jit: the values exist only when the compiled function runs
        known = [(key, None if at in traced else part) for at, (key, part) in enumerate(parts)]
        jax.debug.callback(partial(_write_traced, root, name, known), traced, ordered=True)
    else:
        _write(root, name, parts)


def _write_traced(root: Path, name: str, parts: list[tuple[str, Any]], values: dict[int, Any]) -> None:
    _write(root, name, [(key, values.get(at, part)) for at, (key, part) in enumerate(parts)])


def _write(root: Path, name: str, parts: list[tuple[str, Any]]) -> None:
    leaves = [(key, as_leaf(join_key(name, key), part)) for key, part in parts]
    for key, leaf in leaves:
        if not key and isinstance(leaf, Opaque):
            raise ProbeError(f"{name}: a {leaf.kind} is no array, nor a dict, list or tuple of arrays")
    try:
        with _lock:
            _folder_at(root).add(name, leaves)
    except OSError as error:
        raise ProbeError(f"cannot dump {name} into {root}: {describe(error)}") from None


def _folder_at(root: Path) -> DumpFolder:
    key = (root, *rank_and_count())
    folder = _folders.get(key)
    if folder is None or folder.is_gone():
        folder = _folders[key] = DumpFolder(*key)
    elif folder.process != os.getpid() or folder.is_taken_over():
        if folder.process == os.getpid():
            del _folders[key]  # in a notebook, the next call starts afresh
        raise ProbeError(
            f"another process dumps into {root}; give each its own folder, or RANK and WORLD_SIZE"
        )
    return folder
