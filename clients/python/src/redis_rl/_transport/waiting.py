"""One call that waits, from its first sending to its answer."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from .._arguments import Word
from .._errors import (
    KnownOutage,
    Overloaded,
    PoolFull,
    TimedOut,
    Unavailable,
    WaitFull,
    is_from_the_server,
    may_have_run,
)
from .._runtime.io import IO, Job
from .calls import Grant, Outcome, Waiting, Words
from .inbox import Ticket
from .link import Link
from .retries import Backoff


class SendCall(Protocol):
    """Sends the call, and lets replicas confirm it if they are to."""

    async def __call__(self, words: Words, *, is_resend: bool, blocks_s: float = 0) -> Outcome: ...


def _is_queued(reply: Any) -> bool:
    return bool(reply[1] == b"queued")


class WaitingCall:
    def __init__(
        self,
        io: IO,
        link: Link,
        waiting: Waiting,
        grant: Grant | None,
        label: str | None,
        send: SendCall,
        check_the_inbox: Callable[[Word | None, bool], Job[bool]],
        resends: Any,
    ) -> None:
        """`resends` is the Gate of the calls whose inbox is gone."""
        self._io, self._link, self._waiting, self._grant = io, link, waiting, grant
        self._send, self._check_the_inbox, self._resends = send, check_the_inbox, resends
        self._inbox = link.inbox()
        self._name = self._inbox.name(label)
        self._backoff = Backoff()
        # The server's first `queued` sets it anew, and for good.
        self._deadline = time.monotonic() + waiting.longest_s
        self._has_been_queued = False
        self._was_resent = False
        # Whether the next sending goes out even in a known outage.
        self._is_resend = False
        # Whether the server may know the present tag.
        self.may_be_queued = False

    @property
    def _left_s(self) -> float:
        return self._deadline - time.monotonic()

    async def answer(self) -> Outcome:
        while True:
            ticket = self._inbox.register()
            self._tag = ticket.tag
            self._words = self._waiting.words_with(["INBOX", self._name, ticket.tag])
            self._is_tag_queued = self._is_wait_over = False
            try:
                outcome = await self._answer_under(ticket)
            finally:
                self._inbox.unregister(ticket)
            self.may_be_queued = False
            if outcome is None:
                await self._pause()
            elif not await self._starts_again(outcome.reply):
                return outcome

    async def cancel(self) -> Any:
        """Ends the wait on the server. Gives the call's answer, or None if the tag is not known there."""
        return await self._link.call("RL.CANCEL", self._words[1], self._name, self._tag, is_resend=True)

    async def _starts_again(self, reply: Any) -> bool:
        if not self._is_tag_queued or not self._waiting.has_lapsed(reply):
            return False
        return await self._waiting.prepare_to_start_again() and self._left_s > 0

    async def _answer_under(self, ticket: Ticket) -> Outcome | None:
        """None if the tag is spent, and the call must go on under a new one."""
        while True:
            self._is_wait_over = self._is_wait_over or ticket.is_told
            ticket.is_told = False
            try:
                outcome = await self._send_in_turn(ticket)
            except WaitFull:
                raise
            except Unavailable as outage:
                if not self._has_been_queued:
                    await self._prepare_to_resend_or_raise(outage)
                    continue
                if self._left_s <= 0:
                    if cancelled := await self._take_answer():
                        return cancelled
                    raise
                if self._is_wait_over or (self.may_be_queued and is_from_the_server(outage)):
                    try:
                        return await self._take_early_answer()
                    except Unavailable as second_outage:
                        # The tag would repeat an error that it has collected.
                        if is_from_the_server(second_outage):
                            return None
                await self._pause()
                continue

            if not _is_queued(outcome.reply):
                return outcome
            await self._sleep(ticket, *outcome.reply[2:])
            # If the server has lost the call, the next sending does not wait.
            if self._left_s <= 0 and not ticket.is_told and (cancelled := await self._take_answer()):
                return cancelled

    async def _send_in_turn(self, ticket: Ticket) -> Outcome:
        if not ticket.is_displaced:
            return await self._send_once()
        async with self._resends:
            outcome = await self._send_once()
        ticket.is_displaced = False
        return outcome

    async def _send_once(self) -> Outcome:
        is_resend, self._is_resend = self._is_resend, False
        if not self._has_been_queued and not self._inbox.is_usable:
            is_usable = self._inbox.is_usable is None and await self._check_the_inbox(
                self._words[1], is_resend
            )
            if not is_usable:
                words = self._waiting.words_with([])
                return await self._send(words, is_resend=is_resend, blocks_s=self._waiting.longest_s)
        was_known, self.may_be_queued = self.may_be_queued, True
        try:
            return await self._send(self._words, is_resend=is_resend)
        except Unavailable as outage:
            # Cancelling a tag that the server has never had would only use up its room for waiters.
            self.may_be_queued = was_known or may_have_run(outage)
            raise

    async def _prepare_to_resend_or_raise(self, outage: Unavailable) -> None:
        """A call that has no place yet meets an outage as any other call does."""
        if isinstance(outage, PoolFull) and self._left_s > 0:
            await self._pause()
        elif isinstance(outage, KnownOutage | TimedOut | Overloaded | PoolFull) or self._was_resent:
            raise outage
        elif self._inbox.is_usable is False:
            # A blocking call has been sent twice already.
            raise outage
        else:
            # One failure may be only a cut connection, which has swallowed the `queued`.
            self._was_resent = self._is_resend = True

    async def _sleep(self, ticket: Ticket, inbox_id: bytes, wait_left_ms: int) -> None:
        # A server that has lost the call starts its wait afresh.
        if not self._has_been_queued:
            self._deadline = time.monotonic() + wait_left_ms / 1_000
        self._has_been_queued = self._is_tag_queued = True
        self._is_wait_over = False
        bell = self._io.Bell()
        await self._inbox.sleep(ticket, bell, inbox_id, self._link.read_inbox, self._words[1], self._left_s)

    async def _take_early_answer(self) -> Outcome | None:
        """None if cancelling has only cut the wait short."""
        outcome = await self._take_answer()
        return outcome if outcome and (self._is_wait_over or outcome.reply[0] == 1) else None

    async def _take_answer(self) -> Outcome | None:
        if (reply := await self.cancel()) is None:
            return None
        if reply[0] != 1 or not (self._grant and self._grant.has_a_lease):
            return Outcome(reply)
        # Only collecting renews a lease, and lets replicas confirm it.
        try:
            collected = await self._send(self._words, is_resend=True)
        except Unavailable as outage:
            return Outcome(reply, wait_error=outage)
        return None if _is_queued(collected.reply) else collected

    async def _pause(self) -> None:
        await self._io.sleep(max(min(self._backoff.next_s(), self._left_s), 0))
