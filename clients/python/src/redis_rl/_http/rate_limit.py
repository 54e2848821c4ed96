"""Whether a request may pass its limits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from .._commands import Commands
from .._commands.rule_text import Rules, lock_leases_s, read_rule
from .._errors import LeaseLost, RateLimited, Unavailable
from .._leases.reservation import RECEIPT_TTL_S, Reservation
from .._replies import LimitReply
from .answers import Answer, Header
from .limit_fields import NamedRule, fields_of, ietf_fields_of, too_many_requests
from .refusals import UNAVAILABLE


@dataclass
class Admission:
    fields: list[Header]
    slots: Reservation | None

    async def end(self) -> None:
        """Gives back the slots, if it still has them. The response is on its way, so a loss is no error."""
        slots, self.slots = self.slots, None
        if slots:
            with suppress(LeaseLost):
                await slots._leave(None)


@dataclass(eq=False, kw_only=True)
class RateLimitSettings:
    shown: Callable[[str], str | None] | None = None
    ietf_fields: bool = False

    async def _admit(self, commands: Commands, rules: Rules) -> Admission | Answer:
        slots = Reservation(commands, rules, RECEIPT_TTL_S, None) if lock_leases_s(rules) else None
        # Before the call, so that an error of `shown` leaves no slot behind.
        names = [self.shown(key) if self.shown else f"rule{number}" for number, key in enumerate(rules, 1)]
        try:
            reply = (await slots._start()).reply if slots else await commands.all(rules)
        except RateLimited as refusal:
            reply = refusal.reply
        except (Unavailable, LeaseLost):
            return UNAVAILABLE
        fields = self._fields(names, rules, reply)
        return Admission(fields, slots) if reply else too_many_requests(reply, fields)

    def _fields(self, names: list[str | None], rules: Rules, reply: LimitReply) -> list[Header]:
        # An unchecked reply has no rules.
        each_rule = zip(names, map(read_rule, rules.values()), reply.rules, strict=False)
        shown = [
            NamedRule(name, text, rule) for name, text, rule in each_rule if name and not text.has("SHADOW")
        ]
        ietf_fields = ietf_fields_of(reply, shown) if self.ietf_fields else []
        return [*fields_of([rule.reply for rule in shown]), *ietf_fields]
