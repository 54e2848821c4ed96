"""Python values as the words of a command."""

import math
import re
from datetime import timedelta

# Seconds, a timedelta, or text as the module takes it: "250ms", "1.5h".
Duration = float | timedelta | str
Name = str | bytes
Word = str | bytes | int

_UNIT_S = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def seconds(span: Duration) -> float:
    if isinstance(span, timedelta):
        return span.total_seconds()
    if not isinstance(span, str):
        return span
    # As in the module, 1M could be a minute or a month.
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)((?i:ms|[shdw])|m|)", span)
    if found is None:
        raise ValueError(f"a duration is written like 10, 500ms or 1h, not {span!r}")
    return float(found[1]) * _UNIT_S[found[2].lower()]


def duration(span: Duration | None) -> str | None:
    if span is None or isinstance(span, str):
        return span
    # Rounding first keeps 0.1 + 0.2 from becoming 301 ms.
    return f"{math.ceil(round(seconds(span) * 1_000, 3))}ms"


def options(**values: Word | bool | None) -> list[Word]:
    """True gives the name alone. False and None give nothing."""
    words: list[Word] = []
    for name, value in values.items():
        if value is not None and value is not False:
            words += [name] if value is True else [name, value]
    return words
