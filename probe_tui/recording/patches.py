"""Puts watchers around a function of torch's, for as long as any recorder needs them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch

Watcher = Callable[..., Any]  # takes the function and its arguments, calls it, and returns its result

_patched: dict[tuple[object, str], tuple[Callable[..., Any], list[Watcher]]] = {}


@contextmanager
def watching(owner: object, name: str, watcher: Watcher) -> Iterator[None]:
    """Recorders may end in any order."""
    if (owner, name) not in _patched:
        _patched[owner, name] = getattr(owner, name), []
        setattr(owner, name, _watched(*_patched[owner, name]))
    original, watchers = _patched[owner, name]
    watchers.append(watcher)
    try:
        yield
    finally:
        watchers.remove(watcher)
        if not watchers:
            setattr(owner, name, original)
            del _patched[owner, name]


def _watched(original: Callable[..., Any], watchers: list[Watcher]) -> Callable[..., Any]:
    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(*args, **kwargs)
        run = original
        for watcher in watchers:
            run = partial(watcher, run)
        return run(*args, **kwargs)

    return call
