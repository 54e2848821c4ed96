"""What all commands share: waiting, confirmation by replicas, and giving back what nobody will use."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from redis import RedisError, ResponseError

from .._arguments import Word
from .._durations import seconds
from .._errors import KnownOutage, NotReplicated, TimedOut, Unavailable, may_have_run, translated
from .._runtime.fork import PerProcess
from .._runtime.io import IO
from .calls import Grant, Outcome, Waiting, Words
from .direct import Exchange
from .inbox_check import InboxCheck
from .link import Link
from .refusals import RefusalMemory
from .retries import release_later
from .waiting import WaitingCall

log = logging.getLogger("redis_rl")

# Of calls whose inbox is gone.
RESENDS_AT_ONCE = 64
# After this long without a read, the server closes an inbox and drops its waiters.
INBOX_PATIENCE_S = 5
# Threads and event loops share what closing waits for, so there is no one signal for its end.
CHECK_IF_QUIET_EVERY_S = 0.01

WhenDown = Literal["allow", "refuse"]
_AT_ONCE = Exchange()


@dataclass(frozen=True)
class Settings:
    when_down: WhenDown
    label: str | None
    replicas: int
    replica_timeout_ms: int
    refusals: RefusalMemory | None


def _is_outage(wait_error: Exception | None) -> bool:
    return wait_error is not None and isinstance(translated(wait_error, "WAIT") or wait_error, Unavailable)


def _why_unconfirmed(outcome: Outcome, replicas: int) -> Exception:
    if _is_outage(outcome.wait_error):
        return NotReplicated(f"the wait for replicas failed: {outcome.wait_error}")
    too_few = f"{outcome.confirmations} of {replicas} replicas confirmed the grant in time"
    return outcome.wait_error or NotReplicated(too_few)


class Caller:
    def __init__(self, io: IO, link: Link, settings: Settings) -> None:
        self._io = io
        self._link = link
        self._call = link.call
        self._settings = settings
        self._inbox_check = PerProcess(partial(InboxCheck, io, link))
        self._resends = PerProcess(partial(io.Gate, RESENDS_AT_ONCE))

    async def _wait_until_quiet(self, sleep: Callable[[float], Awaitable[None]]) -> None:
        """A read that the user's closing of the client cut off would make the client connect again."""
        # A task that has just been started or cancelled gets its turn first.
        await sleep(CHECK_IF_QUIET_EVERY_S)
        while self._io.unfinished or self._link.inbox().has_a_needless_read:
            await sleep(CHECK_IF_QUIET_EVERY_S)

    async def _decide(self, words: Words, waiting: Waiting | None, grant: Grant | None = None) -> Any:
        """`words` are the call if it does not wait."""
        replicas = self._settings.replicas if grant and grant.has_a_lease else 0
        call = self._waiting_call(waiting, grant, replicas) if waiting else None
        try:
            outcome = await (call.answer() if call else self._send(words, replicas))
            if grant and outcome.reply[0] == 1 and outcome.confirmations < replicas:
                await grant.give_back()
                raise _why_unconfirmed(outcome, replicas)
        except Unavailable as outage:
            if call and call.may_be_queued and may_have_run(outage):
                release_later(self._io, call.cancel, INBOX_PATIENCE_S, was_granted=False)
            raise
        except (Exception, GeneratorExit):
            raise
        except BaseException:
            if call or grant:
                await self._io.despite_cancellation(self._abandon(call, grant))
            raise
        return outcome.reply

    def _waiting_call(self, waiting: Waiting, grant: Grant | None, replicas: int) -> WaitingCall:
        return WaitingCall(
            self._io,
            self._link,
            waiting,
            grant,
            self._settings.label,
            partial(self._send, replicas=replicas),
            self._inbox_check.get().is_usable,
            self._resends.get(),
        )

    async def _abandon(self, call: WaitingCall | None, grant: Grant | None) -> None:
        """The call was interrupted. It may be queued, and it may have been granted."""

        async def give_up() -> object:
            if call and call.may_be_queued:
                await self._cancel(call)
            return await grant.give_back() if grant else True

        # A sending that was cut off may still be on its way. It has arrived before a second release does.
        await self._io.sleep(0)
        try:
            if not await give_up() and grant:
                await grant.give_back()
        except RedisError as error:
            log.warning("a cancelled call is not given back yet: %s", error)
            lasts_s = seconds(grant.lasts) if grant else 0
            release_later(self._io, give_up, max(lasts_s, INBOX_PATIENCE_S), was_granted=False)

    async def _cancel(self, call: WaitingCall) -> None:
        try:
            await call.cancel()
        except ResponseError:
            # An error can be the call's own answer, which must not hold up the giving back.
            log.debug("RL.CANCEL has answered with an error", exc_info=True)
        call.may_be_queued = False

    async def _send(
        self, words: Words, replicas: int, *, is_resend: bool = False, blocks_s: float = 0
    ) -> Outcome:
        if not replicas and not blocks_s:
            return Outcome(await self._call(*words, is_resend=is_resend))
        exchange = Exchange(blocks_s, replicas, self._settings.replica_timeout_ms if replicas else 0)
        try:
            return await self._send_direct(words, exchange, is_resend)
        except Unavailable as outage:
            has_used_its_wait = blocks_s > 0 and isinstance(outage, TimedOut)
            if isinstance(outage, KnownOutage) or has_used_its_wait:
                raise
            may_have_run_twice = may_have_run(outage)
            # An ordinary call has the client's retries, and makes it find a new primary.
            with suppress(ResponseError):
                await self._call("RL.INFO", words[1], is_resend=True)
        outcome = await self._send_direct(words, exchange, is_resend=True)
        return outcome._replace(may_have_run_twice=may_have_run_twice)

    async def _send_direct(self, words: Words, exchange: Exchange, is_resend: bool) -> Outcome:
        outcome: Outcome = await self._link.call_direct(*words, exchange=exchange, is_resend=is_resend)
        # A failover may have lost such a commit, so it must be sent again.
        if words[0] == "RL.COMMIT" and _is_outage(outcome.wait_error):
            raise Unavailable(str(outcome.wait_error))
        return outcome

    async def _send_and_count(self, words: Words) -> Outcome:
        """The client resends in silence, so it gets the call only after a direct sending has failed."""
        try:
            outcome: Outcome = await self._link.call_direct(*words, exchange=_AT_ONCE)
            return outcome
        except Unavailable as outage:
            may_have_run_twice = may_have_run(outage)
        return Outcome(await self._call(*words), may_have_run_twice=may_have_run_twice)

    async def _finish(self, command: str, key: Word, *words: Word, tells_loss: bool = False) -> bool | None:
        """Whether the owner held its lease.

        A resent call gets a 0 too. With `tells_loss`, such a 0 becomes None, for "not known".
        """
        replicas = self._settings.replicas if command == "RL.COMMIT" else 0
        with self._io.unfinished:
            if tells_loss and not replicas and self._link.is_direct_alike:
                outcome = await self._send_and_count([command, key, *words])
            else:
                outcome = await self._send([command, key, *words], replicas)
        # The work is done, so there is nothing to give back.
        if outcome.reply and outcome.confirmations < replicas:
            why = outcome.wait_error or f"only {outcome.confirmations} of {replicas} replicas confirmed it"
            log.warning("%r is committed, but %s", key, why)
        return None if outcome.may_have_run_twice and not outcome.reply else bool(outcome.reply)
