"""How threads, and how tasks, wait for each other.

Those for threads are built on SimpleQueue. It is written in C, while threading's Event and Semaphore are
not, and would make each call slower.
"""

import asyncio
import itertools
import queue
import threading
from contextlib import suppress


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


class ThreadSignal:
    """Once it is set, it stays set and wakes all its sleepers."""

    def __init__(self) -> None:
        self._is_set = False
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self._is_set = True
        self._news.put(None)

    def is_set(self) -> bool:
        return self._is_set

    async def comes_within(self, seconds: float) -> bool:
        if not self._is_set and seconds > 0:
            with suppress(queue.Empty):
                # Each sleeper passes the news on to the next.
                self._news.put(self._news.get(timeout=seconds))
        return self._is_set


class TaskSignal(asyncio.Event):
    async def comes_within(self, seconds: float) -> bool:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.wait(), seconds)
        return self.is_set()


class ThreadGate:
    """Lets `size` threads in at a time. Each has a pass, and passes are made only as they are needed."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._passes_wanted = itertools.count(1)
        self._returned_passes: queue.SimpleQueue[None] = queue.SimpleQueue()

    async def __aenter__(self) -> None:
        try:
            self._returned_passes.get_nowait()
        except queue.Empty:
            if next(self._passes_wanted) > self._size:
                self._returned_passes.get()

    async def __aexit__(self, *_: object) -> None:
        self._returned_passes.put(None)
