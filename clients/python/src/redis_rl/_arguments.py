"""Python values as the words of a command."""

import hashlib
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

Name = str | bytes
Word = str | bytes | int
# A whole number of any numeric type, or text as the module takes it: 10, 10.0, "1e3".
Count = float | Decimal | str

MAX_COUNT = 2**53 - 1


def as_sent(name: Name) -> bytes:
    return name.encode() if isinstance(name, str) else name


def whole(number: Count | None) -> Any:
    """The word to send. What is not a count is left for the module to name in its error."""
    if number is None or type(number) in (int, bool) or not isinstance(number, Real | Decimal):
        return number
    # A Decimal that is huge or infinite raises here.
    with suppress(ArithmeticError):
        if number % 1 == 0:
            return int(number)
    return str(number)


class TenantWord(str):
    """It stands out among a call's words, as a rule with a tenant does."""

    @property
    def tenant(self) -> str:
        return str(self)


def tenant_word(tenant: str | None) -> TenantWord | None:
    """Any text becomes one word. Only a digest has 64 bytes, so no name can pass for another's."""
    if tenant is None:
        return None
    if not isinstance(tenant, str) or not tenant:
        raise ValueError(f"tenant must be text that is not empty, not {tenant!r}")
    return TenantWord(
        tenant if re.fullmatch("[!-~]{1,63}", tenant) else hashlib.sha256(tenant.encode()).hexdigest()
    )


def queue_options(priority: int | None, tenant: str | None, weight: Count | None) -> list[Word]:
    if priority is None and tenant is None and weight is None:
        return []
    return priority_option(priority) + options(TENANT=tenant_word(tenant), WEIGHT=whole(weight))


def priority_option(priority: int | None) -> list[Word]:
    """It may be joined into a whole call's options, where text could add another option."""
    if priority is None:
        return []
    if type(number := whole(priority)) is not int:
        raise ValueError(f"priority must be a whole number from -100 to 100, not {priority!r}")
    return ["PRIORITY", number]


def options(**values: Word | bool | None) -> list[Word]:
    """True gives the name alone. False and None give nothing."""
    words: list[Word] = []
    for name, value in values.items():
        if value is not None and value is not False:
            words += [name] if value is True else [name, value]
    return words
