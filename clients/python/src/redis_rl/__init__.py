"""Rate limits, idempotency, export paging and locks, decided by the redis-rl module."""

from . import rules
from ._client.clients import RL, AsyncRL
from ._client.idempotent import Serializer
from ._durations import Duration
from ._errors import (
    LeaseLost,
    LockRefused,
    ModuleMissing,
    NotReplicated,
    PageRefused,
    RateLimited,
    Refused,
    RequestRefused,
    ResultNotKept,
    Unavailable,
)
from ._http.answers import HttpRefusal
from ._http.error_handlers import add_error_handlers
from ._http.on_the_request import RequestClaim, claim_of, reservation_of
from ._leases.claims import Once, PageClaim
from ._leases.lock import Lock
from ._leases.reservation import Reservation
from ._observer import Event
from ._replies import IdemReply, LimitReply, LockReply, PageReply, ScanReply, ThrottleReply
from ._rule import Rule

__all__ = [
    "RL",
    "AsyncRL",
    "Duration",
    "Event",
    "HttpRefusal",
    "IdemReply",
    "LeaseLost",
    "LimitReply",
    "Lock",
    "LockRefused",
    "LockReply",
    "ModuleMissing",
    "NotReplicated",
    "Once",
    "PageClaim",
    "PageRefused",
    "PageReply",
    "RateLimited",
    "Refused",
    "RequestClaim",
    "RequestRefused",
    "Reservation",
    "ResultNotKept",
    "Rule",
    "ScanReply",
    "Serializer",
    "ThrottleReply",
    "Unavailable",
    "add_error_handlers",
    "claim_of",
    "reservation_of",
    "rules",
]
