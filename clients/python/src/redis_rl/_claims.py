"""`with rl.once(...)` and `with rl.page(...)`: commit on success, release on an exception."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from redis.exceptions import ResponseError

from ._arguments import Duration, Name
from ._commands import Commands, log
from ._errors import LeaseLost, ModuleMissing, Refused, Unavailable
from ._io import Job
from ._lease import RETRIES_PER_LEASE, Lease
from ._replies import IdemReply, PageReply

R = TypeVar("R", IdemReply, PageReply)
LONGEST_PAUSE_S = 0.25


class Claim(Lease, Generic[R]):
    reply: R

    def __init__(self, commands: Commands, key: Name, lease: Duration, ask: Callable[..., Job[R]]) -> None:
        super().__init__(commands, key, lease)
        self._ask: Callable[..., Job[R]] = ask

    async def _acquire(self) -> bool:
        self.reply = await self._ask(owner=self.owner, lease=self._lease_s)
        if not self.reply and self.reply.status != "done":
            raise Refused(self.reply)
        return bool(self.reply)

    async def _commit(self, result: bytes | None = None) -> bool:
        """The work is done, so this outlasts a restart, a failover or a reload for as long as the lease."""
        while True:
            try:
                return await self._commands.commit(self.key, self.owner, result)
            except (Unavailable, ModuleMissing):
                if self.lost:
                    raise
                await self._io.sleep(min(self._lease_s / RETRIES_PER_LEASE, LONGEST_PAUSE_S))


class Once(Claim[IdemReply]):
    """True if the block is to do the work. It then sets `result`; otherwise `result` is the stored one."""

    result: bytes | None = None

    def __bool__(self) -> bool:
        return bool(self.reply)

    async def _acquire(self) -> bool:
        is_claimed = await super()._acquire()
        self.result = self.reply.result
        return is_claimed

    async def _exit(self, failed: bool) -> None:
        self._over.set()
        if not self:
            return
        if failed:
            await self._release()
            return
        try:
            if not await self._commit_what_fits():
                raise LeaseLost(self.key)
        except (Unavailable, ModuleMissing) as outage:
            # Raising would make the caller, who has the result, try again.
            log.error("%r is done but not recorded, and will be seen as lapsed: %s", self.key, outage)

    async def _commit_what_fits(self) -> bool:
        try:
            return await self._commit(self.result)
        except ResponseError as error:
            if "rl.max-result-bytes" not in str(error):
                raise
            log.warning("%r is recorded without its result: %s", self.key, error)
            return await self._commit()


class PageClaim(Claim[PageReply]):
    async def _acquire(self) -> bool:
        asked_at = time.monotonic()
        await super()._acquire()
        self._window_ends_at = asked_at + self.reply.reset_after_ms / 1_000
        return True

    async def _exit(self, failed: bool) -> None:
        was_in_doubt = self.lost
        self._over.set()
        if failed:
            await self._release()
        # A 0 also answers a commit that was resent, or whose window has ended.
        elif not await self._commit() and was_in_doubt and time.monotonic() < self._window_ends_at:
            raise LeaseLost(self.key)
