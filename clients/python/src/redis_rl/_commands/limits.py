"""The commands that charge limits."""

import math
import time
from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

from .._arguments import Count, Name, options, whole
from .._durations import Duration, duration
from .._errors import Overloaded, PoolFull, Unavailable
from .._replies import LimitReply, ThrottleReply
from .._transport.caller import Caller, Grant, Waiting, Words, log, waiting_for
from .rule_text import Rules, lock_leases_s, read_rule


def _limit_reply(reply: list[Any] | None) -> LimitReply:
    if reply is None:
        return LimitReply(True, 0, 0, 0, 0, unchecked=True)
    allowed, limit, remaining, retry_after_ms, reset_after_ms, *rest = reply
    # The sixth value is the fence of a LOCK rule, or the rules of a combined call.
    fence = rest.pop() if rest and isinstance(rest[0], int) else None
    rules = tuple(map(_limit_reply, chain(*rest))) if rest else ()
    return LimitReply(allowed == 1, limit, remaining, retry_after_ms, reset_after_ms, rules, fence=fence)


def _fits_within(reply: list[Any], left_s: float) -> bool:
    return bool(0 <= reply[3] <= left_s * 1_000)


def _combined(head: Words, rules: Rules) -> tuple[Words, Waiting | None]:
    """The call without its waits, and how it waits."""
    texts = [read_rule(text) for text in rules.values()]

    def words_after(waited_s: float) -> Words:
        return [*head, *chain(*zip(rules, (text.after_waiting(waited_s) for text in texts), strict=True))]

    def is_worth_polling(reply: Any, waited_s: float) -> bool:
        return all(
            text.wait_s > waited_s and (text.is_lock or _fits_within(rule, text.wait_s - waited_s))
            for text, rule in zip(texts, reply[5], strict=True)
            if rule[0] == 0
        )

    longest_s = max((text.wait_s for text in texts), default=0)
    return words_after(math.inf), Waiting(longest_s, words_after, is_worth_polling) if longest_s else None


class LimitCommands(Caller):
    async def _call_limiter(
        self, words: Words, waiting: Waiting | None = None, grant: Grant | None = None
    ) -> Any:
        """None if the call goes through unchecked."""
        try:
            return await self._decide(words, waiting, grant)
        except Unavailable as outage:
            # Any flood can fill a pool or slow this process down, so that must not lift the limit.
            if self._settings.when_down == "refuse" or isinstance(outage, PoolFull | Overloaded):
                raise
            log.warning("%s goes through unchecked: %s", words[0], outage)
            return None

    async def _limit(self, words: Words, waiting: Waiting | None, is_peek: bool) -> LimitReply:
        if (refusals := self._settings.refusals) is None or waiting or is_peek:
            return _limit_reply(await self._call_limiter(words, waiting))
        if (remembered := refusals.recall(words)) is not None:
            return remembered
        asked_at = time.monotonic()
        reply = _limit_reply(await self._call_limiter(words))
        if not reply:
            refusals.note(words, asked_at, reply)
        return reply

    async def _single(
        self, command: str, key: Name, limit: Count, window: Duration, wait: Duration | None, **values: Any
    ) -> LimitReply:
        words = [command, key, whole(limit), duration(window), *options(**values)]
        return await self._limit(words, waiting_for(wait, words, _fits_within), values["PEEK"])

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
        wait: Duration | None = None,
        shadow: bool = False,
    ) -> LimitReply:
        """RL.FIXED: `key` gets up to `limit` in a `window` that starts with its first call.

        `cost` is what this call takes, by default 1.
        `peek` only asks, and charges nothing.
        `force` charges even past the limit.
        `ban` makes a refusal ban the key for that long.
        `align` is a time zone, whose calendar the windows then follow.
        `wait` is how long the call may wait in the server's queue until it fits.
        `shadow` never refuses; `retry_after_ms` is then not 0 if it would have.
        """
        values = {"COST": whole(cost), "PEEK": peek, "FORCE": force, "BAN": duration(ban), "SHADOW": shadow}
        return await self._single("RL.FIXED", key, limit, window, wait, **values, ALIGN=align)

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
        grain: Duration | None = None,
        wait: Duration | None = None,
        shadow: bool = False,
    ) -> LimitReply:
        """RL.SLIDE: `key` gets up to `limit` in any span of `window`.

        `grain` keeps the log small, by rounding the end of each hit up to a multiple of it.
        `cost`, `peek`, `force`, `ban`, `wait` and `shadow` are as in `fixed`.
        """
        values = {"COST": whole(cost), "PEEK": peek, "FORCE": force, "BAN": duration(ban), "SHADOW": shadow}
        return await self._single("RL.SLIDE", key, limit, window, wait, **values, GRAIN=duration(grain))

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
        wait: Duration | None = None,
        shadow: bool = False,
    ) -> LimitReply:
        """RL.BUCKET: `key` is a token bucket that refills by `limit` in each `window`.

        `burst` is its capacity, by default `limit`.
        `max_delay` allows a call that fits within that time. Sleep for `retry_after_ms` before going on.
        `cost`, `peek`, `force`, `ban`, `wait` and `shadow` are as in `fixed`.
        """
        values = {"COST": whole(cost), "PEEK": peek, "FORCE": force, "BAN": duration(ban), "SHADOW": shadow}
        values |= {"BURST": whole(burst), "MAXDELAY": duration(max_delay)}
        return await self._single("RL.BUCKET", key, limit, window, wait, **values)

    async def all(self, rules: Rules) -> LimitReply:
        """RL.ALL: charges all of `rules`, which maps each key to its rule, or none."""
        words, waiting = _combined(["RL.ALL"], rules)
        return await self._limit(words, waiting, any(read_rule(text).has("PEEK") for text in rules.values()))

    async def try_reserve(self, receipt: Name, ttl: Duration, rules: Rules) -> LimitReply:
        """RL.RESERVE: as `all`, and `rules` may have locks. `reserve` also renews and releases those.

        The key `receipt` is kept for `ttl`. It makes the call safe to resend, and lets it be settled.
        """
        words, waiting = _combined(["RL.RESERVE", receipt, duration(ttl)], rules)
        has_locks = bool(lock_leases_s(rules))
        grant = Grant(partial(self.settle, receipt, dict.fromkeys(rules, 0)), ttl, needs_replicas=has_locks)
        decide = self._decide if has_locks else self._call_limiter
        return _limit_reply(await decide(words, waiting, grant))

    async def settle(self, receipt: Name, costs: Mapping[str, Count]) -> bool:
        """RL.SETTLE: `costs` maps keys of `receipt` to their real costs. False if the receipt is gone."""
        words = chain(*((key, whole(cost)) for key, cost in costs.items()))
        return bool(await self._finish("RL.SETTLE", receipt, *words))

    async def throttle(
        self, key: Name, max_burst: Count, count: Count, period_s: Count, quantity: Count = 1
    ) -> ThrottleReply:
        """CL.THROTTLE. Unlike its raw reply, this one is true when the call is allowed.

        It takes `quantity` from `key`, which holds `max_burst` + 1 and refills by `count` in `period_s`.
        """
        reply = await self._call_limiter(
            ["CL.THROTTLE", key, *map(whole, (max_burst, count, period_s, quantity))]
        )
        if reply is None:
            return ThrottleReply(True, 0, 0, 0, 0, unchecked=True)
        return ThrottleReply(reply[0] == 0, *reply[1:])
