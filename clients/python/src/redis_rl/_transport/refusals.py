"""Repeating a limiter's refusal without asking the server."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from .._replies import LimitReply

MAX_REMEMBERED = 10_000
LONGEST_MEMORY_MS = 1_000


def _aged(reply: LimitReply, age_ms: int) -> LimitReply:
    def less(span_ms: int) -> int:
        return max(span_ms - age_ms, 1) if span_ms > 0 else span_ms

    return replace(
        reply,
        retry_after_ms=less(reply.retry_after_ms),
        reset_after_ms=less(reply.reset_after_ms),
        rules=tuple(_aged(rule, age_ms) for rule in reply.rules),
    )


def _digest(words: Sequence[object]) -> bytes:
    """Keys can be long, and the memory is bounded in bytes."""
    return hashlib.sha256(repr(words).encode()).digest()


class RefusalMemory:
    """It takes no lock, which a fork could leave held. A race only costs a call to the server."""

    def __init__(self) -> None:
        self._refusals: OrderedDict[bytes, tuple[float, LimitReply]] = OrderedDict()

    def recall(self, words: Sequence[object]) -> LimitReply | None:
        if (found := self._refusals.get(_digest(words))) is None:
            return None
        asked_at, reply = found
        age_ms = (time.monotonic() - asked_at) * 1_000
        is_over = age_ms >= LONGEST_MEMORY_MS or 0 <= reply.retry_after_ms <= age_ms
        return None if is_over else _aged(reply, int(age_ms))

    def note(self, words: Sequence[object], asked_at: float, refusal: LimitReply) -> None:
        digest = _digest(words)
        self._refusals.pop(digest, None)
        self._refusals[digest] = asked_at, refusal
        if len(self._refusals) > MAX_REMEMBERED:
            with suppress(KeyError):
                self._refusals.popitem(last=False)
