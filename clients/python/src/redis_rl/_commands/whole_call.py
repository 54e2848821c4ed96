"""The words of RL.ALL and RL.RESERVE, whose options are one last argument."""

import re
from itertools import chain
from typing import Any

from .._arguments import Word, priority_option
from .._durations import Duration, duration, wait_seconds
from .._transport.calls import Waiting, Words
from .rule_text import Rules, read_rule

# What a server before 0.3.0, or a cluster client that has asked one for the keys, makes of the options.
_COMPLAINTS_OF_A_KEY = re.compile(
    r"followed by its rule|same (key )?slot|permissions to access", re.IGNORECASE
)


def may_be_about_the_options(error: Exception) -> bool:
    return bool(_COMPLAINTS_OF_A_KEY.search(str(error)))


def has_a_lapsed_lock(reply: Any) -> bool:
    """Only a lock's rule has a sixth value."""
    return any(len(rule) == 6 and rule[3] == -1 for rule in reply[5])


class WholeCall:
    def __init__(
        self, head: list[Word | None], rules: Rules, wait: Duration | None, priority: int | None
    ) -> None:
        self.head = head
        self._keys_and_rules = list(chain(*rules.items()))
        wait_s = wait_seconds(wait) if wait else 0
        self._longest_wait_s = max([wait_s, *(read_rule(text).wait_s for text in rules.values())])
        self._options = [*(["WAIT", duration(wait_s)] if wait_s else []), *priority_option(priority)]

    @property
    def has_options(self) -> bool:
        return bool(self._options)

    @property
    def first_key(self) -> Word | None:
        return self.words_with([])[1]

    def words_with(self, inbox: Words) -> Words:
        options = " ".join(map(str, [*self._options, *inbox]))
        return [*self.head, *self._keys_and_rules, *([options] if options else [])]

    def waiting(self) -> Waiting | None:
        # A call without rules has no key to wait with, and gets the module's error.
        if not self._longest_wait_s or not self._keys_and_rules:
            return None
        return Waiting(self._longest_wait_s, self.words_with)
