"""`with rl.reserve(...)`."""

import time
from contextlib import suppress

from redis import RedisError

from .._arguments import Count, Name
from .._commands import Commands
from .._commands.limits import cost_words, limit_reply
from .._durations import SHORTEST_S, Duration, seconds
from .._errors import ModuleMissing, RateLimited, Unavailable
from .._names import new_receipt
from .._observer import log
from .._replies import LimitReply
from .._rule import Rules, locks_among
from .._transport.calls import Words
from .._transport.direct import Exchange
from .._transport.retries import RETRIES_PER_LEASE, keep_trying
from .block import ErrorType
from .lease import RENEWALS_PER_LEASE, Lease, OnLost

# Of a reservation that is never settled. Its receipt only has to outlast a resend.
RECEIPT_TTL_S = 60


class Reservation(Lease):
    """Its lease is that of its locks. Without a LOCK rule it has none, and is never lost."""

    reply: LimitReply

    def __init__(
        self,
        commands: Commands,
        rules: Rules,
        ttl: Duration,
        receipt: Name | None,
        on_lost: OnLost = None,
        *,
        wait: Duration | None = None,
        priority: int | None = None,
    ) -> None:
        if not rules:
            raise ValueError("a reservation needs at least one rule")
        self._rules, self._ttl, self._given_receipt = dict(rules), ttl, receipt
        self._wait, self._priority = wait, priority
        self._locks = locks_among(rules)
        self._real_costs: dict[str, Count] = {}
        self._holds_slots = False
        self._may_have_released = False
        # The receipt is needed until then, also after the slots are free or lost.
        self._ended = commands._io.Signal()
        super().__init__(commands, next(iter(self._locks or rules)), self._shortest_lease_s(), on_lost)

    def _shortest_lease_s(self) -> float:
        return max(min((lock.span_s for lock in self._locks.values()), default=0), SHORTEST_S)

    def _take_new_names(self) -> None:
        label = self._commands._settings.label
        self.receipt = self._given_receipt or new_receipt(next(iter(self._rules)), label)

    def _take_new_receipt(self) -> Name:
        self._take_new_names()
        return self.receipt

    @property
    def lost(self) -> bool:
        """Whether one of its locks is lost."""
        return bool(self._locks) and super().lost

    @property
    def choice(self) -> str | None:
        """The choice that was granted, if the rules have choices."""
        return self.reply.choice

    @property
    def fences(self) -> dict[str, int]:
        """The fence of each of its locks, by key."""
        return {
            key: rule.fence for key, rule in zip(self._rules, self.reply.rules, strict=False) if rule.fence
        }

    def report(self, key: str, real_cost: Count) -> None:
        """Notes that `key` was really used for `real_cost`. That is settled however the block ends."""
        if key not in self._rules or key in self._locks or not self._rules[key].belongs_to(self.choice):
            raise KeyError(f"{key!r} is not in the reservation, is a lock, or belongs to another choice")
        self._real_costs[key] = real_cost

    async def _acquire(self) -> bool:
        take_new_receipt = None if self._given_receipt else self._take_new_receipt
        question = self._commands._reserve_question(
            self.receipt, self._ttl, self._rules, self._wait, self._priority, take_new_receipt
        )
        self.reply = limit_reply(await self._ask(question), question.words)
        if not self.reply:
            raise RateLimited(self.reply)
        self._locks = {key: lock for key, lock in self._locks.items() if lock.belongs_to(self.choice)}
        self.key, self._lease_s = next(iter(self._locks), self.key), self._shortest_lease_s()
        return bool(self._locks)

    async def _enter(self) -> None:
        await super()._enter()
        self._holds_slots = bool(self._locks)
        if not self.reply.unchecked:
            self._receipt_ends_by = time.monotonic() + seconds(self._ttl)
            due_at = time.monotonic() + seconds(self._ttl) / RENEWALS_PER_LEASE
            self._io.spawn_by(due_at, lambda: self._keep_the_receipt(due_at), self._ended)

    async def _undo_entry(self, error: BaseException) -> None:
        self._ended.set()
        # After an outage, a caller who names the receipt may send it again, and that call must stay charged.
        if self._locks or not self._given_receipt or not isinstance(error, Unavailable):
            await super()._undo_entry(error)

    async def _keep_the_receipt(self, first_at: float) -> None:
        ttl_s, pause_s = seconds(self._ttl), first_at - time.monotonic()
        while not await self._ended.comes_within(pause_s) and not self._is_inherited:
            pause_s = ttl_s / RETRIES_PER_LEASE
            with suppress(Exception):
                if not await self._commands.extend(self.receipt, self.receipt, ttl_s):
                    return
                self._receipt_ends_by = time.monotonic() + ttl_s
                pause_s = ttl_s / RENEWALS_PER_LEASE

    async def _send_renewal(self) -> int:
        locks = self._locks.items()
        return min([await self._commands.extend(key, self.receipt, lock.span_s) for key, lock in locks])

    async def _send_release(self) -> bool | None:
        # Unlike a settlement, a release tells whether the lock was still held.
        were_held = [
            await self._commands._finish("RL.RELEASE", key, self.receipt, tells_loss=True)
            for key in self._locks
        ]
        if False in were_held and not self._may_have_released:
            return False
        return True if all(were_held) else None

    async def _free_slots(self) -> None:
        if self._holds_slots:
            self._holds_slots = False
            await self._give_up_locks()

    async def _exit(self, error_type: ErrorType) -> None:
        self._ended.set()
        if not await self._end_in_one_round_trip():
            try:
                await self._settle()
            finally:
                await self._free_slots()
        if self._is_known_lost and not error_type:
            self.check()

    async def _end_in_one_round_trip(self) -> bool:
        """False if the steps must be taken one by one, with the client's retries."""
        if not self._holds_slots or not self._commands._link.is_direct_alike:
            return False
        releases: list[Words] = [("RL.RELEASE", key, self.receipt) for key in self._locks]
        # The settlement comes first, so that the next holder of a slot finds the refund.
        settlements: list[Words] = [("RL.SETTLE", self.receipt, *cost_words(self._real_costs))]
        first, *followers = settlements + releases if self._real_costs else releases
        was_in_doubt = self.lost
        # A renewal that comes after the release would look like a loss.
        self._over.set()
        try:
            replies, was_resent = await self._commands._link.call_direct(
                *first, exchange=Exchange(lambda: followers)
            )
        except RedisError:
            self._may_have_released = True
            return False
        self._holds_slots = False
        if self._real_costs:
            self._note_settlement(replies[0])
        were_held = all(replies[-len(releases) :])
        self._judge(None if was_resent and not were_held else were_held, was_in_doubt)
        return True

    async def _settle(self) -> None:
        if not self._real_costs or self.reply.unchecked:
            return
        try:
            await self._send_settlement()
        except (Unavailable, ModuleMissing) as outage:
            log.warning("%r is not settled yet: %s", self.receipt, outage)
            # A receipt can last for hours, which is too long to hold up the caller.
            self._io.spawn_finishing(self._keep_settling())

    async def _send_settlement(self) -> None:
        self._note_settlement(await self._commands.settle(self.receipt, self._real_costs))

    def _note_settlement(self, has_found_the_receipt: bool) -> None:
        if not has_found_the_receipt:
            log.warning("%r ended before it was settled, so the reserved cost stands", self.receipt)

    async def _keep_settling(self) -> None:
        if not await keep_trying(self._io, self._send_settlement, self._receipt_ends_by - time.monotonic()):
            log.warning("%r was not settled, so the reserved cost stands", self.receipt)
