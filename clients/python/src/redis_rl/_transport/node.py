"""What is known of one server: above all that it cannot be reached, so that not every call finds that out."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._errors import KnownOutage, TimedOut, Unreachable
from .._runtime.io import IO, Job

# How long a call waits for a probe. The probe goes on after that, through the client's retries.
PROBE_PATIENCE_S = 0.25


class Node:
    """A server, the primary behind Sentinel, or one node of a cluster."""

    def __init__(self) -> None:
        self.replied_at = -math.inf
        # None until the server has been asked.
        self.has_replicas: bool | None = None
        self.replicas_known_until = 0.0
        # When too few replicas last confirmed a call.
        self.fell_short_at = -math.inf
        # Only the error's text, since the error would keep the pool alive through its traceback.
        self._outage: str | None = None
        # One failure may be only a cut connection, which must not let a crowd of calls pass.
        self._is_outage_certain = False
        self._starting_a_probe = threading.Lock()
        # The Signal that the latest probe has ended.
        self._probe_over: Any = None

    @property
    def is_unreachable(self) -> bool:
        return self._outage is not None

    def note_reply(self) -> None:
        self.replied_at = time.monotonic()
        self.forget_outage()

    def note_outage(self, error: Unreachable) -> None:
        self._is_outage_certain = self._is_outage_certain or isinstance(error, TimedOut)
        self._outage = str(error)

    def forget_outage(self) -> None:
        self._outage = None
        self._is_outage_certain = False

    async def check_if_it_is_back(self, io: IO, probe: Callable[[], Job[object]]) -> None:
        """Raises KnownOutage if not. `probe` is a harmless call that notes its outcome here."""
        is_prober = self._start_probe_if_none_runs(io, probe)
        if is_prober or not self._is_outage_certain:
            await self._probe_over.comes_within(PROBE_PATIENCE_S)
        else:
            # A task that calls in a loop must let the probe run.
            await io.sleep(0)
        if (outage := self._outage) is not None:
            self._is_outage_certain = True
            raise KnownOutage(outage)

    def _start_probe_if_none_runs(self, io: IO, probe: Callable[[], Job[object]]) -> bool:
        async def run(over: Any) -> None:
            try:
                with suppress(Exception):
                    await probe()
            finally:
                over.set()

        with self._starting_a_probe:
            if self._probe_over and not self._probe_over.is_set():
                return False
            over = io.Signal()
            io.spawn(run(over))
            self._probe_over = over
            return True
