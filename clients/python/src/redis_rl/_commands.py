"""A method for each command of the module."""

import logging
import random
import time
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, Literal, get_args

from ._arguments import Count, CountedCommand, Name, Word, options, whole
from ._durations import Duration, duration, wait_seconds
from ._errors import PoolFull, TimedOut, Unavailable
from ._io import IO
from ._link import Link
from ._replies import IdemReply, LimitReply, LockReply, PageReply, ThrottleReply

log = logging.getLogger("redis_rl")

# Between two tries of a caller that may not block.
POLL_EVERY_S = (0.05, 0.5)

WhenDown = Literal["allow", "refuse"]
# Each key and its rule, such as "SLIDE 10 1s".
Rules = Mapping[str, str]


def _limit_reply(reply: list[Any]) -> LimitReply:
    allowed, limit, remaining, retry_after_ms, reset_after_ms, *combined = reply
    rules = tuple(map(_limit_reply, chain(*combined)))
    return LimitReply(allowed == 1, limit, remaining, retry_after_ms, reset_after_ms, rules)


def _fields(reply: Any) -> dict[str, Any]:
    """A map of RL.INFO, which under RESP2 is a flat list."""
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {name.decode(): _field(name, value) for name, value in pairs}


def _field(name: bytes, value: Any) -> Any:
    # Under RESP2 only its name tells a map from a list of maps.
    if name == b"override":
        return _fields(value)
    if isinstance(value, list):
        return [_fields(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


class Commands:
    def __init__(self, io: IO, link: Link, when_down: WhenDown) -> None:
        if when_down not in get_args(WhenDown):
            raise ValueError(f"when_down must be 'allow' or 'refuse', not {when_down!r}")
        self._io = io
        self._link = link
        self._call = link.call
        self._when_down = when_down

    async def _call_limiter(self, command: str, *words: Word | None) -> Any:
        """None if the call goes through unchecked."""
        try:
            return await self._call(command, *words)
        except Unavailable as outage:
            # Any caller can fill a pool, so that must not lift the limit.
            if self._when_down == "refuse" or isinstance(outage, PoolFull):
                raise
            log.warning("%s goes through unchecked: %s", command, outage)
            return None

    async def _limit(self, command: str, *words: Word | None) -> LimitReply:
        reply = await self._call_limiter(command, *words)
        return LimitReply(True, 0, 0, 0, 0, unchecked=True) if reply is None else _limit_reply(reply)

    async def _call_waiting(
        self, wait: Duration | None, is_held_up: Callable[[Any], bool], command: str, *words: Word | None
    ) -> Any:
        """Blocks on the server if a connection is free for that, and polls if not."""
        wait_s = wait_seconds(wait)
        give_up_at = time.monotonic() + wait_s
        connections, outages_in_a_row = self._link.waiting_connections(), 0
        while wait_s != 0:
            # One outage may be only a cut connection. After two, the client's own retries must decide.
            may_block = outages_in_a_row < 2 and connections.acquire(blocking=False)
            try:
                if may_block:
                    return await self._link.call_blocking(command, *words, "WAIT", duration(wait_s))
                if not is_held_up(reply := await self._call(command, *words)):
                    return reply
                outages_in_a_row = 0
            except (TimedOut, PoolFull):
                outages_in_a_row = 0
            except Unavailable:
                if not may_block:
                    raise
                outages_in_a_row += 1
            finally:
                if may_block:
                    connections.release()
            # Sent again this soon, a call that lost its connection keeps its place.
            pause_s = 0 if outages_in_a_row else random.uniform(*POLL_EVERY_S)
            await self._io.sleep(min(pause_s, max(give_up_at - time.monotonic(), 0)))
            wait_s = max(give_up_at - time.monotonic(), 0)
        return await self._call(command, *words)

    async def _finish(self, command: str, *words: Word) -> bool | None:
        """Whether the owner held its lease. None if that is not known, since a resent call gets a 0."""
        counted = CountedCommand(command)
        had_lease = bool(await self._call(counted, *words))
        return None if counted.was_resent and not had_lease else had_lease

    async def fixed(
        self,
        key: Name,
        limit: Count,
        window: Duration,
        *,
        cost: Count | None = None,
        peek: bool = False,
        force: bool = False,
        ban: Duration | None = None,
        align: str | None = None,
    ) -> LimitReply:
        """RL.FIXED: up to `limit` in a window from the first call, or by the calendar of `align`."""
        extra = options(COST=whole(cost), PEEK=peek, FORCE=force, BAN=duration(ban), ALIGN=align)
        return await self._limit("RL.FIXED", key, whole(limit), duration(window), *extra)

    async def slide(
        self,
        key: Name,
        limit: Count,
        window: Duration,
        *,
        cost: Count | None = None,
        peek: bool = False,
        force: bool = False,
        ban: Duration | None = None,
    ) -> LimitReply:
        """RL.SLIDE: up to `limit` in any span of `window`."""
        extra = options(COST=whole(cost), PEEK=peek, FORCE=force, BAN=duration(ban))
        return await self._limit("RL.SLIDE", key, whole(limit), duration(window), *extra)

    async def bucket(
        self,
        key: Name,
        limit: Count,
        window: Duration,
        *,
        cost: Count | None = None,
        peek: bool = False,
        force: bool = False,
        ban: Duration | None = None,
        burst: Count | None = None,
        max_delay: Duration | None = None,
    ) -> LimitReply:
        """RL.BUCKET: a token bucket. With `max_delay`, sleep for `retry_after_ms` before going on."""
        extra = options(
            COST=whole(cost),
            PEEK=peek,
            FORCE=force,
            BAN=duration(ban),
            BURST=whole(burst),
            MAXDELAY=duration(max_delay),
        )
        return await self._limit("RL.BUCKET", key, whole(limit), duration(window), *extra)

    async def all(self, rules: Rules) -> LimitReply:
        """RL.ALL: charges every rule, or none."""
        return await self._limit("RL.ALL", *chain(*rules.items()))

    async def try_reserve(self, receipt: Name, ttl: Duration, rules: Rules) -> LimitReply:
        """RL.RESERVE: as `all`, with a receipt that makes it safe to resend and lets it be settled."""
        return await self._limit("RL.RESERVE", receipt, duration(ttl), *chain(*rules.items()))

    async def settle(self, receipt: Name, costs: Mapping[str, Count]) -> bool:
        """RL.SETTLE: replaces reserved costs with real ones. False if there is no such receipt."""
        words = chain(*((key, whole(cost)) for key, cost in costs.items()))
        return bool(await self._call("RL.SETTLE", receipt, *words))

    async def throttle(
        self, key: Name, max_burst: Count, count: Count, period_s: Count, quantity: Count = 1
    ) -> ThrottleReply:
        """CL.THROTTLE. Unlike its raw reply, this one is true when the call is allowed."""
        numbers = map(whole, (max_burst, count, period_s, quantity))
        reply = await self._call_limiter("CL.THROTTLE", key, *numbers)
        return (
            ThrottleReply(True, 0, 0, 0, 0, unchecked=True)
            if reply is None
            else ThrottleReply(reply[0] == 0, *reply[1:])
        )

    async def try_lock(
        self,
        key: Name,
        owner: Name,
        lease: Duration,
        *,
        id: Name,
        wait: Duration | None = None,
        shared: bool = False,
        permits: Count | None = None,
    ) -> LockReply:
        """RL.LOCK. `id` names the hold, so that a resent call adds no second one."""
        extra = options(ID=id, SHARED=shared, PERMITS=whole(permits))
        granted, fence, holds, ms = await self._call_waiting(
            wait, lambda reply: reply[0] == 0, "RL.LOCK", key, owner, duration(lease), *extra
        )
        return LockReply(True, fence, holds, ms, 0) if granted else LockReply(False, 0, 0, 0, ms)

    async def idem(
        self,
        key: Name,
        ttl: Duration,
        *,
        fingerprint: Name | None = None,
        peek: bool = False,
        owner: Name | None = None,
        lease: Duration | None = None,
        takeover: bool = True,
        wait: Duration | None = None,
    ) -> IdemReply:
        """RL.IDEM: a duplicate filter or, with `owner`, a claim to commit or release."""
        extra = options(
            FINGERPRINT=fingerprint, PEEK=peek, OWNER=owner, LEASE=duration(lease), NOTAKEOVER=not takeover
        )
        proceed, status, *rest = await self._call_waiting(
            wait, lambda reply: reply[1] == b"busy", "RL.IDEM", key, duration(ttl), *extra
        )
        return IdemReply(proceed == 1, status.decode(), *rest)

    async def try_page(
        self,
        key: Name,
        limit: Count,
        offset: Count,
        window: Duration,
        *,
        max_limit: Count,
        peek: bool = False,
        owner: Name | None = None,
        lease: Duration | None = None,
        any_order: bool = False,
        repeats: Count | None = None,
    ) -> PageReply:
        """RL.PAGE. `max_limit` is required because the remote caller picks `limit`."""
        extra = options(
            MAXLIMIT=whole(max_limit),
            PEEK=peek,
            OWNER=owner,
            LEASE=duration(lease),
            ANYORDER=any_order,
            REPEATS=whole(repeats),
        )
        allowed, status, *rest = await self._call(
            "RL.PAGE", key, whole(limit), whole(offset), duration(window), *extra
        )
        return PageReply(allowed == 1, status.decode(), *rest)

    async def extend(self, key: Name, owner: Name, lease: Duration) -> int:
        """RL.EXTEND: the lease left in ms, or 0 if `owner` holds nothing."""
        return int(await self._call("RL.EXTEND", key, owner, duration(lease)))

    async def release(self, key: Name, owner: Name, *, id: Name | None = None) -> bool:
        """RL.RELEASE. False if `owner` holds nothing, as after a release that was resent."""
        return bool(await self._call("RL.RELEASE", key, owner, *options(ID=id)))

    async def commit(self, key: Name, owner: Name, result: Name | None = None) -> bool:
        """RL.COMMIT. False if `owner` holds nothing."""
        # `options` would take a stray True for a flag, where redis-py refuses it as a wrong type.
        return bool(
            await self._call("RL.COMMIT", key, owner, *([] if result is None else ["RESULT", result]))
        )

    async def info(self, key: Name) -> dict[str, Any] | None:
        """RL.INFO: what the key holds, for people."""
        reply = await self._call("RL.INFO", key)
        return None if reply is None else _fields(reply)
