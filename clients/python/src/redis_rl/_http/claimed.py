"""How a response ends the claim under which its handler has run."""

from collections.abc import Collection, MutableMapping
from typing import Any

from .._leases.block import ErrorType
from .._leases.claims import Once
from .on_the_request import CLAIM_KEY, RequestClaim
from .turned_away import watch_for_turning_away


class Claimed:
    # That of the response, once it has begun.
    status: int | None = None

    def __init__(
        self, once: Once, request: MutableMapping[str, Any], retry_statuses: Collection[int]
    ) -> None:
        """`request` is the scope or the environ."""
        self._once, self._retry_statuses = once, retry_statuses
        self._claim = request[CLAIM_KEY] = RequestClaim(once.reply.status, once.reply.attempt)
        self._turned_away = watch_for_turning_away(request)

    @property
    def _has_done_nothing(self) -> bool:
        asks_for_a_retry = self.status in self._retry_statuses
        return (
            self._claim.is_released
            or asks_for_a_retry
            or self._turned_away.status in (*self._retry_statuses, 503)
        )

    @property
    def is_to_be_stored(self) -> bool:
        """A timeout wrapper sends 503 while the handler runs on."""
        return not (self._claim.is_kept or self._has_done_nothing or self.status == 503)

    async def finish(self, error_type: ErrorType) -> None:
        if self._has_done_nothing and not self._claim.is_kept:
            self._once.release()
        elif not self.is_to_be_stored:
            self._once._keep()
            return
        await self._once._leave(error_type)
