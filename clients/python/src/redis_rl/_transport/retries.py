"""Trying again until an outage is over."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .._runtime.fork import PerProcess
from .._runtime.io import IO, Job

RETRIES_PER_LEASE = 20
FIRST_PAUSE_S = 0.02
LONGEST_PAUSE_S = 0.25
# In a long outage, tries in the background become rarer: each waits for this share of the time so far.
SLOWING_SHARE = 0.1
LONGEST_SLOWING_S = 10

Attempt = Callable[[], Job[object]]

# Of calls that may have been granted. So that an outage under load does not start a thread for each.
_doubtful_releases = PerProcess(lambda: threading.Semaphore(128))


class Backoff:
    """Pauses that grow, with some chance in them, so that calls that failed together spread out."""

    _pause_s = FIRST_PAUSE_S

    def next_s(self) -> float:
        pause_s = self._pause_s
        self._pause_s = min(pause_s * 2, LONGEST_PAUSE_S)
        return random.uniform(pause_s / 2, pause_s)


async def pause(io: IO, lease_s: float) -> None:
    await io.sleep(min(lease_s / RETRIES_PER_LEASE, LONGEST_PAUSE_S))


async def keep_trying(io: IO, attempt: Attempt, for_s: float, answers: int = 1) -> bool:
    """Whether the server gave that many answers in time."""
    started_at = time.monotonic()
    while answers > 0 and (spent_s := time.monotonic() - started_at) < for_s:
        slowing_s = min(spent_s * SLOWING_SHARE, LONGEST_SLOWING_S, (for_s - spent_s) / 2)
        await io.sleep(max(slowing_s, min(for_s / RETRIES_PER_LEASE, LONGEST_PAUSE_S)))
        # A cluster client also raises errors that are not redis-py's.
        with suppress(Exception):
            await attempt()
            answers -= 1
    return answers == 0


def release_later(io: IO, release: Attempt, lease_s: float, was_granted: bool) -> None:
    async def keep_releasing() -> None:
        try:
            # The first release may overtake a call that is still to be granted.
            await keep_trying(io, release, lease_s, answers=2)
        finally:
            if not was_granted:
                _doubtful_releases.get().release()

    if was_granted or _doubtful_releases.get().acquire(blocking=False):
        io.spawn_finishing(keep_releasing())
