"""The little that the library must know of a rule. Judging its text is left to the module."""

import functools
from collections.abc import Mapping
from contextlib import suppress

from .._arguments import Name
from .._durations import LONGEST_S, seconds

# Each key and its rule, such as "SLIDE 10 1s".
Rules = Mapping[str, str]


class RuleText:
    def __init__(self, text: Name) -> None:
        self._words = (text.decode(errors="replace") if isinstance(text, bytes) else str(text)).split()
        self._capitals = [word.upper() for word in self._words]
        self.is_lock = self._capitals[:1] == ["LOCK"]
        # The lease of a lock or the window of a limiter. It is 0 if it has no fixed length.
        self.span_s = self._seconds_at(1 if self.is_lock else 2)
        self.wait_s = self._seconds_at(self._capitals.index("WAIT") + 1) if self.has("WAIT") else 0

    def _seconds_at(self, position: int) -> float:
        with suppress(IndexError, ValueError):
            return min(seconds(self._words[position]), LONGEST_S)
        return 0

    def has(self, option: str) -> bool:
        return option in self._capitals


read_rule = functools.lru_cache(maxsize=1_024)(RuleText)


def lock_leases_s(rules: Rules) -> dict[str, float]:
    return {key: rule.span_s for key, text in rules.items() if (rule := read_rule(text)).is_lock}
