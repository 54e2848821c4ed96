"""What all commands share: waiting, and confirmation by replicas."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from redis import ResponseError

from ._arguments import CountedCommand, Word
from ._direct import Exchange
from ._durations import Duration, duration, wait_seconds
from ._errors import NotReplicated, PoolFull, TimedOut, Unavailable
from ._io import IO, Job
from ._link import Link
from ._refusals import RefusalMemory

log = logging.getLogger("redis_rl")

# Between two tries of a caller that may not block.
POLL_EVERY_S = (0.05, 0.5)

WhenDown = Literal["allow", "refuse"]
# A command's name and its arguments.
Words = Sequence[Word | None]
GiveBack = Callable[[], Job[object]]


@dataclass(frozen=True)
class Settings:
    when_down: WhenDown
    label: str | None
    replicas: int
    replica_timeout_ms: int
    refusals: RefusalMemory | None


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


class Caller:
    def __init__(self, io: IO, link: Link, settings: Settings) -> None:
        self._io = io
        self._link = link
        self._call = link.call
        self._settings = settings

    async def _decide(self, words: Words, waiting: Waiting | None, give_back: GiveBack | None = None) -> Any:
        """`words` do not wait. A call with `give_back` grants something that replicas must confirm."""
        replicas = self._settings.replicas if give_back else 0
        sending = self._wait(words, waiting, replicas) if waiting else self._send(words, replicas)
        reply, confirmations = await sending
        if give_back and reply[0] == 1 and confirmations < replicas:
            await give_back()
            raise NotReplicated(f"{confirmations} of {replicas} replicas confirmed the grant in time")
        return reply

    def _exchange(self, replicas: int, wait_s: float = 0) -> Exchange:
        return Exchange(wait_s, replicas, self._settings.replica_timeout_ms if replicas else 0)

    async def _send(self, words: Words, replicas: int) -> Any:
        """Gives the reply, and how many replicas have confirmed it."""
        if not replicas:
            return await self._call(*words), 0
        with suppress(Unavailable):
            return await self._link.call_direct(*words, exchange=self._exchange(replicas))
        # An ordinary call has the client's retries, and makes it find a new primary.
        with suppress(ResponseError):
            await self._call("RL.INFO", words[1])
        return await self._link.call_direct(*words, exchange=self._exchange(replicas))

    async def _wait(self, words: Words, waiting: Waiting, replicas: int) -> Any:
        """Blocks on the server if a connection is free for that, and polls if not."""
        started_at, waited_s = time.monotonic(), 0.0
        connections, outages_in_a_row = self._link.waiting_connections(), 0
        while waited_s < waiting.longest_s:
            # One outage may be only a cut connection. After two, the client's own retries must decide.
            may_block = outages_in_a_row < 2 and connections.acquire(blocking=False)
            try:
                if may_block:
                    exchange = self._exchange(replicas, waiting.longest_s - waited_s)
                    return await self._link.call_direct(*waiting.words_after(waited_s), exchange=exchange)
                reply, confirmations = await self._send(words, replicas)
                if reply[0] == 1 or not waiting.is_worth_polling(reply, waited_s):
                    return reply, confirmations
                outages_in_a_row = 0
            except PoolFull:
                outages_in_a_row = 0
            except TimedOut:
                if time.monotonic() - started_at >= waiting.longest_s:
                    raise
                outages_in_a_row = 0
            except Unavailable:
                if not may_block:
                    raise
                outages_in_a_row += 1
            finally:
                if may_block:
                    connections.release()
            # Sent again this soon, a call that lost its connection keeps its place.
            pause_s = 0 if outages_in_a_row else random.uniform(*POLL_EVERY_S)
            await self._io.sleep(min(pause_s, max(started_at + waiting.longest_s - time.monotonic(), 0)))
            waited_s = time.monotonic() - started_at
        return await self._send(words, replicas)

    async def _finish(self, command: str, key: Word, *words: Word) -> bool | None:
        """Whether the owner held its lease. None if that is not known, since a resent call gets a 0."""
        counted = CountedCommand(command)
        replicas = self._settings.replicas if command == "RL.COMMIT" else 0
        had_lease, confirmations = await self._send([counted, key, *words], replicas)
        # The work is done, so there is nothing to give back.
        if had_lease and confirmations < replicas:
            log.warning(
                "%r is committed, but only %d of %d replicas confirmed it", key, confirmations, replicas
            )
        return None if counted.was_resent and not had_lease else bool(had_lease)
