"""`with rl.reserve(...)`."""

import uuid

from ._arguments import Duration, Name
from ._block import Block, ErrorType
from ._commands import Commands, Rules, log
from ._errors import RateLimited, Unavailable
from ._replies import LimitReply


class Reservation(Block):
    reply: LimitReply

    def __init__(self, commands: Commands, rules: Rules, ttl: Duration, receipt: Name | None) -> None:
        super().__init__(commands)
        if not rules:
            raise ValueError("a reservation needs at least one rule")
        first = next(iter(rules))
        # In the first key's cluster slot, whether or not that has a hash tag.
        self.receipt = receipt or f"{first}:{{{first}}}:{uuid.uuid4().hex}"
        self._rules, self._ttl = rules, ttl
        self._real_costs: dict[str, int] = {}

    def report(self, key: str, real_cost: int) -> None:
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
