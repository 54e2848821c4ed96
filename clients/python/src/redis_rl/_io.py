"""The only difference between the blocking client and the asyncio one.

All logic is written once, as coroutines. Over `Blocking` they never suspend, so `finish` runs
them to their end with no event loop.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
Job = Coroutine[Any, Any, T]


def finish(job: Job[T]) -> T:
    try:
        job.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


class Blocking:
    def __init__(self, execute: Callable[..., Any]) -> None:
        self._execute = execute

    async def execute(self, *words: object, **options: object) -> Any:
        return self._execute(*words, **options)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def spawn(self, job: Job[None]) -> None:
        threading.Thread(target=finish, args=(job,), name="redis-rl", daemon=True).start()

    async def despite_cancellation(self, job: Job[T]) -> T:
        return await job

    class Signal(threading.Event):
        async def comes_within(self, seconds: float) -> bool:
            return self.wait(seconds)


class Asyncio:
    def __init__(self, execute: Callable[..., Awaitable[Any]]) -> None:
        self.execute = execute
        # The event loop keeps only weak references.
        self._tasks: set[asyncio.Task[Any]] = set()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, job: Job[T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def despite_cancellation(self, job: Job[T]) -> T:
        return await asyncio.shield(self.spawn(job))

    class Signal(asyncio.Event):
        async def comes_within(self, seconds: float) -> bool:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.wait(), seconds)
            return self.is_set()


def in_threads(blocking: Blocking) -> Asyncio:
    """Lets async functions use a blocking client, on threads that the program's own work cannot fill."""
    threads = ThreadPoolExecutor(thread_name_prefix="redis-rl")

    async def execute(*words: object, **options: object) -> Any:
        reply = asyncio.wrap_future(threads.submit(finish, blocking.execute(*words, **options)))
        try:
            return await asyncio.shield(reply)
        finally:
            # A thread cannot be cancelled, and what cleans up must come after its call.
            await asyncio.wait([reply])

    return Asyncio(execute)


IO = Blocking | Asyncio
