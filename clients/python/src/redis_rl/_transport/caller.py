"""What all commands share: waiting, confirmation by replicas, and giving back what nobody will use."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from redis import RedisError, ResponseError

from .._arguments import CountedCommand, Word
from .._durations import Duration, duration, seconds, wait_seconds
from .._errors import KnownOutage, NotReplicated, Overloaded, PoolFull, TimedOut, Unavailable, translated
from .._runtime.io import IO
from .direct import Exchange, Outcome
from .link import Link
from .refusals import RefusalMemory
from .retries import Attempt, release_later

log = logging.getLogger("redis_rl")

# Between two tries of a caller that may not block.
POLL_EVERY_S = (0.05, 0.5)

WhenDown = Literal["allow", "refuse"]
# A command's name and its arguments.
Words = Sequence[Word | None]


@dataclass(frozen=True)
class Settings:
    when_down: WhenDown
    label: str | None
    replicas: int
    replica_timeout_ms: int
    refusals: RefusalMemory | None


@dataclass(frozen=True)
class Grant:
    """What a call may be given, and how it is given back."""

    give_back: Attempt
    lasts: Duration
    needs_replicas: bool = True


@dataclass(frozen=True)
class Waiting:
    """How a call waits. Both functions take the seconds that it has waited so far."""

    longest_s: float
    words_after: Callable[[float], Words]
    # Whether a refusal that was given without waiting could still become a grant.
    is_worth_polling: Callable[[Any, float], bool]


def waiting_for(
    wait: Duration | None, words: Words, is_held_up: Callable[[Any, float], bool]
) -> Waiting | None:
    """For a command with one WAIT. `is_held_up` takes a reply and the seconds that are left."""
    if not wait or not (wait_s := wait_seconds(wait)):
        return None
    return Waiting(
        wait_s,
        lambda waited_s: [*words, "WAIT", duration(wait_s - waited_s)],
        lambda reply, waited_s: is_held_up(reply, wait_s - waited_s),
    )


def _is_outage(wait_error: Exception | None) -> bool:
    return wait_error is not None and isinstance(translated(wait_error, "WAIT"), Unavailable)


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

    async def _decide(self, words: Words, waiting: Waiting | None, grant: Grant | None = None) -> Any:
        """`words` do not wait."""
        replicas = self._settings.replicas if grant and grant.needs_replicas else 0
        try:
            outcome = await (self._wait(words, waiting, replicas) if waiting else self._send(words, replicas))
            if grant and outcome.reply[0] == 1 and outcome.confirmations < replicas:
                await grant.give_back()
                raise _why_unconfirmed(outcome, replicas)
        except (Exception, GeneratorExit):
            raise
        except BaseException:
            if grant:
                await self._io.despite_cancellation(self._abandon(grant))
            raise
        return outcome.reply

    async def _abandon(self, grant: Grant) -> None:
        """The call was interrupted, and may have been granted."""
        # Its connection closes first. Until the server has seen that, it can still grant the call,
        # which it will have by the time it gets a second release.
        await self._io.sleep(0)
        try:
            if not await grant.give_back():
                await grant.give_back()
        except RedisError as error:
            log.warning("a cancelled call is not given back yet: %s", error)
            release_later(self._io, grant.give_back, seconds(grant.lasts), was_granted=False)

    def _exchange(self, replicas: int, wait_s: float = 0) -> Exchange:
        return Exchange(wait_s, replicas, self._settings.replica_timeout_ms if replicas else 0)

    async def _send(self, words: Words, replicas: int, is_resend: bool = False) -> Outcome:
        if not replicas:
            return Outcome(await self._call(*words, is_resend=is_resend))
        try:
            return await self._send_direct(words, self._exchange(replicas), is_resend)
        except KnownOutage:
            raise
        except Unavailable:
            # An ordinary call has the client's retries, and makes it find a new primary.
            with suppress(ResponseError):
                await self._call("RL.INFO", words[1], is_resend=True)
        return await self._send_direct(words, self._exchange(replicas), is_resend=True)

    async def _send_direct(self, words: Words, exchange: Exchange, is_resend: bool) -> Outcome:
        outcome: Outcome = await self._link.call_direct(*words, exchange=exchange, is_resend=is_resend)
        # A failover may have lost such a commit, so it must be sent again.
        if words[0] == "RL.COMMIT" and _is_outage(outcome.wait_error):
            raise Unavailable(str(outcome.wait_error))
        return outcome

    async def _wait(self, words: Words, waiting: Waiting, replicas: int) -> Outcome:
        """Blocks on the server if a connection is free for that, and polls if not."""
        started_at, waited_s = time.monotonic(), 0.0
        connections, outages_in_a_row = self._link.waiting_connections(), 0
        is_resend = False
        while waited_s < waiting.longest_s:
            # One outage may be only a cut connection. After two, the client's own retries must decide.
            may_block = outages_in_a_row < 2 and connections.acquire(blocking=False)
            try:
                if may_block:
                    exchange = self._exchange(replicas, waiting.longest_s - waited_s)
                    return await self._send_direct(waiting.words_after(waited_s), exchange, is_resend)
                outcome = await self._send(words, replicas, is_resend)
                if outcome.reply[0] == 1 or not waiting.is_worth_polling(outcome.reply, waited_s):
                    return outcome
                outages_in_a_row = 0
            except PoolFull:
                outages_in_a_row = 0
            except (TimedOut, Overloaded):
                if time.monotonic() - started_at >= waiting.longest_s:
                    raise
                outages_in_a_row = 0
            except Unavailable as outage:
                if not may_block or isinstance(outage, KnownOutage):
                    raise
                outages_in_a_row += 1
            finally:
                if may_block:
                    connections.release()
            is_resend = True
            # Sent again this soon, a call that lost its connection keeps its place.
            pause_s = 0 if outages_in_a_row else random.uniform(*POLL_EVERY_S)
            await self._io.sleep(min(pause_s, max(started_at + waiting.longest_s - time.monotonic(), 0)))
            waited_s = time.monotonic() - started_at
        return await self._send(words, replicas, is_resend)

    async def _finish(self, command: str, key: Word, *words: Word) -> bool | None:
        """Whether the owner held its lease. None if that is not known, since a resent call gets a 0."""
        counted = CountedCommand(command)
        replicas = self._settings.replicas if command == "RL.COMMIT" else 0
        with self._io.unfinished.counting():
            had_lease, confirmations, wait_error = await self._send([counted, key, *words], replicas)
        # The work is done, so there is nothing to give back.
        if had_lease and confirmations < replicas:
            why = wait_error or f"only {confirmations} of {replicas} replicas confirmed it"
            log.warning("%r is committed, but %s", key, why)
        return None if counted.was_resent and not had_lease else bool(had_lease)
