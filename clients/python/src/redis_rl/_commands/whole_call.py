"""The words of RL.ALL and RL.RESERVE, whose options are one last argument."""

from itertools import chain

from .._arguments import Word, priority_option
from .._durations import Duration, duration, wait_seconds
from .._rule import Rules, locks_among
from .._transport.calls import Waiting, Words


class WholeCall:
    def __init__(
        self, head: list[Word | None], rules: Rules, wait: Duration | None, priority: int | None
    ) -> None:
        self.head = head
        self.locks = locks_among(rules)
        self._keys_and_rules = list(chain(*rules.items()))
        wait_s = wait_seconds(wait) if wait else 0
        self._longest_wait_s = max([wait_s, *(rule.wait_s for rule in rules.values())])
        self._options = [*(["WAIT", duration(wait_s)] if wait_s else []), *priority_option(priority)]

    def words_with(self, inbox: Words) -> Words:
        options = " ".join(map(str, [*self._options, *inbox]))
        return [*self.head, *self._keys_and_rules, *([options] if options else [])]

    def waiting(self) -> Waiting | None:
        # A call without rules has no key to wait with, and gets the module's error.
        if not self._longest_wait_s or not self._keys_and_rules:
            return None
        return Waiting(self._longest_wait_s, self.words_with)
