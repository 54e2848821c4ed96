"""What the storages for `limits` do, written once for their blocking and asyncio forms.

An argument named `in_lua` is the same method of the storage that `limits` itself has for Redis.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from redis import ResponseError

from .._arguments import MAX_COUNT
from .._commands import Commands
from .._durations import LONGEST_S
from .._runtime.io import Send

# `limits` compares a count with its limit itself, so a ban has to be a count above any limit.
BANNED_COUNT = 10**100

# The count and the seconds left, of the previous window and then of the current one.
TwoWindows = tuple[int, float, int, float]


def _fits_the_module(limit: int, expiry_s: int) -> bool:
    return 0 <= limit <= MAX_COUNT and 0 < expiry_s <= LONGEST_S


def _cost(amount: int) -> int:
    """As on redis://, a cost may be text. One below 0 gives nothing back."""
    return math.ceil(max(float(amount), 0))


def _is_counter(value: bytes | None) -> bool:
    """A key that has had a ban or an override since its last charge is no plain number."""
    return value is None or value.lstrip(b"-").isdigit()


class Counting:
    def __init__(self, commands: Commands, prefixed: Callable[[str], str]) -> None:
        self._commands, self._prefixed = commands, prefixed

    def _log_key(self, key: str) -> str:
        """Apart from the list that redis:// may have left."""
        return self._prefixed(f"rl:{key}")

    async def _charge(self, key: str, expiry_s: int, amount: int) -> int:
        reply = await self._commands.fixed(self._prefixed(key), MAX_COUNT, expiry_s, cost=amount, force=True)
        if reply.remaining > 0:
            return reply.limit - reply.remaining
        # Under a ban, or past an override, the reply does not show the count.
        return max(await self.get(key), reply.limit)

    async def incr(self, in_lua: Send, key: str, expiry_s: int, amount: int) -> int:
        # An error changes nothing. Lua also takes a refund or a window of decades, but only on a counter.
        with suppress(ResponseError):
            return await self._charge(key, expiry_s, amount)
        with suppress(ResponseError):
            return int(await in_lua(key, expiry_s, amount))
        return await self._charge(key, min(expiry_s, LONGEST_S), min(_cost(amount), MAX_COUNT))

    async def get(self, key: str) -> int:
        value = await self._commands._call("GET", self._prefixed(key))
        if _is_counter(value):
            return int(value or 0)
        state = await self._commands.info(self._prefixed(key)) or {}
        return BANNED_COUNT if "banned_ms" in state else int(state.get("used", 0))

    async def get_expiry(self, in_lua: Send, key: str) -> float:
        if _is_counter(await self._commands._call("GET", self._prefixed(key))):
            return float(await in_lua(key))
        state = await self._commands.info(self._prefixed(key)) or {}
        # The key's own TTL also covers its override.
        names = ["banned_ms", "reset_after_ms"] if state.keys() & {"banned_ms", "override"} else ["ttl_ms"]
        return time.time() + int(max(0, *(state.get(name, 0) for name in names))) / 1_000

    async def acquire_entry(self, in_lua: Send, key: str, limit: int, expiry_s: int, amount: int) -> bool:
        if not _fits_the_module(limit, expiry_s):
            return bool(await in_lua(key, limit, expiry_s, amount))
        if float(amount) > MAX_COUNT:
            return False
        return bool(await self._commands.slide(self._log_key(key), limit, expiry_s, cost=_cost(amount)))

    async def get_moving_window(self, in_lua: Send, key: str, limit: int, expiry_s: int) -> tuple[float, int]:
        """When the oldest hit came, and the count that leaves `limits` with the right remainder."""
        if not _fits_the_module(limit, expiry_s):
            oldest_at, count = await in_lua(key, limit, expiry_s)
            return oldest_at, count
        reply = await self._commands.slide(self._log_key(key), limit, expiry_s, peek=True)
        count = limit - reply.remaining
        if reply.remaining == reply.limit:
            return time.time(), count
        if reply:
            # One more than fits has to wait for the oldest hit.
            too_much = reply.remaining + 1
            reply = await self._commands.slide(self._log_key(key), limit, expiry_s, cost=too_much, peek=True)
        return time.time() + reply.retry_after_ms / 1_000 - expiry_s, count

    async def _window_that_lua_cannot_read(self, key: str) -> str | None:
        """Of the two keys of a sliding window counter, one that has a ban or an override."""
        windows = [f"{{{key}}}", f"{{{key}}}/-1"]
        values = await self._commands._call("MGET", *map(self._prefixed, windows))
        return next(
            (name for name, value in zip(windows, values, strict=True) if not _is_counter(value)), None
        )

    async def acquire_sliding_window_entry(
        self, in_lua: Send, key: str, limit: int, expiry_s: int, amount: int
    ) -> bool:
        if (window := await self._window_that_lua_cannot_read(key)) is None:
            return bool(await in_lua(key, limit, expiry_s, amount))
        if await self.get(window) + _cost(amount) > limit:
            return False
        return await self._charge(window, min(expiry_s, LONGEST_S), _cost(amount)) <= limit

    async def get_sliding_window(
        self, in_lua: Send, expiry_in_lua: Send, key: str, expiry_s: int
    ) -> TwoWindows:
        if (window := await self._window_that_lua_cannot_read(key)) is None:
            windows: TwoWindows = await in_lua(key, expiry_s)
            return windows
        return 0, 0.0, await self.get(window), await self.get_expiry(expiry_in_lua, window) - time.time()

    async def clear(self, key: str) -> None:
        # In a cluster the two may be on different nodes.
        for name in (self._prefixed(key), self._log_key(key)):
            await self._commands._call("DEL", name)
