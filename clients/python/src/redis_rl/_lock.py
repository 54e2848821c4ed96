"""`with rl.lock(...)`."""

import asyncio
import inspect
import os
import threading
import time
import uuid
from collections.abc import Callable
from contextvars import ContextVar

from ._arguments import Count, Name, as_sent
from ._block import ErrorType
from ._commands import Commands
from ._durations import Duration
from ._errors import LeaseLost, LockRefused
from ._io import Blocking
from ._lease import Lease

# The blocks that the running code is inside. A thread alone would not do: a pool lends it to others.
_enclosing: ContextVar[tuple["Lock", ...]] = ContextVar("redis_rl_locks", default=())


def _runner() -> object:
    """New tasks and forks inherit the enclosing blocks, but are other owners."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return os.getpid(), task or threading.current_thread()


class Lock(Lease):
    # Above every earlier fence of this key. Pass it to whatever the lock guards.
    fence: int

    def __init__(
        self,
        commands: Commands,
        key: Name,
        lease: Duration,
        wait: Duration,
        shared: bool,
        permits: Count | None,
        on_lost: Callable[[], object] | None,
    ) -> None:
        super().__init__(commands, key, lease)
        if isinstance(self._io, Blocking) and inspect.iscoroutinefunction(on_lost):
            raise TypeError("on_lost may be async only with AsyncRL")
        self._hold_id: str = uuid.uuid4().hex
        self._wait, self._shared, self._permits, self._on_lost = wait, shared, permits, on_lost
        self._held_by: object = None
        self._reports_left = threading.Semaphore(1)

    async def _acquire(self) -> bool:
        held = [lock for lock in _enclosing.get() if lock._held_by == _runner()]
        outer = [lock for lock in held if as_sent(lock.key) == as_sent(self.key)]
        if outer:
            self.owner = outer[0].owner
        reply = await self._commands.try_lock(
            self.key,
            self.owner,
            self._lease_s,
            id=self._hold_id,
            wait=self._wait,
            shared=self._shared,
            permits=self._permits,
        )
        if not reply:
            raise LockRefused(reply)
        self.fence = reply.fence
        for lock in outer:
            # Its renewals would now succeed again, on this new hold.
            if lock._commands is self._commands and lock.fence != self.fence:
                lock._lose()
        _enclosing.set((*held, self))
        return True

    async def _enter(self) -> None:
        await super()._enter()
        self._held_by = _runner()
        if self._on_lost:
            self._io.spawn(self._watch())

    async def _watch(self) -> None:
        """Apart from the renewals, which may hang in a call just when it matters."""
        while not self.lost and not await self._over.comes_within(self._confirmed_until - time.monotonic()):
            pass
        if self._is_known_lost or not self._over.is_set():
            self._lose()
            await self._report_loss()

    async def _report_loss(self) -> None:
        """Once only, although the watcher and the release may both find the loss."""
        if self._on_lost and not self._is_inherited and self._reports_left.acquire(blocking=False):
            stopping = self._on_lost()
            if inspect.isawaitable(stopping):
                await stopping

    async def _exit(self, error_type: ErrorType) -> None:
        was_in_doubt, self._held_by = self.lost, None
        self._over.set()
        was_held = await self._release()
        is_lost = was_in_doubt if was_held is None else not was_held
        if is_lost:
            self._lose()
            self._io.spawn(self._report_loss())
        if self._is_known_lost and not error_type:
            raise LeaseLost(self.key)
