"""The header fields that tell a client of its limits."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from .._errors import RateLimited
from .._replies import LimitReply
from .._rule import Rule
from .answers import Header, HttpRefusal, header_values, retry_after

LIMIT, REMAINING, RESET = b"x-ratelimit-limit", b"x-ratelimit-remaining", b"x-ratelimit-reset"
STATE, POLICY = b"ratelimit", b"ratelimit-policy"
# A lease is renewed and its work may end at any moment, so what is left of it says little.
HELD_RETRY_MS = 1_000
# The largest integer of a structured field.
MAX_INTEGER = 10**15 - 1


class NamedRule(NamedTuple):
    name: str
    text: Rule
    reply: LimitReply


def _is_listed(rule: LimitReply) -> bool:
    """A lock is of interest to a client only when it refuses."""
    return rule.fence is None or not rule.allowed


def _wait_ms(rule: LimitReply) -> float:
    if rule.retry_after_ms < 0:
        return math.inf
    return rule.retry_after_ms if rule.fence is None else HELD_RETRY_MS


def rules_that_count(call: LimitReply) -> list[LimitReply]:
    """A rule that refuses for longer than its call belongs to a choice that need not be waited for."""
    rules = call.rules or [call]
    return [
        rule for rule in rules if call.retry_after_ms < 0 or 0 <= rule.retry_after_ms <= call.retry_after_ms
    ]


def _retry_after_ms(call: LimitReply) -> float:
    """Infinity if the call was allowed, or if waiting cannot help."""
    return max((_wait_ms(rule) for rule in rules_that_count(call) if not rule), default=math.inf)


def _reset_after_ms(rule: LimitReply) -> int:
    return rule.reset_after_ms if rule.fence is None else HELD_RETRY_MS


def fields_of(shown: Sequence[LimitReply]) -> list[Header]:
    if not (listed := [rule for rule in shown if _is_listed(rule)]):
        return []
    refusing = [rule for rule in listed if not rule]
    rule = max(refusing, key=_wait_ms) if refusing else min(listed, key=lambda rule: rule.remaining)
    reset_at = math.ceil(time.time() + _reset_after_ms(rule) / 1_000)
    return [(LIMIT, b"%d" % rule.limit), (REMAINING, b"%d" % rule.remaining), (RESET, b"%d" % reset_at)]


def ietf_fields_of(call: LimitReply, shown: Sequence[NamedRule]) -> list[Header]:
    states, policies = [], []
    for name, text, rule in (each for each in shown if _is_listed(each.reply)):
        item = f'"{quote(name, safe="")}"'
        reset_s = math.ceil(min(_reset_after_ms(rule), _retry_after_ms(call)) / 1_000)
        states.append(f"{item};r={min(rule.remaining, MAX_INTEGER)};t={reset_s}")
        window = f";w={math.ceil(text.span_s)}" if text.span_s and "BURST" not in text.options else ""
        unit = ';qu="concurrent-requests"' if text.is_lock else window
        policies.append(f"{item};q={min(rule.limit, MAX_INTEGER)}{unit}")
    return [(STATE, ", ".join(states).encode()), (POLICY, ", ".join(policies).encode())] if states else []


def too_many_requests(error: RateLimited, fields: list[Header]) -> HttpRefusal:
    wait_ms = _retry_after_ms(error.reply)
    headers = [*fields, *retry_after(int(wait_ms) if wait_ms < math.inf else 0)]
    return HttpRefusal(429, "Too many requests.", headers, error)


def with_the_strictest(status: int | None, theirs: list[Header], ours: list[Header]) -> list[Header]:
    """A limiter further in may have added its own fields, and a client can read only one set."""
    their_room = _room(theirs)
    if not ours or (their_room[0] < math.inf and (status == 429 or their_room <= _room(ours))):
        return theirs
    others = (
        header for header in theirs if header[0].lower() not in (LIMIT, REMAINING, RESET, STATE, POLICY)
    )
    return [*others, *ours]


def _room(headers: list[Header]) -> tuple[float, float]:
    """Least for the limit with the fewest calls left, and among those for the one that resets last."""

    def number(name: bytes, default: float) -> float:
        return next((float(value) for value in header_values(headers, name) if value.isdigit()), default)

    return number(REMAINING, math.inf), -number(RESET, 0)
