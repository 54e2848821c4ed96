"""Counting the commits, settlements and releases that are under way, for closing to wait for."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from .fork import PerProcess

CHECK_EVERY_S = 0.01


class Unfinished:
    """Threads and event loops share it, so there is no one signal to wait for."""

    def __init__(self) -> None:
        self._marks: PerProcess[set[object]] = PerProcess(set)

    async def wait(self, sleep: Callable[[float], Awaitable[None]]) -> None:
        # A task that has just been started or cancelled gets its turn first.
        await sleep(CHECK_EVERY_S)
        while self._marks.get():
            await sleep(CHECK_EVERY_S)

    def begin(self) -> Callable[..., None]:
        """Gives what to call at the end, with any arguments."""
        marks, mark = self._marks.get(), object()
        marks.add(mark)
        return lambda *_: marks.discard(mark)

    @contextmanager
    def counting(self) -> Iterator[None]:
        end = self.begin()
        try:
            yield
        finally:
            end()
