"""The only difference between the blocking client and the asyncio one.

All logic is written once, as coroutines. Over `Blocking` they never suspend, so `finish` runs
them to their end with no event loop.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from .fork import PerProcess
from .signals import TaskBell, TaskSignal, ThreadBell, ThreadGate, ThreadSignal
from .timer import timer
from .unfinished import Unfinished

T = TypeVar("T")
Job = Coroutine[Any, Any, T]
# Sends a command, and gives its reply.
Send = Callable[..., Job[Any]]


def finish(job: Job[T]) -> T:
    try:
        job.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


def as_job(execute: Callable[..., Any]) -> Send:
    async def send(*words: object, **options: object) -> Any:
        return execute(*words, **options)

    return send


class Blocking:
    Bell = ThreadBell
    Gate = ThreadGate
    Signal = ThreadSignal

    def __init__(self) -> None:
        self.unfinished = Unfinished()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def spawn(self, job: Job[None]) -> None:
        threading.Thread(target=finish, args=(job,), name="redis-rl", daemon=True).start()

    def spawn_by(self, due_at: float, make_job: Callable[[], Job[None]], cancelled: Any) -> None:
        """For a job with nothing to do before `due_at`, or after the Signal `cancelled`."""
        timer.get().start_at(due_at, lambda: finish(make_job()), cancelled)

    def spawn_finishing(self, job: Job[None]) -> None:
        """For a job that closing waits for."""
        end = self.unfinished.begin()

        async def run() -> None:
            try:
                await job
            finally:
                end()

        try:
            self.spawn(run())
        except BaseException:
            end()
            raise

    async def despite_cancellation(self, job: Job[T]) -> T:
        with self.unfinished:
            return await job


class Asyncio:
    Bell = TaskBell
    Gate = asyncio.Semaphore
    Signal = TaskSignal

    def __init__(self, unfinished: Unfinished) -> None:
        self.unfinished = unfinished
        # The event loop keeps only weak references.
        self._tasks: set[asyncio.Task[Any]] = set()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, job: Job[T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def spawn_by(self, due_at: float, make_job: Callable[[], Job[None]], cancelled: Any) -> None:
        """A task is cheap enough to start at once."""
        self.spawn(make_job())

    def spawn_finishing(self, job: Job[T]) -> "asyncio.Task[T]":
        task = self.spawn(job)
        task.add_done_callback(self.unfinished.begin())
        return task

    async def despite_cancellation(self, job: Job[T]) -> T:
        return await asyncio.shield(self.spawn_finishing(job))


class Threads:
    """Lets async functions use a blocking client, on threads that the program's own work cannot fill."""

    def __init__(self, most: int | None = None) -> None:
        self._executor = PerProcess(lambda: ThreadPoolExecutor(most, thread_name_prefix="redis-rl"))

    async def run(self, job: Job[T]) -> T:
        reply = asyncio.wrap_future(self._executor.get().submit(finish, job))
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            # A thread cannot be cancelled, and what cleans up must come after its call.
            while not reply.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([reply])
            # Otherwise asyncio logs its error as forgotten.
            reply.exception()
            raise


IO = Blocking | Asyncio
Bell = ThreadBell | TaskBell
