"""What the transport must know of a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arguments import Word
from .._durations import Duration, duration, wait_seconds
from .._runtime.io import Job
from .retries import Attempt

# A command's name and its arguments. The first of those is its first key.
Words = Sequence[Word | None]


class Outcome(NamedTuple):
    reply: Any
    confirmations: int = 0
    # Why Redis's WAIT gave no number.
    wait_error: Exception | None = None
    # Whether the server may have run the call before the sending that it answered.
    may_have_run_twice: bool = False


class Grant(NamedTuple):
    """What a call may be given, and how it is given back."""

    give_back: Attempt
    lasts: Duration
    has_a_lease: bool = True


def _never(_reply: Any) -> bool:
    return False


async def _under_the_same_names() -> bool:
    return True


@dataclass
class Waiting:
    """How a call waits."""

    longest_s: float
    # Takes the INBOX option, or no words for a call that is to block, and gives the whole call.
    words_with: Callable[[Words], Words]
    # Whether a collected reply can mean that the lease ended before it was collected.
    has_lapsed: Callable[[Any], bool] = _never
    # Clears up after such a reply, and tells whether the call can be made again.
    prepare_to_start_again: Callable[[], Job[bool]] = _under_the_same_names


def waiting_for(
    wait: Duration | None, words: Words, has_lapsed: Callable[[Any], bool] = _never
) -> Waiting | None:
    """For a command with one WAIT, which `words` do not have yet."""
    if not wait or not (wait_s := wait_seconds(wait)):
        return None
    return Waiting(wait_s, lambda inbox: [*words, "WAIT", duration(wait_s), *inbox], has_lapsed)
