"""Importing this gives the `limits` library, and so Flask-Limiter and slowapi, the scheme redis+rl://."""

import math
import time
from typing import Any, cast

import redis
from limits.storage import RedisStorage

from ._arguments import MAX_COUNT
from ._client import RL
from ._durations import LONGEST_S


def _fits_the_module(limit: int, expiry: int) -> bool:
    return 0 <= limit <= MAX_COUNT and 0 < expiry <= LONGEST_S


class RLStorage(RedisStorage):
    """Fixed windows use the keys that redis:// uses, so their counts carry over."""

    STORAGE_SCHEME = ["redis+rl", "rediss+rl", "redis+rl+unix", "redis+unix+rl"]  # noqa: RUF012

    def __init__(self, uri: str, **options: Any) -> None:
        super().__init__(uri.replace("+rl", "", 1), **options)
        # Flask-Limiter and slowapi have their own settings for an outage.
        self._rl = RL(cast(redis.Redis, self.storage), when_down="refuse")

    def _log_key(self, key: str) -> str:
        """Apart from the list that redis:// may have left."""
        return self.prefixed_key(f"rl:{key}")

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        try:
            # `limits` passes no limit here, and compares the count itself.
            reply = self._rl.fixed(self.prefixed_key(key), MAX_COUNT, expiry, cost=amount, force=True)
        except redis.ResponseError:
            # The error changed nothing. Lua also takes a refund, or a window of decades, on the same key.
            return super().incr(key, expiry, amount)
        return MAX_COUNT - reply.remaining

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        if not _fits_the_module(limit, expiry):
            return super().acquire_entry(key, limit, expiry, amount)
        # As on redis://, a cost may be text, and one below 0 passes and gives nothing back.
        cost = max(float(amount), 0)
        return cost <= limit and bool(self._rl.slide(self._log_key(key), limit, expiry, cost=math.ceil(cost)))

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        """When the oldest hit came, and how many count."""
        if not _fits_the_module(limit, expiry):
            return super().get_moving_window(key, limit, expiry)
        reply = self._rl.slide(self._log_key(key), limit, expiry, peek=True)
        used = limit - reply.remaining
        if used == 0:
            return time.time(), 0
        if reply:
            # One more than fits has to wait for the oldest hit.
            reply = self._rl.slide(self._log_key(key), limit, expiry, cost=reply.remaining + 1, peek=True)
        return time.time() + reply.retry_after_ms / 1_000 - expiry, used

    def clear(self, key: str) -> None:
        self.storage.delete(self.prefixed_key(key), self._log_key(key))
