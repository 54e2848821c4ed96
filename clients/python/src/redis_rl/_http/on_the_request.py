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

    `status` is "new". With `takeover` it can be "recovered": an earlier attempt may have done the work.
    `attempt` counts from 1.
    `is_kept` and `is_released` tell whether `keep` or `release` was called.
    """

    status: str
    attempt: int
    is_kept: bool = False
    is_released: bool = False

    def release(self) -> None:
        """Says that nothing was done. Call it before you respond or raise.

        The response is sent but not stored, and a retry runs.
        """
        self.is_released = True

    def keep(self) -> None:
        """Says that the outcome is not known, as after a provider's timeout. Call it before you respond.

        The response is sent but not stored, and the request counts as interrupted.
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
