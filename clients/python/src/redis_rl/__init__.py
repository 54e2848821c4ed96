"""Rate limits, idempotency, export paging and locks, decided by the redis-rl module."""

from ._claims import Once, PageClaim
from ._client import RL, AsyncRL
from ._durations import Duration
from ._errors import (
    LeaseLost,
    LockRefused,
    ModuleMissing,
    PageRefused,
    RateLimited,
    Refused,
    RequestRefused,
    ResultNotKept,
    Unavailable,
)
from ._lock import Lock
from ._replies import IdemReply, LimitReply, LockReply, PageReply, ThrottleReply
from ._reservation import Reservation

__all__ = [
    "RL",
    "AsyncRL",
    "Duration",
    "IdemReply",
    "LeaseLost",
    "LimitReply",
    "Lock",
    "LockRefused",
    "LockReply",
    "ModuleMissing",
    "Once",
    "PageClaim",
    "PageRefused",
    "PageReply",
    "RateLimited",
    "Refused",
    "RequestRefused",
    "Reservation",
    "ResultNotKept",
    "ThrottleReply",
    "Unavailable",
]
