"""The commands that charge limits."""

import time
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

from .._arguments import Count, Name, Word, options, queue_options, whole
from .._durations import Duration, duration
from .._observer import tell
from .._replies import LimitReply, ThrottleReply
from .._rule import Rule, Rules
from .._transport.caller import Caller
from .._transport.calls import Grant, Question, Waiting, Words, waiting_for
from .whole_call import WholeCall


def limit_reply(reply: list[Any] | None, words: Words = ()) -> LimitReply:
    if reply is None:
        choices = (word.choice for word in words if isinstance(word, Rule) and word.choice)
        return LimitReply(True, 0, 0, 0, 0, unchecked=True, choice=next(choices, None))
    allowed = reply[0] == 1
    if len(reply) == 5:
        return LimitReply(allowed, *reply[1:])
    # The sixth value is the fence of a LOCK rule, or the rules of a combined call.
    limit, remaining, retry_after_ms, reset_after_ms, sixth = reply[1:6]
    if isinstance(sixth, int):
        return LimitReply(allowed, limit, remaining, retry_after_ms, reset_after_ms, fence=sixth)
    rules = tuple(map(limit_reply, sixth))
    choice = reply[6].decode() if any(reply[6:]) else None
    return LimitReply(allowed, limit, remaining, retry_after_ms, reset_after_ms, rules, choice=choice)


def cost_words(costs: Mapping[str, Count]) -> list[Word]:
    return list(chain(*((key, whole(cost)) for key, cost in costs.items())))


def _limiter_words(
    limit: Count,
    window: Duration,
    cost: Count | None,
    peek: bool,
    force: bool,
    ban: Duration | None,
    shadow: bool,
) -> Words:
    words = [whole(limit), duration(window)]
    # Most calls have no option.
    if cost is not None or peek or force or ban is not None or shadow:
        words += options(COST=whole(cost), PEEK=peek, FORCE=force, BAN=duration(ban), SHADOW=shadow)
    return words


class LimitCommands(Caller):
    async def _limit(self, words: Words, waiting: Waiting | None, is_peek: bool) -> LimitReply:
        question = Question(words, waiting, may_go_unchecked=True)
        if (refusals := self._settings.refusals) is None or waiting or is_peek:
            return limit_reply(await self._decide(question), words)
        asked_at = time.monotonic()
        if (remembered := refusals.recall(words)) is not None:
            tell(self._settings.observer, words, asked_at, "remembered")
            return remembered
        reply = limit_reply(await self._decide(question), words)
        if not reply:
            refusals.note(words, asked_at, reply)
        return reply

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
        priority: int | None = None,
        tenant: str | None = None,
        weight: Count | None = None,
    ) -> LimitReply:
        """RL.FIXED: `key` gets up to `limit` in a `window` that starts with its first call.

        `cost` is what this call takes, by default 1.
        `peek` only asks, and charges nothing.
        `force` charges even past the limit.
        `ban` makes a refusal ban the key for that long.
        `align` is a time zone, whose calendar the windows then follow.
        `wait` is how long the call may wait in the server's queue until it fits.
        `shadow` never refuses; `retry_after_ms` is then not 0 if it would have.
        `priority`, from -100 to 100, lets the call pass the waiters of a lower one. By default it is 0.
        `tenant` is any text. Tenants that wait for `key` share it by cost, so no backlog delays the others.
        `weight`, from 1 to 1,000, is the size of the tenant's share. By default it is 1.
        """
        words = ["RL.FIXED", key, *_limiter_words(limit, window, cost, peek, force, ban, shadow)]
        words += ([] if align is None else ["ALIGN", align]) + queue_options(priority, tenant, weight)
        return await self._limit(words, waiting_for(wait, words), peek)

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
        priority: int | None = None,
        tenant: str | None = None,
        weight: Count | None = None,
    ) -> LimitReply:
        """RL.SLIDE: `key` gets up to `limit` in any span of `window`.

        `grain` keeps the log small, by rounding the end of each hit up to a multiple of it.
        `cost`, `peek`, `force`, `ban`, `wait`, `shadow`, `priority`, `tenant` and `weight` are as in `fixed`.
        """
        words = ["RL.SLIDE", key, *_limiter_words(limit, window, cost, peek, force, ban, shadow)]
        words += options(GRAIN=duration(grain)) + queue_options(priority, tenant, weight)
        return await self._limit(words, waiting_for(wait, words), peek)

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
        priority: int | None = None,
        tenant: str | None = None,
        weight: Count | None = None,
    ) -> LimitReply:
        """RL.BUCKET: `key` is a token bucket that refills by `limit` in each `window`.

        `burst` is its capacity, by default `limit`.
        `max_delay` allows a call that fits within that time. Sleep for `retry_after_ms` before going on.
        `cost`, `peek`, `force`, `ban`, `wait`, `shadow`, `priority`, `tenant` and `weight` are as in `fixed`.
        """
        words = ["RL.BUCKET", key, *_limiter_words(limit, window, cost, peek, force, ban, shadow)]
        words += options(BURST=whole(burst), MAXDELAY=duration(max_delay))
        words += queue_options(priority, tenant, weight)
        return await self._limit(words, waiting_for(wait, words), peek)

    async def all(
        self, rules: Rules, *, wait: Duration | None = None, priority: int | None = None
    ) -> LimitReply:
        """RL.ALL: charges all of `rules`, which maps each key to its rule, or none.

        `wait` is the wait of each rule that has none of its own, and may have one.
        `priority` is as in `fixed`.
        """
        call = WholeCall(["RL.ALL"], rules, wait, priority)
        is_peek = any("PEEK" in rule.options for rule in rules.values())
        return await self._limit(call.words_with([]), call.waiting(), is_peek)

    async def try_reserve(
        self,
        receipt: Name,
        ttl: Duration,
        rules: Rules,
        *,
        wait: Duration | None = None,
        priority: int | None = None,
    ) -> LimitReply:
        """RL.RESERVE: as `all`, and `rules` may have locks. `reserve` also renews and releases those.

        The key `receipt` is kept for `ttl`. It makes the call safe to resend, and lets it be settled.
        `wait` and `priority` are as in `all`.
        """
        question = self._reserve_question(receipt, ttl, rules, wait, priority, take_new_receipt=None)
        return limit_reply(await self._decide(question), question.words)

    def _reserve_question(
        self,
        receipt: Name,
        ttl: Duration,
        rules: Rules,
        wait: Duration | None,
        priority: int | None,
        take_new_receipt: Callable[[], Name] | None,
    ) -> Question:
        """A receipt that lapsed before it was collected is spent. Only a new one can wait on."""
        call = WholeCall(["RL.RESERVE", receipt, duration(ttl)], rules, wait, priority)

        async def give_back() -> bool:
            return await self.settle(receipt, dict.fromkeys(rules, 0))

        async def prepare_to_start_again() -> bool:
            nonlocal receipt
            await give_back()
            if take_new_receipt is None:
                return False
            receipt = call.head[1] = take_new_receipt()
            grant.lease = grant.lease and (receipt, receipt)
            return True

        if waiting := call.waiting():
            waiting.has_lapsed = lambda reply: reply[3] == -1
            waiting.prepare_to_start_again = prepare_to_start_again
        # The receipt is written with the locks, whichever choice they belong to.
        lease = (receipt, receipt) if call.locks else None
        grant = Grant(give_back, ttl, lease, any(not lock.is_semaphore for lock in call.locks.values()))
        return Question(call.words_with([]), waiting, grant, may_go_unchecked=not call.locks)

    async def settle(self, receipt: Name, costs: Mapping[str, Count]) -> bool:
        """RL.SETTLE: `costs` maps keys of `receipt` to their real costs. False if the receipt is gone."""
        return bool(await self._finish("RL.SETTLE", receipt, *cost_words(costs)))

    async def throttle(
        self, key: Name, max_burst: Count, count: Count, period_s: Count, quantity: Count = 1
    ) -> ThrottleReply:
        """CL.THROTTLE. Unlike its raw reply, this one is true when the call is allowed.

        It takes `quantity` from `key`, which holds `max_burst` + 1 and refills by `count` in `period_s`.
        """
        words = ["CL.THROTTLE", key, *map(whole, (max_burst, count, period_s, quantity))]
        reply = await self._decide(Question(words, may_go_unchecked=True))
        if reply is None:
            return ThrottleReply(True, 0, 0, 0, 0, unchecked=True)
        return ThrottleReply(reply[0] == 0, *reply[1:])
