"""`with rl.once(...)` and `with rl.page(...)`: claims, which are committed on success."""

import time
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from redis.exceptions import DataError, ResponseError

from .._arguments import Count, Name
from .._commands import Commands
from .._commands.leases import commit_options, idem_reply, page_reply
from .._durations import Duration
from .._errors import LeaseLost, ModuleMissing, PageRefused, Refused, RequestRefused, Unavailable
from .._observer import log
from .._replies import IdemReply, PageReply
from .._transport.calls import Question
from .._transport.retries import pause
from .block import ErrorType
from .lease import Lease, OnLost

R = TypeVar("R", IdemReply, PageReply)
# As `except` takes them.
ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]


class Claim(Lease, Generic[R]):
    reply: R
    _refusal: type[Refused]

    def __init__(
        self,
        commands: Commands,
        key: Name,
        lease: Duration,
        question: Callable[..., Question],
        on_lost: OnLost,
    ) -> None:
        """`question` takes the owner and the lease."""
        super().__init__(commands, key, lease, on_lost)
        self._question = question

    @abstractmethod
    def _read(self, reply: Any) -> R: ...

    async def _acquire(self) -> bool:
        self.reply = self._read(await self._ask(self._question(self.owner, self._lease_s)))
        if not self.reply and self.reply.status != "done":
            raise self._refusal(self.reply)
        return bool(self.reply)

    async def _commit(self, result: bytes | None = None, rows: Count | None = None) -> bool | None:
        """Whether the claim still stood, or None if that is not known.

        The work is done, so this outlasts a restart, a failover or a reload for as long as the lease.
        """
        words = commit_options(result, rows)
        is_resent = False
        while True:
            try:
                was_held = await self._commands._commit(
                    self.key, self.owner, *words, is_request=self._refusal is RequestRefused, tells_loss=True
                )
                return None if is_resent and not was_held else was_held
            except (Unavailable, ModuleMissing):
                if self.lost:
                    raise
                is_resent = True
                await pause(self._io, self._lease_s)


class Once(Claim[IdemReply]):
    """True if the block is to do the work. It then sets `result`; otherwise `result` is the stored one."""

    _refusal = RequestRefused
    result: bytes | None = None
    # After the block has done the work: whether duplicates will hear of it.
    recorded = False

    def __init__(
        self,
        commands: Commands,
        key: Name,
        ttl: Duration,
        *,
        fingerprint: Name | None,
        lease: Duration,
        wait: Duration,
        takeover: bool,
        release_on: ErrorTypes,
        on_lost: OnLost = None,
        note: Name | None = None,
    ) -> None:
        # A list, or anything else that `except` would refuse, must fail before the work and not after it.
        issubclass(Exception, release_on)
        self._release_on = release_on
        self._has_done_nothing = False
        question = partial(commands._idem_question, key, ttl, fingerprint, takeover, wait, note)
        super().__init__(commands, key, lease, question, on_lost)

    def __bool__(self) -> bool:
        return bool(self.reply)

    def release(self) -> None:
        """Says that the work has done nothing. However the block ends, a retry then runs."""
        self._has_done_nothing = True

    def _keep(self) -> None:
        """Ends the block so that its claim lapses, as a dead worker's does."""
        self._over.set()

    def _read(self, reply: Any) -> IdemReply:
        return idem_reply(reply)

    async def _acquire(self) -> bool:
        is_claimed = await super()._acquire()
        self.result = self.reply.result
        return is_claimed

    async def _exit(self, error_type: ErrorType) -> None:
        self._over.set()
        if not self:
            return
        if self._has_done_nothing or (error_type and issubclass(error_type, self._release_on)):
            await self._release()
            return
        if error_type:
            # The work may have happened, so the claim lapses as a dead worker's does.
            return
        cause: object = "the claim was taken over, or its key is gone"
        try:
            self.recorded = bool(await self._commit_what_fits())
            if not self.recorded:
                self._find_lost()
        except (Unavailable, ModuleMissing) as outage:
            cause = outage
            self._lose()
        # Raising would make the caller, who has the result, try again.
        if not self.recorded:
            log.error("%r is done but not recorded: %s", self.key, cause)

    async def _commit_what_fits(self) -> bool | None:
        try:
            return await self._commit(self.result)
        except (DataError, ResponseError) as error:
            if isinstance(error, ResponseError) and "rl.max-result-bytes" not in str(error):
                raise
            log.warning("%r is recorded without its result: %s", self.key, error)
            return await self._commit()


class PageClaim(Claim[PageReply]):
    _refusal = PageRefused
    # Set this after a short last page, so that only that many rows count as served.
    rows: Count | None = None

    def _read(self, reply: Any) -> PageReply:
        return page_reply(reply)

    async def _acquire(self) -> bool:
        asked_at = time.monotonic()
        await super()._acquire()
        self._window_ends_at = asked_at + self.reply.reset_after_ms / 1_000
        return True

    async def _exit(self, error_type: ErrorType) -> None:
        was_in_doubt = self.lost
        self._over.set()
        if error_type:
            await self._release()
            return
        try:
            was_held = await self._commit(rows=self.rows)
        except ResponseError:
            await self._release()
            raise
        is_lost = was_in_doubt if was_held is None else not was_held
        # A claim also ends with its window, which is no loss.
        if is_lost and time.monotonic() < self._window_ends_at:
            self._find_lost()
            raise LeaseLost(self.key)
