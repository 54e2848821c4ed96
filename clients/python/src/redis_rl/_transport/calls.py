"""What the transport must know of a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arguments import Name, Word
from .._durations import Duration, duration, wait_seconds
from .._runtime.io import Job
from .retries import Attempt

# A command's name and its arguments. The first of those is its first key.
Words = Sequence[Word | None]


@dataclass(slots=True)
class Grant:
    """What a call may be given, and how it is given back."""

    give_back: Attempt
    lasts: Duration
    # The key and the owner of a lease, which replicas can confirm. A reservation of limiters has none.
    lease: tuple[Name, Name] | None
    # Whether it waits for a replica also if `replicas` is not set.
    is_exclusive: bool
    # From the first sending until the call has been refused or given back.
    may_be_held: bool = False


def _never(_reply: Any) -> bool:
    return False


async def _under_the_same_names() -> bool:
    return True


@dataclass
class Waiting:
    """How a call waits."""

    longest_s: float
    # Takes the INBOX option, and gives the whole call.
    words_with: Callable[[Words], Words]
    # Whether a collected reply can mean that the lease ended before it was collected.
    has_lapsed: Callable[[Any], bool] = _never
    # Clears up after such a reply, and tells whether the call can be made again.
    prepare_to_start_again: Callable[[], Job[bool]] = _under_the_same_names


class Question(NamedTuple):
    """A call that the module decides."""

    # The call if it does not wait.
    words: Words
    waiting: Waiting | None = None
    grant: Grant | None = None
    # Only a call of limiters may, if `when_down` allows it.
    may_go_unchecked: bool = False
    # The server takes the resend of a claim without an owner for a duplicate.
    may_be_resent: bool = True


def waiting_for(
    wait: Duration | None, words: Words, has_lapsed: Callable[[Any], bool] = _never
) -> Waiting | None:
    """For a command with one WAIT, which `words` do not have yet."""
    if not wait or not (wait_s := wait_seconds(wait)):
        return None
    return Waiting(wait_s, lambda inbox: [*words, "WAIT", duration(wait_s), *inbox], has_lapsed)
