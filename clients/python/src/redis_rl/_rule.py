"""The little that the library must know of a rule. Judging its text is left to the module."""

import functools
from collections.abc import Mapping
from contextlib import suppress

from ._durations import LONGEST_S, seconds

_FLAGS = ("PEEK", "FORCE", "SHADOW", "SHARED")


def _seconds(word: str | None) -> float:
    with suppress(ValueError):
        return min(seconds(word or 0), LONGEST_S)
    return 0


class Rule(str):
    """One limit or lock, made by a function of `rules`. Joining it with text gives text, which is no rule."""

    def __init__(self, text: str) -> None:
        words = iter(text.split())
        self.is_lock = next(words, "").upper() == "LOCK"
        if not self.is_lock:
            next(words, None)
        # The lease of a lock or the window of a limiter. It is 0 if it has no fixed length.
        self.span_s = _seconds(next(words, None))
        # A value is taken with its option, so that a tenant named PEEK stays a name.
        self.options = {word.upper(): None if word.upper() in _FLAGS else next(words, None) for word in words}
        self.wait_s = _seconds(self.options.get("WAIT"))
        self.is_semaphore = self.options.get("PERMITS", "1") != "1"
        self.tenant, self.choice = self.options.get("TENANT"), self.options.get("CHOICE")

    def belongs_to(self, choice: str | None) -> bool:
        return self.choice in (None, choice)


# Each key and its rule.
Rules = Mapping[str, Rule]

read_rule = functools.lru_cache(maxsize=1_024)(Rule)


def locks_among(rules: Rules) -> dict[str, Rule]:
    """It also refuses text, into which a request could have put an option such as FORCE."""
    for key, rule in rules.items():
        if not isinstance(rule, Rule):
            raise TypeError(f"the rule of {key!r} must come from redis_rl.rules, and not be {rule!r}")
    return {key: rule for key, rule in rules.items() if rule.is_lock}
