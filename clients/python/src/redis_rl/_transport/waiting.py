"""One call that waits, from its first sending to its answer."""

import time
from collections.abc import Callable
from typing import Any

from redis import ResponseError

from .._errors import (
    KnownOutage,
    PoolFull,
    TimedOut,
    Unavailable,
    Unsure,
    WaitFull,
    is_from_the_server,
    may_have_run,
)
from .._runtime.io import IO
from .calls import Waiting
from .inbox import Waiter
from .link import Link
from .retries import Backoff


def _is_queued(reply: Any) -> bool:
    return bool(reply[1] == b"queued")


class WaitingCall:
    def __init__(
        self, io: IO, link: Link, waiting: Waiting, label: str | None, resends: Callable[[], Any]
    ) -> None:
        """`resends` gives the Gate of the calls whose inbox is gone."""
        self._io, self._link, self._waiting, self._resends = io, link, waiting, resends
        self._inbox = link.inbox()
        self._name = self._inbox.name(label)
        self._backoff = Backoff()
        # The server's first `queued` sets it anew, and for good.
        self._deadline = time.monotonic() + waiting.longest_s
        self.has_been_queued = False
        self._was_resent = False
        # Whether the next sending goes out even in a known outage.
        self._is_resend = False
        # Whether the server may know the present tag.
        self.may_be_queued = False

    @property
    def _left_s(self) -> float:
        return self._deadline - time.monotonic()

    async def answer(self) -> Any:
        while True:
            waiter = self._inbox.register()
            self._tag = waiter.tag
            self._words = self._waiting.words_with(["INBOX", self._name, waiter.tag])
            self._is_tag_queued = self._is_wait_over = False
            try:
                reply = await self._answer_under(waiter)
            finally:
                self._inbox.unregister(waiter)
            self.may_be_queued = False
            if reply is None:
                await self._pause()
            elif not await self._starts_again(reply):
                return reply

    async def cancel(self) -> Any:
        """Ends the wait on the server. Gives the call's answer, or None if the tag is not known there."""
        return await self._link.call("RL.CANCEL", self._words[1], self._name, self._tag, is_resend=True)

    async def _starts_again(self, reply: Any) -> bool:
        if not self._is_tag_queued or not self._waiting.has_lapsed(reply):
            return False
        return await self._waiting.prepare_to_start_again() and self._left_s > 0

    async def _answer_under(self, waiter: Waiter) -> Any:
        """None if the tag is spent, and the call must go on under a new one."""
        while True:
            self._is_wait_over = self._is_wait_over or waiter.is_told
            waiter.is_told = False
            try:
                reply = await self._send_in_turn(waiter)
            except WaitFull:
                raise
            except Unavailable as outage:
                if not self.has_been_queued:
                    await self._prepare_to_resend_or_raise(outage)
                    continue
                if self._left_s <= 0:
                    if cancelled := await self.cancel():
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

            if not _is_queued(reply):
                return reply
            await self._sleep(waiter, *reply[2:])
            if waiter.failure:
                raise type(waiter.failure)(*waiter.failure.args)
            # If the server has lost the call, the next sending does not wait.
            if self._left_s <= 0 and not waiter.is_told and (cancelled := await self.cancel()):
                return cancelled

    async def _send_in_turn(self, waiter: Waiter) -> Any:
        if not waiter.is_displaced:
            return await self._send_once()
        async with self._resends():
            reply = await self._send_once()
        waiter.is_displaced = False
        return reply

    async def _send_once(self) -> Any:
        is_resend, self._is_resend = self._is_resend, False
        was_known, self.may_be_queued = self.may_be_queued, True
        try:
            return await self._link.call(*self._words, is_resend=is_resend)
        except ResponseError:
            self.may_be_queued = was_known and not self._is_wait_over
            raise
        except Unavailable as outage:
            # Cancelling a tag that the server has never had would only use up its room for waiters.
            self.may_be_queued = was_known or may_have_run(outage)
            raise

    async def _prepare_to_resend_or_raise(self, outage: Unavailable) -> None:
        """A call that has no place yet meets an outage as any other call does."""
        if isinstance(outage, PoolFull) and self._left_s > 0:
            await self._pause()
        elif isinstance(outage, KnownOutage | TimedOut | Unsure | PoolFull) or self._was_resent:
            raise outage
        else:
            # One failure may be only a cut connection, which has swallowed the `queued`.
            self._was_resent = self._is_resend = True

    async def _sleep(self, waiter: Waiter, inbox_id: bytes, wait_left_ms: int) -> None:
        # A server that has lost the call starts its wait afresh.
        if not self.has_been_queued:
            self._deadline = time.monotonic() + wait_left_ms / 1_000
        self.has_been_queued = self._is_tag_queued = True
        self._is_wait_over = False
        bell = self._io.Bell()
        await self._inbox.sleep(waiter, bell, inbox_id, self._link.read_inbox, self._words[1], self._left_s)

    async def _take_early_answer(self) -> Any:
        """None if cancelling has only cut the wait short."""
        reply = await self.cancel()
        return reply if reply and (self._is_wait_over or reply[0] == 1) else None

    async def _pause(self) -> None:
        await self._io.sleep(max(min(self._backoff.next_s(), self._left_s), 0))
