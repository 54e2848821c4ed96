"""`@rl.limit(...)`."""

from dataclasses import dataclass
from typing import Any

from redis.exceptions import ResponseError

from ._commands import Commands
from ._errors import RateLimited
from ._io import finish
from ._templates import Call, Template


@dataclass(frozen=True)
class LimitGuard:
    """Charges a rule before each call."""

    commands: Commands
    key: Template
    rule: Template

    def run(self, call: Call) -> Any:
        finish(self._charge(call))
        return call.run()

    async def run_async(self, call: Call) -> Any:
        await self._charge(call)
        return await call.run()

    async def _charge(self, call: Call) -> None:
        key, rule = call.key(self.key), call.rule(self.rule)
        try:
            reply = await self.commands.all({key: rule})
        except ResponseError as error:
            # The module knows it only as "rule 1".
            error.args = (f"{error} (in the limit {rule!r} of {call.function_name})",)
            raise
        if not reply:
            raise RateLimited(reply)
