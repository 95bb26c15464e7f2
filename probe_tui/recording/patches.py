"""Puts watchers around a function of torch's, for as long as any recorder needs them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from threading import RLock
from typing import Any, NamedTuple

import torch

from probe_tui.recording.frames import passed_over

Watcher = Callable[..., Any]  # takes the function and its arguments, calls it, and returns its result


class _Patch(NamedTuple):
    original: Callable[..., Any]
    wrapper: Callable[..., Any]
    watchers: list[Watcher]


_patches: dict[tuple[object, str], _Patch] = {}
_lifts = 0
_lock = RLock()


@contextmanager
def watching(owner: object, name: str, watcher: Watcher) -> Iterator[None]:
    """The first watcher is the outermost. Recorders may end in any order."""
    if (owner, name) not in _patches:
        original, watchers = getattr(owner, name), list[Watcher]()
        _patches[owner, name] = _Patch(original, _watched(original, watchers), watchers)
        setattr(owner, name, _patches[owner, name].wrapper)
    patch = _patches[owner, name]
    patch.watchers.append(watcher)
    try:
        yield
    finally:
        patch.watchers.remove(watcher)
        if not patch.watchers:
            setattr(owner, name, patch.original)
            del _patches[owner, name]


@contextmanager
def lifted() -> Iterator[None]:
    """Gives torch its own functions back for a while."""
    _count_lift(1)
    try:
        yield
    finally:
        _count_lift(-1)


def _count_lift(change: int) -> None:
    global _lifts
    with _lock:
        _lifts += change
        for (owner, name), (original, wrapper, _) in _patches.items():
            if getattr(owner, name) in (original, wrapper):  # another library's patch stays
                setattr(owner, name, original if _lifts else wrapper)


def _watched(original: Callable[..., Any], watchers: list[Watcher]) -> Callable[..., Any]:
    @wraps(original)
    @passed_over
    def call(*args: Any, **kwargs: Any) -> Any:
        # `torch.compile(module)` keeps the `__call__` that it finds, so this can run while it is lifted.
        if _lifts or torch.compiler.is_compiling():
            return original(*args, **kwargs)
        run = original
        for watcher in reversed(watchers):
            run = partial(watcher, run)
        return run(*args, **kwargs)

    return call
