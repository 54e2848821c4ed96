"""`with rl.reserve(...)`."""

import time

from .._arguments import Count, Name
from .._commands import Commands
from .._commands.rule_text import Rules, lock_leases_s
from .._durations import SHORTEST_S, Duration, seconds
from .._errors import ModuleMissing, RateLimited, Unavailable
from .._names import new_receipt
from .._replies import LimitReply
from .._transport.caller import log
from .._transport.retries import keep_trying, release_later
from .block import ErrorType
from .lease import Lease, OnLost, may_have_been_granted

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
        self._lock_leases_s = lock_leases_s(rules)
        self._real_costs: dict[str, Count] = {}
        self._has_started = False
        self._holds_slots = False
        shortest_lease_s = max(min(self._lock_leases_s.values(), default=0), SHORTEST_S)
        super().__init__(commands, next(iter(self._lock_leases_s or rules)), shortest_lease_s, on_lost)

    def _take_new_names(self) -> None:
        label = self._commands._settings.label
        self.receipt = self._given_receipt or new_receipt(next(iter(self._rules)), label)

    def _take_new_receipt(self) -> Name:
        self._take_new_names()
        return self.receipt

    @property
    def lost(self) -> bool:
        """Whether one of its locks is lost."""
        return bool(self._lock_leases_s) and super().lost

    @property
    def fences(self) -> dict[str, int]:
        """The fence of each of its locks, by key."""
        return {
            key: rule.fence for key, rule in zip(self._rules, self.reply.rules, strict=False) if rule.fence
        }

    def report(self, key: str, real_cost: Count) -> None:
        """Notes that `key` was really used for `real_cost`. That is settled however the block ends."""
        if key not in self._rules or key in self._lock_leases_s:
            raise KeyError(f"{key!r} is not in the reservation, or is a lock")
        self._real_costs[key] = real_cost

    async def _acquire(self) -> bool:
        take_new_receipt = None if self._given_receipt else self._take_new_receipt
        self.reply = await self._commands._reserve(
            self.receipt, self._ttl, self._rules, self._wait, self._priority, take_new_receipt
        )
        if not self.reply:
            raise RateLimited(self.reply)
        self._granted_by = time.monotonic()
        return True

    async def _enter(self) -> None:
        await (super()._enter() if self._lock_leases_s else self._enter_without_locks())
        self._has_started = True
        self._holds_slots = bool(self._lock_leases_s)

    async def _enter_without_locks(self) -> None:
        try:
            await self._acquire()
        except Unavailable as outage:
            # A caller who names the receipt may send it again, and that call must stay charged.
            if may_have_been_granted(outage) and not self._given_receipt:
                release_later(self._io, self._send_release, seconds(self._ttl), was_granted=False)
            raise

    async def _send_renewal(self) -> int:
        leases = self._lock_leases_s.items()
        return min([await self._commands.extend(key, self.receipt, lease_s) for key, lease_s in leases])

    async def _send_release(self) -> bool | None:
        if not self._has_started:
            return await self._commands.settle(self.receipt, dict.fromkeys(self._rules, 0))
        # Unlike a settlement, a release tells whether the lock was still held.
        were_held = [
            await self._commands._finish("RL.RELEASE", key, self.receipt, tells_loss=True)
            for key in self._lock_leases_s
        ]
        return False if False in were_held else None if None in were_held else True

    async def _free_slots(self) -> None:
        if self._holds_slots:
            self._holds_slots = False
            await self._give_up_locks()

    async def _exit(self, error_type: ErrorType) -> None:
        try:
            # First, so that the next holder of a slot finds the refund.
            await self._settle()
        finally:
            await self._free_slots()
        if self._is_known_lost and not error_type:
            self.check()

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
        if not await self._commands.settle(self.receipt, self._real_costs):
            log.warning("%r ended before it was settled, so the reserved cost stands", self.receipt)

    async def _keep_settling(self) -> None:
        left_s = self._granted_by + seconds(self._ttl) - time.monotonic()
        if not await keep_trying(self._io, self._send_settlement, left_s):
            log.warning("%r was not settled, so the reserved cost stands", self.receipt)
