"""Sending the limiter calls of one turn of the event loop in one pipeline."""

import asyncio
from typing import Any

from .._runtime.io import Asyncio

# A call's words, its options for redis-py, and its reply.
_Call = tuple[list[Any], dict[str, Any], "asyncio.Future[Any]"]


class Batches:
    """A call that is alone goes out at once, so it never waits for company."""

    def __init__(self, client: Any, io: Asyncio) -> None:
        self._client, self._io = client, io
        self._encode = client.get_encoder().encode
        self._in_flight = 0
        self._next: list[_Call] = []

    async def send(self, command: str, *words: object, **options: Any) -> Any:
        self._in_flight += 1
        try:
            if self._in_flight == 1:
                return await self._client.execute_command(command, *words, **options)
            # A word that cannot be sent fails here, where it is this call's own error.
            call = [command, *map(self._encode, words)], options, asyncio.get_running_loop().create_future()
            if not (batch := self._next):
                task = self._io.spawn(self._send_all(batch))
                task.add_done_callback(lambda _: self._end(batch))
            batch.append(call)
            return await call[2]
        finally:
            self._in_flight -= 1

    async def _send_all(self, batch: list[_Call]) -> None:
        self._next = []
        calls = [call for call in batch if not call[2].cancelled()]
        pipeline = self._client.pipeline(transaction=False)
        for words, options, _ in calls:
            pipeline.execute_command(*words, **options)
        try:
            replies = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            replies = [error] * len(calls)
        for (_, _, future), reply in zip(calls, replies, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(reply, Exception) else future.set_result)(reply)

    def _end(self, batch: list[_Call]) -> None:
        """Nobody may be left waiting if the task was cancelled, perhaps before it began."""
        if self._next is batch:
            self._next = []
        for _, _, future in batch:
            future.cancel()
