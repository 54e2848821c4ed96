"""Which response each of the library's errors becomes."""

from .._errors import (
    LockRefused,
    PageRefused,
    RateLimited,
    Refused,
    RequestRefused,
    ResultNotKept,
    Unavailable,
)
from .answers import HttpRefusal, retry_after
from .limit_fields import HELD_RETRY_MS, fields_of, rules_that_count, too_many_requests

ANSWERED_ERRORS = (Refused, ResultNotKept, Unavailable)
NOT_KEPT = HttpRefusal(410, "This request has been carried out, but its response was not kept.")
NO_CALLER = HttpRefusal(400, "An Idempotency-Key needs a known caller.")
_OF_REQUESTS = {
    "busy": (409, "A request with this Idempotency-Key is in progress."),
    "unknown": (409, "A request with this Idempotency-Key was interrupted, and its outcome is not known."),
    "mismatch": (422, "This Idempotency-Key was used with another request."),
}


def refusal_for(error: Exception) -> HttpRefusal:
    if isinstance(error, RateLimited):
        return too_many_requests(error, fields_of(rules_that_count(error.reply)))
    if isinstance(error, LockRefused):
        return HttpRefusal(429, "busy", retry_after(HELD_RETRY_MS), error)
    if isinstance(error, RequestRefused):
        wait_ms = min(error.reply.retry_after_ms, HELD_RETRY_MS)
        return HttpRefusal(*_OF_REQUESTS[error.reply.status], retry_after(wait_ms), error)
    if isinstance(error, PageRefused):
        wait_ms = HELD_RETRY_MS if error.reply.status == "busy" else error.reply.retry_after_ms
        return HttpRefusal(409, error.reply.status, retry_after(wait_ms), error)
    if isinstance(error, ResultNotKept):
        return NOT_KEPT
    return HttpRefusal(503, "The service cannot take this request now.", error=error)
