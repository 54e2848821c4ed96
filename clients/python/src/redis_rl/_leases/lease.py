"""A block that holds a lease, and renews it in the background."""

import inspect
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._arguments import Name
from .._commands import Commands
from .._durations import Duration, lease_seconds, seconds
from .._errors import KnownOutage, LeaseLost, ModuleMissing, Unavailable
from .._names import new_owner
from .._observer import log, tell
from .._runtime.io import Blocking, Job
from .._transport.calls import Grant, Question
from .._transport.retries import RETRIES_PER_LEASE, release_later
from .block import Block

OnLost = Callable[[], object] | None

RENEWALS_PER_LEASE = 3


class Lease(Block):
    def __init__(self, commands: Commands, key: Name, lease: Duration, on_lost: OnLost) -> None:
        super().__init__(commands)
        if on_lost and isinstance(self._io, Blocking) and inspect.iscoroutinefunction(on_lost):
            raise TypeError("on_lost may be async only with AsyncRL")
        self._on_lost = on_lost
        # Several threads may find the loss, and each of these lets only the first tell of it.
        self._reports_left, self._losses_left = threading.Lock(), threading.Lock()
        self.key = key
        self._take_new_names()
        self._hold_id: str | None = None
        self._lease_s = lease_seconds(lease)
        # On this machine's clock, counted from before the call that confirmed it was sent.
        self._confirmed_until = 0.0
        # What the block's call may have been given.
        self._grant: Grant | None = None
        self._was_granted = False
        self._is_known_lost = False
        self._over = self._io.Signal()

    @property
    def lost(self) -> bool:
        """Whether the server has said so, or has not confirmed the lease in time."""
        return self._is_known_lost or time.monotonic() >= self._confirmed_until

    def check(self) -> None:
        """Raises LeaseLost if the lease is lost."""
        if self.lost:
            raise LeaseLost(self.key)

    def _take_new_names(self) -> None:
        self.owner = new_owner(self._commands._settings.label)

    @abstractmethod
    async def _acquire(self) -> bool:
        """Whether there is now a lease to hold."""

    def _ask(self, question: Question) -> Job[Any]:
        self._words, self._grant = question.words, question.grant
        return self._commands._decide(question)

    async def _enter(self) -> None:
        asked_at = self._asked_at = time.monotonic()
        if not await self._acquire():
            return
        self._was_granted, self._confirmed_until = True, asked_at + self._lease_s
        # After a wait, the lease began at a moment that this side does not know.
        if time.monotonic() - asked_at > self._lease_s / RENEWALS_PER_LEASE:
            await self._renew()
            self.check()
        due_at = time.monotonic() + self._lease_s / RENEWALS_PER_LEASE
        self._io.spawn_by(due_at, lambda: self._keep_renewing(due_at), self._over)
        if self._on_lost:
            self._io.spawn(self._watch())

    async def _undo_entry(self, error: BaseException) -> None:
        self._over.set()
        if not self._grant or not self._grant.may_be_held:
            return
        if not isinstance(error, Unavailable):
            await self._io.despite_cancellation(self._commands._abandon(None, self._grant))
        elif self._was_granted or not isinstance(error, KnownOutage):
            release_later(self._io, self._grant.give_back, seconds(self._grant.lasts), self._was_granted)

    async def _watch(self) -> None:
        """Apart from the renewals, which may hang in a call just when it matters."""
        while not self.lost and not await self._over.comes_within(self._confirmed_until - time.monotonic()):
            pass
        if self._is_known_lost or not self._over.is_set():
            self._lose()
            await self._report_loss()

    async def _report_loss(self) -> None:
        if self._on_lost and not self._is_inherited and self._reports_left.acquire(blocking=False):
            stopping = self._on_lost()
            if inspect.isawaitable(stopping):
                await stopping

    def _find_lost(self) -> None:
        """For a loss that shows only when the block ends."""
        self._lose()
        if self._on_lost:
            self._io.spawn(self._report_loss())

    async def _give_up_locks(self) -> None:
        was_in_doubt = self.lost
        self._over.set()
        self._judge(await self._release(), was_in_doubt)

    def _judge(self, was_held: bool | None, was_in_doubt: bool) -> None:
        if was_in_doubt if was_held is None else not was_held:
            self._find_lost()

    async def _send_renewal(self) -> int:
        return await self._commands.extend(self.key, self.owner, self._lease_s)

    async def _send_release(self) -> bool | None:
        words = ("ID", self._hold_id) if self._hold_id else ()
        return await self._commands._finish("RL.RELEASE", self.key, self.owner, *words, tells_loss=True)

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        left_ms = await self._send_renewal()
        if left_ms > 0:
            self._confirmed_until = asked_at + left_ms / 1_000
        elif not self._over.is_set():
            self._lose()

    def _lose(self) -> None:
        if self._losses_left.acquire(blocking=False):
            tell(self._commands._settings.observer, self._words, self._asked_at, "lost")
        self._is_known_lost = True
        self._over.set()

    async def _keep_renewing(self, first_at: float) -> None:
        pause_s = max(first_at - time.monotonic(), 0)
        while not await self._over.comes_within(pause_s) and not self._is_inherited:
            pause_s = self._lease_s / RETRIES_PER_LEASE
            # A cluster client also raises errors that are not redis-py's, and none may end the renewing.
            with suppress(Exception):
                await self._renew()
                pause_s = self._lease_s / RENEWALS_PER_LEASE

    async def _release(self) -> bool | None:
        """Whether the lease was still held, or None if that is not known."""
        try:
            return await self._send_release()
        except (Unavailable, ModuleMissing) as outage:
            log.warning("%r is not released yet: %s", self.key, outage)
            release_later(self._io, self._send_release, self._lease_s, was_granted=True)
            return None
