"""What all commands share: waiting, confirmation by replicas, and giving back what nobody will use."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from redis import RedisError, ResponseError

from .._arguments import Name, Word
from .._durations import seconds
from .._errors import ModuleMissing, NotReplicated, PoolFull, Unavailable, Unsure, WaitFull, may_have_run
from .._observer import Observer, log, tell
from .._runtime.fork import PerProcess
from .._runtime.io import IO, Job
from .calls import Grant, Question, Waiting, Words
from .direct import Exchange
from .link import Link
from .refusals import RefusalMemory
from .replicas import Replicas
from .retries import release_later
from .waiting import WaitingCall

# Of calls whose inbox is gone.
RESENDS_AT_ONCE = 64
# After this long without a read, the server closes an inbox and drops its waiters.
INBOX_PATIENCE_S = 5
# Threads and event loops share what closing waits for, so there is no one signal for its end.
CHECK_IF_QUIET_EVERY_S = 0.01

WhenDown = Literal["allow", "refuse"]
_ALONE = Exchange()


@dataclass(frozen=True)
class Settings:
    when_down: WhenDown
    label: str | None
    replicas: int | None
    replica_timeout_ms: int
    refusals: RefusalMemory | None
    observer: Observer | None


class Caller:
    def __init__(self, io: IO, link: Link, settings: Settings) -> None:
        self._io = io
        self._link = link
        self._call = link.call
        self._settings = settings
        self._replicas = Replicas(link, settings.replicas, settings.replica_timeout_ms)
        self._resends = PerProcess(partial(io.Gate, RESENDS_AT_ONCE))

    async def _wait_until_quiet(self, sleep: Callable[[float], Awaitable[None]]) -> None:
        """A read that the user's closing of the client cut off would make the client connect again."""
        # A task that has just been started or cancelled gets its turn first.
        await sleep(CHECK_IF_QUIET_EVERY_S)
        while self._io.unfinished or self._link.inbox().has_a_needless_read:
            await sleep(CHECK_IF_QUIET_EVERY_S)

    def _decide(self, question: Question) -> Job[Any]:
        """Gives the reply, or None if the call goes through unchecked."""
        return self._answer_observed(question) if self._settings.observer else self._answer(question)

    async def _answer_observed(self, question: Question) -> Any:
        note = partial(tell, self._settings.observer, question.words, time.monotonic())
        try:
            reply = await self._answer(question)
        except Unavailable:
            note("unavailable")
            raise
        allows = 0 if question.words[0] == "CL.THROTTLE" else 1
        note("unchecked" if reply is None else "allowed" if reply[0] == allows else "refused")
        return reply

    async def _answer(self, question: Question) -> Any:
        words, waiting, grant, may_go_unchecked, may_be_resent = question
        try:
            if not may_be_resent:
                return (await self._link.call_direct(*words, exchange=_ALONE)).replies[0]
            if waiting or grant:
                return await self._wait_and_confirm(words, waiting, grant)
            return await (self._link.call_in_a_batch if may_go_unchecked else self._call)(*words)
        except Unavailable as outage:
            # Any flood can fill a pool or slow this process down, so that must not lift the limit.
            is_flood = isinstance(outage, PoolFull | Unsure | WaitFull)
            if not may_go_unchecked or self._settings.when_down == "refuse" or is_flood:
                raise
            log.warning("%s goes through unchecked: %s", words[0], outage)
            return None

    async def _wait_and_confirm(self, words: Words, waiting: Waiting | None, grant: Grant | None) -> Any:
        """Whatever else is raised meanwhile, only an outage can leave a grant behind."""
        # The question comes first, so that a failover cannot slip in between the grant and its answer.
        replicas = await self._replicas_for(grant)
        call = None
        if waiting:
            call = WaitingCall(self._io, self._link, waiting, self._settings.label, self._resends.get)
        is_granted = False
        try:
            if grant:
                grant.may_be_held = True
            reply = await (call.answer() if call else self._call(*words))
            if grant:
                is_granted = grant.may_be_held = reply[0] == 1
                if is_granted and call and call.has_been_queued:
                    replicas = await self._replicas_for(grant)
                if is_granted and replicas and grant.lease:
                    await self._replicas.confirm(["RL.EXTEND", *grant.lease, "1ms"], replicas)
            return reply
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, Unavailable) and not is_granted:
                if call and call.may_be_queued and may_have_run(error):
                    release_later(self._io, call.cancel, INBOX_PATIENCE_S, was_granted=False)
            elif isinstance(error, RedisError) and not is_granted and not (call and call.may_be_queued):
                if grant:
                    grant.may_be_held = False
            elif call or grant:
                await self._io.despite_cancellation(self._abandon(call, grant))
            raise

    async def _replicas_for(self, grant: Grant | None) -> int:
        return await self._replicas.needed(grant.lease[0], grant.is_exclusive) if grant and grant.lease else 0

    async def _abandon(self, call: WaitingCall | None, grant: Grant | None) -> None:
        """Nobody will use the call. It may be queued, and it may have been granted."""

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
            log.warning("an abandoned call is not given back yet: %s", error)
            if isinstance(error, Unavailable | ModuleMissing):
                lasts_s = seconds(grant.lasts) if grant else 0
                release_later(self._io, give_up, max(lasts_s, INBOX_PATIENCE_S), was_granted=False)
        if grant:
            grant.may_be_held = False

    async def _cancel(self, call: WaitingCall) -> None:
        try:
            await call.cancel()
        except ResponseError:
            # An error can be the call's own answer, which must not hold up the giving back.
            log.debug("RL.CANCEL has answered with an error", exc_info=True)
        call.may_be_queued = False

    async def _send_and_count(self, words: Words) -> tuple[Any, bool]:
        """Gives the reply, and whether the server may have run the call twice.

        The client resends in silence, so it gets the call only after a direct sending has failed.
        """
        try:
            (reply,), may_have_run_twice = await self._link.call_direct(*words, exchange=_ALONE)
            return reply, may_have_run_twice
        except Unavailable as outage:
            may_have_run_twice = may_have_run(outage)
        return await self._call(*words, is_resend=True), may_have_run_twice

    async def _finish(self, command: str, key: Word, *words: Word, tells_loss: bool = False) -> bool | None:
        """Whether the owner held its lease.

        A resent call gets a 0 too. With `tells_loss`, such a 0 becomes None, for "not known".
        """
        with self._io.unfinished:
            if not tells_loss or not self._link.is_direct_alike:
                return bool(await self._call(command, key, *words))
            was_held, may_have_run_twice = await self._send_and_count([command, key, *words])
        return None if may_have_run_twice and not was_held else bool(was_held)

    async def _commit(
        self, key: Name, *words: Word, is_request: bool, tells_loss: bool = False
    ) -> bool | None:
        """As `_finish`. An outage of the confirmation is raised, since the commit may be lost."""
        with self._io.unfinished:
            replicas = await self._replicas.needed(key, is_request, is_commit=True)
            was_held = await self._finish("RL.COMMIT", key, *words, tells_loss=tells_loss)
            try:
                if was_held and replicas:
                    await self._replicas.confirm(["RL.COMMIT", key, *words], replicas)
            except (NotReplicated, ResponseError) as error:
                # The work is done, so there is nothing to give back.
                log.warning("%r is committed, but a failover could lose that: %s", key, error)
        return was_held
