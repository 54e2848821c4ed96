"""The only difference between the blocking client and the asyncio one.

All logic is written once, as coroutines. Over `Blocking` they never suspend, so `finish` runs
them to their end with no event loop.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from .fork import PerProcess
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


class ThreadBell:
    """Wakes one sleeper once. Any thread may ring it."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        self._rings.put(None)

    async def wait(self, longest_s: float) -> None:
        with suppress(queue.Empty):
            self._rings.get(timeout=longest_s)


class TaskBell:
    """The same for a task. With a blocking client, it is a thread that rings it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loops_thread = threading.get_ident()
        self._rung: asyncio.Future[None] = self._loop.create_future()

    def ring(self) -> None:
        # The sleeper's loop may have been closed.
        with suppress(RuntimeError):
            if threading.get_ident() == self._loops_thread:
                self._wake()
            else:
                self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if not self._rung.done():
            self._rung.set_result(None)

    async def wait(self, longest_s: float) -> None:
        timeout = self._loop.call_later(longest_s, self._wake)
        try:
            await self._rung
        finally:
            timeout.cancel()


class Blocking:
    Bell = ThreadBell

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

    class Signal(threading.Event):
        async def comes_within(self, seconds: float) -> bool:
            return self.wait(seconds)

    class Gate(threading.Semaphore):
        async def __aenter__(self) -> None:
            self.acquire()

        async def __aexit__(self, *_: object) -> None:
            self.release()


class Asyncio:
    Bell = TaskBell
    Gate = asyncio.Semaphore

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

    class Signal(asyncio.Event):
        async def comes_within(self, seconds: float) -> bool:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.wait(), seconds)
            return self.is_set()


class Threads:
    """Lets async functions use a blocking client, on threads that the program's own work cannot fill."""

    def __init__(self, most: int | None = None) -> None:
        self._executor = PerProcess(lambda: ThreadPoolExecutor(most, thread_name_prefix="redis-rl"))

    async def run(self, job: Job[T], on_cancel: Callable[[], None] = lambda: None) -> T:
        reply = asyncio.wrap_future(self._executor.get().submit(finish, job))
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            on_cancel()
            # A thread cannot be cancelled, and what cleans up must come after its call.
            while not reply.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([reply])
            # Otherwise asyncio logs its error as forgotten.
            reply.exception()
            raise


IO = Blocking | Asyncio
Bell = ThreadBell | TaskBell
