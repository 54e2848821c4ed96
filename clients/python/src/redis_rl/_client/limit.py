"""`@rl.limit(...)`."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from redis.exceptions import ResponseError

from .._commands import Commands
from .._errors import RateLimited
from .._leases.reservation import RECEIPT_TTL_S, Reservation
from .._rule import Rules, locks_among
from .._runtime.io import finish
from .templates import Call, Template


async def charge_or_reserve(commands: Commands, rules: Rules, priority: int | None) -> Reservation | None:
    """Charges rules that have no lock. For any others it gives the block that the caller must enter."""
    if locks_among(rules):
        return Reservation(commands, rules, RECEIPT_TTL_S, None, priority=priority)
    if not (reply := await commands.all(rules, priority=priority)):
        raise RateLimited(reply)
    return None


@dataclass(frozen=True)
class LimitGuard:
    """Charges a rule before each call, and holds a LOCK rule's slot during it."""

    commands: Commands
    key: Template
    rule: Template
    priority: int | None

    def run(self, call: Call) -> Any:
        with ExitStack() as stack:
            with self._rules_of(call) as rules:
                if slot := finish(charge_or_reserve(self.commands, rules, self.priority)):
                    stack.enter_context(slot)
            return call.run()

    async def run_async(self, call: Call) -> Any:
        async with AsyncExitStack() as stack:
            with self._rules_of(call) as rules:
                if slot := await charge_or_reserve(self.commands, rules, self.priority):
                    await stack.enter_async_context(slot)
            return await call.run()

    @contextmanager
    def _rules_of(self, call: Call) -> Iterator[Rules]:
        key, rule = call.key(self.key), call.rule(self.rule)
        try:
            yield {key: rule}
        except ResponseError as error:
            # The module knows it only as "rule 1".
            error.args = (f"{error} (in the limit {rule!r} of {call.function_name})",)
            raise
