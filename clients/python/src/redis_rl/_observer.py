"""Telling the user's observer what the server cannot see."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from ._arguments import Name

log = logging.getLogger("redis_rl")

Outcome = Literal["allowed", "refused", "remembered", "unchecked", "unavailable", "lost"]


class Event(NamedTuple):
    """A decision, or the loss of a lease."""

    # Such as "RL.FIXED". A lost lease has the command that granted it.
    command: str
    # Of a call with several rules, this is the key of the first.
    key: Name
    # As the server knows it, so a long name is a digest.
    tenant: str | None
    # How long the call took, with its wait. For a lost lease, this counts up to the loss.
    seconds: float
    outcome: Outcome


Observer = Callable[[Event], object]


def tell(observer: Observer | None, words: Sequence[Any], asked_at: float, outcome: Outcome) -> None:
    if observer is None:
        return
    key = words[3 if words[0] == "RL.RESERVE" else 1]
    tenant = next((word.tenant for word in words if getattr(word, "tenant", None)), None)
    try:
        observer(Event(words[0], key, tenant, time.monotonic() - asked_at, outcome))
    except Exception:
        log.exception("the observer has failed")
