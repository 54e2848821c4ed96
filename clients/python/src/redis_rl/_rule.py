"""The little that the library must know of a rule. Judging its text is left to the module."""

import functools
from collections.abc import Mapping
from contextlib import suppress

from ._durations import LONGEST_S, seconds


class Rule(str):
    """One limit or lock, made by a function of `rules`. Joining it with text gives text, which is no rule."""

    def __init__(self, text: str) -> None:
        self._words = text.split()
        self._capitals = [word.upper() for word in self._words]
        self.is_lock = self._capitals[:1] == ["LOCK"]
        # The lease of a lock or the window of a limiter. It is 0 if it has no fixed length.
        self.span_s = self._seconds(self._words[1:2] if self.is_lock else self._words[2:3])
        self.wait_s = self._seconds(self._value_of("WAIT"))
        self.is_semaphore = self._value_of("PERMITS") not in ([], ["1"])

    def _value_of(self, option: str) -> list[str]:
        return self._words[self._capitals.index(option) + 1 :][:1] if self.has(option) else []

    @staticmethod
    def _seconds(words: list[str]) -> float:
        with suppress(IndexError, ValueError):
            return min(seconds(words[0]), LONGEST_S)
        return 0

    def has(self, option: str) -> bool:
        return option in self._capitals


# Each key and its rule.
Rules = Mapping[str, Rule]

read_rule = functools.lru_cache(maxsize=1_024)(Rule)


def locks_among(rules: Rules) -> dict[str, Rule]:
    """It also refuses text, into which a request could have put an option such as FORCE."""
    for key, rule in rules.items():
        if not isinstance(rule, Rule):
            raise TypeError(f"the rule of {key!r} must come from redis_rl.rules, and not be {rule!r}")
    return {key: rule for key, rule in rules.items() if rule.is_lock}
