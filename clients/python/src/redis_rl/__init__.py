"""Rate limits, idempotency, export paging and locks, decided by the redis-rl module."""

from . import rules
from ._claims import Once, PageClaim
from ._client import RL, AsyncRL
from ._durations import Duration
from ._error_handlers import add_error_handlers
from ._errors import (
    LeaseLost,
    LockRefused,
    ModuleMissing,
    ModuleTooOld,
    NotReplicated,
    PageRefused,
    RateLimited,
    Refused,
    RequestRefused,
    ResultNotKept,
    Unavailable,
)
from ._idempotent import Serializer
from ._lock import Lock
from ._replies import IdemReply, LimitReply, LockReply, PageReply, ScanReply, ThrottleReply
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
    "ModuleTooOld",
    "NotReplicated",
    "Once",
    "PageClaim",
    "PageRefused",
    "PageReply",
    "RateLimited",
    "Refused",
    "RequestRefused",
    "Reservation",
    "ResultNotKept",
    "ScanReply",
    "Serializer",
    "ThrottleReply",
    "Unavailable",
    "add_error_handlers",
    "rules",
]
