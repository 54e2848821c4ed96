"""Whether a request may pass its limits."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import Any

from redis import DataError, ResponseError

from .._commands import Commands
from .._durations import Duration
from .._errors import LeaseLost, RateLimited, Unavailable
from .._leases.reservation import RECEIPT_TTL_S, Reservation
from .._observer import log
from .._replies import LimitReply
from .._rule import Rules, locks_among
from .answers import Header, HttpRefusal
from .limit_fields import NamedRule, fields_of, ietf_fields_of, too_many_requests
from .on_the_request import RESERVATION_KEY
from .refusals import refusal_for


@dataclass
class Admission:
    fields: list[Header]
    # Until the response ends.
    reservation: Reservation | None

    @property
    def holds_slots(self) -> bool:
        return self.reservation is not None and self.reservation._holds_slots

    async def free_slots(self) -> None:
        """For a client that has gone. Its handler runs on, and can still report what it has cost."""
        if self.reservation:
            await self.reservation._io.despite_cancellation(self.reservation._free_slots())

    async def end(self) -> None:
        """Settles, and gives back the slots. The work is done, so no mistake may spoil its response."""
        reservation, self.reservation = self.reservation, None
        if reservation is None:
            return
        try:
            await reservation._leave(None)
        except LeaseLost:
            pass
        except (ResponseError, DataError) as error:
            log.error("%r did not end as it should: %s", reservation.receipt, error)


@dataclass(eq=False, kw_only=True)
class RateLimitSettings:
    shown: Callable[[str], str | None] | None = None
    ietf_fields: bool = False
    reserve_for: Duration | None = None

    async def _admit(
        self, commands: Commands, rules: Rules, request: MutableMapping[str, Any]
    ) -> Admission | HttpRefusal:
        reservation = None
        if self.reserve_for or locks_among(rules):
            reservation = Reservation(commands, rules, self.reserve_for or RECEIPT_TTL_S, None)
        # Before the call, so that an error of `shown` leaves no slot behind.
        names = [self.shown(key) if self.shown else f"rule{number}" for number, key in enumerate(rules, 1)]
        try:
            reply = (await reservation._start()).reply if reservation else await commands.all(rules)
        except RateLimited as refusal:
            reply = refusal.reply
        except (Unavailable, LeaseLost) as error:
            return refusal_for(error)
        fields = self._fields(names, rules, reply)
        if not reply:
            return too_many_requests(RateLimited(reply), fields)
        if self.reserve_for:
            request[RESERVATION_KEY] = reservation
        return Admission(fields, reservation)

    def _fields(self, names: list[str | None], rules: Rules, reply: LimitReply) -> list[Header]:
        # An unchecked reply has no rules.
        each_rule = zip(names, rules.values(), reply.rules, strict=False)
        shown = [
            NamedRule(name, text, rule)
            for name, text, rule in each_rule
            if name and "SHADOW" not in text.options and text.belongs_to(reply.choice)
        ]
        ietf_fields = ietf_fields_of(reply, shown) if self.ietf_fields else []
        return [*fields_of([rule.reply for rule in shown]), *ietf_fields]
