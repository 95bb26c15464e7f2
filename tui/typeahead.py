"""Keeps keys in order when several arrive at once, as over a slow link."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual.app import App, ScreenStackError
from textual.events import Event
from textual.message_pump import MessagePump

_ROUNDS = 3  # for the key, for the messages that it causes, and for a screen that those open
_PATIENCE_SECONDS = 1


class Typeahead:
    """Textual sends each key to the focused widget at once, before the key ahead of it has had its effect."""

    def __init__(self, app: App[Any], deliver: Callable[[Event], Awaitable[None]]) -> None:
        self._app, self._deliver = app, deliver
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
                await self._deliver(self._waiting.popleft())
                for _ in range(_ROUNDS):
                    for node in (self._app.focused or self._app.screen).ancestors_with_self:
                        await _caught_up(node)


async def _caught_up(node: MessagePump) -> None:
    reached = asyncio.Event()
    if node.call_later(reached.set):
        with suppress(asyncio.TimeoutError):  # it was removed meanwhile
            await asyncio.wait_for(reached.wait(), _PATIENCE_SECONDS)
