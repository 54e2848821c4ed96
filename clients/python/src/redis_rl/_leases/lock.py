"""`with rl.lock(...)`."""

import asyncio
import os
import threading
from contextvars import ContextVar

from .._arguments import Count, Name, as_sent
from .._commands import Commands
from .._durations import Duration
from .._errors import LeaseLost, LockRefused
from .block import ErrorType
from .lease import Lease, OnLost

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
        on_lost: OnLost,
        cost: Count | None = None,
        priority: int | None = None,
    ) -> None:
        super().__init__(commands, key, lease, on_lost)
        # An inner block takes the outer one's owner, and keeps this as its own id.
        self._hold_id: str = self.owner
        self._wait, self._shared, self._permits = wait, shared, permits
        self._cost, self._priority = cost, priority
        self._held_by: object = None

    async def _acquire(self) -> bool:
        held = [lock for lock in _enclosing.get() if lock._held_by and lock._held_by == _runner()]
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
            cost=self._cost,
            priority=self._priority,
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

    async def _exit(self, error_type: ErrorType) -> None:
        self._held_by = None
        await self._give_up_locks()
        if self._is_known_lost and not error_type:
            raise LeaseLost(self.key)
