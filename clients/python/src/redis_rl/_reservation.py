"""`with rl.reserve(...)`."""

from ._arguments import Count, Name
from ._block import Block, ErrorType
from ._commands import Commands, Rules, log
from ._durations import Duration
from ._errors import RateLimited, Unavailable
from ._receipts import new_receipt
from ._replies import LimitReply


class Reservation(Block):
    reply: LimitReply

    def __init__(self, commands: Commands, rules: Rules, ttl: Duration, receipt: Name | None) -> None:
        super().__init__(commands)
        if not rules:
            raise ValueError("a reservation needs at least one rule")
        self._rules, self._ttl, self._given_receipt = rules, ttl, receipt
        self._real_costs: dict[str, Count] = {}
        self._take_new_names()

    def _take_new_names(self) -> None:
        self.receipt = self._given_receipt or new_receipt(next(iter(self._rules)))

    def report(self, key: str, real_cost: Count) -> None:
        """Notes what was really used. It is settled when the block ends, also by an exception."""
        if key not in self._rules:
            raise KeyError(f"{key!r} is not in the reservation")
        self._real_costs[key] = real_cost

    async def _enter(self) -> None:
        self.reply = await self._commands.try_reserve(self.receipt, self._ttl, self._rules)
        if not self.reply:
            raise RateLimited(self.reply)

    async def _exit(self, error_type: ErrorType) -> None:
        if not self._real_costs or self.reply.unchecked:
            return
        try:
            if not await self._commands.settle(self.receipt, self._real_costs):
                log.warning("%r ended before it was settled, so the reserved cost stands", self.receipt)
        except Unavailable as outage:
            log.warning("%r was not settled, so the reserved cost stands: %s", self.receipt, outage)
