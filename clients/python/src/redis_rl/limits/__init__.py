"""Importing this gives the `limits` library, and so Flask-Limiter and slowapi, the schemes with +rl."""

from typing import Any, cast

import redis
from limits import storage
from limits.aio import storage as aio

from .._client.clients import RL, AsyncRL
from .._runtime.io import as_job, finish
from ._counting import Counting, TwoWindows


class RLStorage(storage.RedisStorage):
    """Fixed windows use the keys that redis:// uses, so their counts carry over."""

    STORAGE_SCHEME = ["redis+rl", "rediss+rl", "redis+rl+unix", "redis+unix+rl"]  # noqa: RUF012

    def __init__(self, uri: str, **options: Any) -> None:
        """`uri` and `options` are those of the same scheme without +rl."""
        super().__init__(uri.replace("+rl", "", 1), **options)
        # Flask-Limiter and slowapi have their own settings for an outage.
        rl = RL(cast(redis.Redis, self.storage), when_down="refuse")
        self._counting = Counting(rl._commands, self.prefixed_key)

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return finish(self._counting.incr(as_job(super().incr), key, expiry, amount))

    def get(self, key: str) -> int:
        return finish(self._counting.get(key))

    def get_expiry(self, key: str) -> float:
        return finish(self._counting.get_expiry(as_job(super().get_expiry), key))

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return finish(self._counting.acquire_entry(as_job(super().acquire_entry), key, limit, expiry, amount))

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return finish(self._counting.get_moving_window(as_job(super().get_moving_window), key, limit, expiry))

    def acquire_sliding_window_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        in_lua = as_job(super().acquire_sliding_window_entry)
        return finish(self._counting.acquire_sliding_window_entry(in_lua, key, limit, expiry, amount))

    def get_sliding_window(self, key: str, expiry: int) -> TwoWindows:
        in_lua, expiry_in_lua = as_job(super().get_sliding_window), as_job(super().get_expiry)
        return finish(self._counting.get_sliding_window(in_lua, expiry_in_lua, key, expiry))

    def clear(self, key: str) -> None:
        finish(self._counting.clear(key))


class RLClusterStorage(RLStorage, storage.RedisClusterStorage):
    STORAGE_SCHEME = ["redis+rl+cluster", "redis+cluster+rl"]  # noqa: RUF012
    # `limits` copies inherited methods into each class, so RLStorage would hide this one.
    reset = storage.RedisClusterStorage.reset


class AsyncRLStorage(aio.RedisStorage):
    """For `limits.aio`. It always runs on redis-py."""

    STORAGE_SCHEME = [f"async+{scheme}" for scheme in RLStorage.STORAGE_SCHEME]  # noqa: RUF012

    def __init__(self, uri: str, **options: Any) -> None:
        """`uri` and `options` are those of the same scheme without +rl."""
        options["implementation"] = "redispy"
        super().__init__(uri.replace("+rl", "", 1), **options)
        rl = AsyncRL(cast(Any, self.bridge).storage, when_down="refuse")
        self._counting = Counting(rl, self.bridge.prefixed_key)

    async def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return await self._counting.incr(self.bridge.incr, key, expiry, amount)

    async def get(self, key: str) -> int:
        return await self._counting.get(key)

    async def get_expiry(self, key: str) -> float:
        return await self._counting.get_expiry(self.bridge.get_expiry, key)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return await self._counting.acquire_entry(self.bridge.acquire_entry, key, limit, expiry, amount)

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return await self._counting.get_moving_window(self.bridge.get_moving_window, key, limit, expiry)

    async def acquire_sliding_window_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        in_lua = super().acquire_sliding_window_entry
        return await self._counting.acquire_sliding_window_entry(in_lua, key, limit, expiry, amount)

    async def get_sliding_window(self, key: str, expiry: int) -> TwoWindows:
        in_lua = super().get_sliding_window
        return await self._counting.get_sliding_window(in_lua, self.bridge.get_expiry, key, expiry)

    async def clear(self, key: str) -> None:
        await self._counting.clear(key)


class AsyncRLClusterStorage(AsyncRLStorage, aio.RedisClusterStorage):
    STORAGE_SCHEME = [f"async+{scheme}" for scheme in RLClusterStorage.STORAGE_SCHEME]  # noqa: RUF012
    reset = aio.RedisClusterStorage.reset
