"""Noticing that a timeout was this process's own fault.

An event loop that was held up runs its timeouts before it reads the replies that came meanwhile.
A thread needs no such watch, since its socket looks for input before it gives up.
"""

import asyncio
import time

LOOKS_PER_TIMEOUT = 4


class StallWatch:
    """Watches the running loop, from now until `stop`, for a stall that could make a call time out."""

    def __init__(self, timeout_s: float) -> None:
        self._step_s = timeout_s / LOOKS_PER_TIMEOUT
        self._longest_gap_s = 0.0
        self._plan_a_look()

    def _plan_a_look(self) -> None:
        self._looked_at = time.monotonic()
        self._next_look = asyncio.get_running_loop().call_later(self._step_s, self._look)

    def _look(self) -> None:
        self._longest_gap_s = max(self._longest_gap_s, time.monotonic() - self._looked_at)
        self._plan_a_look()

    def saw_a_stall(self) -> bool:
        """Whether a look came late by half of the timeout."""
        longest_gap_s = max(self._longest_gap_s, time.monotonic() - self._looked_at)
        return longest_gap_s - self._step_s > self._step_s * LOOKS_PER_TIMEOUT / 2

    def stop(self) -> None:
        self._next_look.cancel()
