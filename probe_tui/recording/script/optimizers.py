"""Tells from a script's optimizers when a training step is over."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from probe_tui.recording.frames import never_compiled
from probe_tui.recording.patches import watching
from probe_tui.recording.updates import is_outermost_step, weights_of


class Optimizers:
    """A step is over once each optimizer has stepped, as the two of a GAN do in turn."""

    def __init__(self, on_update: Callable[[], None], on_step_over: Callable[[], None]) -> None:
        self._on_update, self._on_step_over = on_update, on_step_over
        self._all: WeakSet[Optimizer] = WeakSet()
        self._stepped: WeakSet[Optimizer] = WeakSet()
        self._idle: WeakSet[Optimizer] = WeakSet()  # these are not waited for
        self._is_in_scaler = False
        self.exist = False

    @contextmanager
    def around(self, tracer: AbstractContextManager[None]) -> Iterator[None]:
        """Enters the tracer's context, so that it sees an update only between our two hooks."""
        with ExitStack() as undo:
            undo.enter_context(watching(Optimizer, "__init__", self._create))
            undo.enter_context(watching(torch.amp.GradScaler, "step", self._step_or_skip))
            undo.enter_context(register_optimizer_step_pre_hook(self._before))
            undo.enter_context(tracer)
            undo.enter_context(register_optimizer_step_post_hook(self._after))
            yield

    def weights(self) -> set[int]:
        """By id."""
        return _ids(self._all)

    def _create(self, run: Callable[..., None], optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        run(optimizer, *args, **kwargs)
        self._all.add(optimizer)
        self.exist = True

    def _step_or_skip(
        self, run: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kw: Any
    ) -> Any:
        self._is_in_scaler = True
        try:
            result = run(scaler, optimizer, *args, **kw)
        finally:
            self._is_in_scaler = False
        self._count(optimizer)
        return result

    @never_compiled
    def _before(self, optimizer: Optimizer, *_: Any) -> None:
        if is_outermost_step():
            self._all.add(optimizer)  # one that was unpickled has not run `__init__`
            self.exist = True
            self._on_update()

    @never_compiled
    def _after(self, optimizer: Optimizer, *_: Any) -> None:
        if is_outermost_step() and not self._is_in_scaler:
            self._count(optimizer)

    def _count(self, optimizer: Optimizer) -> None:
        is_repeat = optimizer in self._stepped
        self._stepped.add(optimizer)
        self._idle.discard(optimizer)
        # One that shares weights with those is inside one of them, or is for another phase of training.
        updated = _ids(self._stepped)
        others = self._all - self._stepped - self._idle
        awaited = [other for other in others if (own := _ids([other])) and updated.isdisjoint(own)]
        if is_repeat:
            self._idle.update(awaited)
        if is_repeat or not awaited:
            self._stepped.clear()
            self._on_step_over()


def _ids(optimizers: Iterable[Optimizer]) -> set[int]:
    return {id(weight) for optimizer in optimizers for weight in weights_of(optimizer)}
