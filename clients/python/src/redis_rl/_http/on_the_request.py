"""What the middleware leaves in a request's scope or environ, for its handler."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._leases.reservation import Reservation

CLAIM_KEY = "redis_rl.claim"
RESERVATION_KEY = "redis_rl.reservation"


@dataclass(eq=False)
class RequestClaim:
    """The claim under which a handler runs.

    `status` is "new", or "recovered" if an earlier attempt was interrupted and may have done the work.
    `attempt` counts from 1.
    `is_kept` tells whether `keep` was called.
    """

    status: str
    attempt: int
    is_kept: bool = False

    def keep(self) -> None:
        """Says that the outcome is not known, as after a provider's timeout. Call it before you respond.

        The response is sent but not stored, and the key stays claimed until its lease ends.
        """
        self.is_kept = True


def claim_of(request: Mapping[str, Any]) -> RequestClaim | None:
    """The claim that IdempotencyMiddleware holds, or None if the request has no Idempotency-Key.

    `request` is a scope, an environ or a Request of Starlette.
    """
    return request.get(CLAIM_KEY)


def reservation_of(request: Mapping[str, Any]) -> Reservation | None:
    """What the innermost RateLimitMiddleware with `reserve_for` has charged, or None if nothing.

    `request` is a scope, an environ or a Request of Starlette. Report real costs before the response ends.
    """
    return request.get(RESERVATION_KEY)
