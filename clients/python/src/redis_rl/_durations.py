"""Durations, in the forms that the module reads.

The library reads the text of a lease and of a wait itself, because it needs them for its own timers.
"""

import functools
import math
import re
from datetime import timedelta
from fractions import Fraction

# Seconds, a timedelta, or text as the module takes it: "250ms", "1h30m", "PT1M".
Duration = float | timedelta | str

SHORTEST_S = 0.001
LONGEST_S = 3_650 * 86_400

# Each unit's length in nanoseconds, and its spellings. A lone "M" is left out, since it could mean a month.
_UNITS = {
    604_800 * 10**9: "w|wks?|weeks?",
    86_400 * 10**9: "d|days?",
    3_600 * 10**9: "h|hrs?|hours?",
    60 * 10**9: "(?-i:m)|mins?|minutes?",
    10**9: "s|secs?|seconds?",
    10**6: "ms|msecs?|millis?|milliseconds?",
    10**3: "[uµ]s|[uµ]secs?|micros?|microseconds?",
    1: "ns|nsecs?|nanos?|nanoseconds?",
}
_DOWN_TO_SECONDS = list(_UNITS)[:5]

_LONE_NUMBER = r"(\d+\.?\d*|\.\d+)"
# Of several numbers, only the last may have a fraction.
_NUMBER = r"(\d+(?:[.,]\d{1,9}(?=\D*$))?)"
_PARTS = [rf"(?:{_NUMBER}\s*(?:{names})(?:,\s+(?=\d)|\s*))?" for names in _UNITS.values()]
# Some programs print every unit, even years and months that are 0.
_NO_YEARS_OR_MONTHS = r"(?:0+\s*(?:y|yrs?|years?|mos?|months?)(?:,\s+|\s*)){0,2}"
_ISO_DATE = r"(?:0+Y)?(?:0+M)?(?:(\d+)W)?(?:(\d+)D)?"
_ISO_TIME = rf"(?:{_NUMBER}H)?(?:{_NUMBER}M)?(?:{_NUMBER}S)?"

# Each form, and the nanoseconds that each of its groups counts.
_FORMS = {
    _LONE_NUMBER: [10**9],
    **{rf"{_LONE_NUMBER}\s*(?:{names})\s*": [unit_ns] for unit_ns, names in _UNITS.items()},
    rf"\+?{_NO_YEARS_OR_MONTHS}{''.join(_PARTS)}": list(_UNITS),
    rf"\+?{_NO_YEARS_OR_MONTHS}{''.join(_PARTS[:2])}(\d+):(\d+):{_NUMBER}": _DOWN_TO_SECONDS,
    rf"\+?P{_ISO_DATE}(?:T(?=\d){_ISO_TIME})?": _DOWN_TO_SECONDS,
}

# A program uses the same few durations again and again.
_remembered = functools.lru_cache(maxsize=256)


@_remembered
def _read_seconds(text: str) -> float:
    for form, units_ns in _FORMS.items():
        if (found := re.fullmatch(form, text, re.ASCII | re.IGNORECASE)) and any(found.groups()):
            numbers = (Fraction(number.replace(",", ".")) for number in found.groups("0"))
            ns = sum(number * unit_ns for number, unit_ns in zip(numbers, units_ns, strict=True))
            # The module rounds to the microsecond. The bound keeps a long number from overflowing.
            return min((math.ceil(ns) + 500) // 1_000, 10**18) / 10**6
    raise ValueError(f"a duration is written like 10, 500ms, 1h30m or PT1M, in weeks at most, not {text!r}")


def seconds(span: Duration) -> float:
    if isinstance(span, timedelta):
        return span.total_seconds()
    return _read_seconds(span) if isinstance(span, str) else float(span)


def lease_seconds(lease: Duration) -> float:
    lease_s = seconds(lease)
    if not 0 < lease_s <= LONGEST_S:
        raise ValueError(f"lease must be above 0 and at most 3650d, not {lease!r}")
    return max(lease_s, SHORTEST_S)


def wait_seconds(wait: Duration | None) -> float:
    """Infinity becomes the longest wait that the module takes."""
    wait_s = seconds(wait or 0)
    # The time that is left of a deadline can be just below 0, which rounds up to it.
    if not wait_s > -SHORTEST_S:
        raise ValueError(f"wait must be 0 or more, not {wait!r}")
    return min(max(wait_s, 0), LONGEST_S)


def duration(span: Duration | None) -> str | None:
    """The word to send. Text is left for the module to judge."""
    if span is None or isinstance(span, str):
        return span
    return _in_milliseconds(seconds(span))


@_remembered
def _in_milliseconds(span_s: float) -> str:
    span_ms = span_s * 1_000
    if not math.isfinite(span_ms):
        raise ValueError(f"only a wait can be endless; a duration must be at most 3650d, not {span_s!r}")
    # Rounding first keeps 0.1 + 0.2 from becoming 301 ms.
    return f"{1 if 0 < span_ms < 1 else math.ceil(round(span_ms, 3))}ms"
