"""Keeps keys in order when several arrive at once, as over a slow link, and merges those of a held key."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual.app import App, ScreenStackError
from textual.events import Event, Key
from textual.message_pump import MessagePump

_ROUNDS = 3  # for the key, for the messages that it causes, and for a screen that those open
_PATIENCE_SECONDS = 1


class Typeahead:
    """Textual sends each key to the focused widget at once, before the key ahead of it has had its effect."""

    def __init__(
        self, app: App[Any], deliver: Callable[[Event], Awaitable[None]], may_merge: Callable[[str], bool]
    ) -> None:
        """`may_merge` tells the actions that can run many times over with no drawing in between."""
        self._app, self._deliver, self._may_merge = app, deliver, may_merge
        self._waiting: deque[Event] = deque()
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None and not self._task.done()

    def add(self, event: Event) -> None:
        self._waiting.append(event)
        if not self.busy:
            self._task = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        with suppress(ScreenStackError):  # the app has closed
            while self._waiting and self._app.is_running:
                await self._deliver(event := self._waiting.popleft())
                await self._catch_up()
                if isinstance(event, Key) and await self._repeat(event.key):
                    await self._catch_up()

    async def _repeat(self, key: str) -> bool:
        """Does at once what all the presses of this key that wait would do."""

        def is_next() -> bool:
            return bool(self._waiting) and getattr(self._waiting[0], "key", None) == key

        bound = self._app.screen.active_bindings.get(key) if is_next() else None
        if bound is None or not self._may_merge(bound.binding.action):
            return False
        with self._app.batch_update():
            while is_next():
                self._waiting.popleft()
                await self._app.run_action(bound.binding.action, bound.node)
        return True

    async def _catch_up(self) -> None:
        for _ in range(_ROUNDS):
            for node in (self._app.focused or self._app.screen).ancestors_with_self:
                await _caught_up(node)


async def _caught_up(node: MessagePump) -> None:
    reached = asyncio.Event()
    if node.call_later(reached.set):
        with suppress(asyncio.TimeoutError):  # it was removed meanwhile
            await asyncio.wait_for(reached.wait(), _PATIENCE_SECONDS)
