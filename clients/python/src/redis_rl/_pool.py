"""Sharing out a client's connections, so that a burst neither fails calls nor starves a holder."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from redis import exceptions
from redis.client import NEVER_DECODE

from ._errors import Unavailable, translated
from ._fork import PerProcess, reconnect_after_fork
from ._io import IO, Job, Send

DEFAULT_POOL_SIZE = 100
# Some versions of redis-py do not bound a pool.
MAX_WAITING_CALLS = 1_000
FINISHING_COMMANDS = ("RL.EXTEND", "RL.COMMIT", "RL.RELEASE", "RL.SETTLE")
# A call that has queued this long behind an outage does not go on to wait for a timeout of its own.
QUEUE_PATIENCE_S = 1


class Shares:
    """A quarter of the pool is kept for finishing leases. Calls beyond their share queue here."""

    def __init__(self, io: IO, pool_size: int) -> None:
        for_new_calls = max(pool_size * 3 // 4, 1)
        self._starting = io.Gate(for_new_calls)
        self._finishing = io.Gate(pool_size - for_new_calls) if pool_size > 1 else self._starting
        # For calls that block on the server, which must leave other new calls a connection.
        self.waiting_connections = threading.Semaphore(
            min(pool_size // 2, for_new_calls - 1, MAX_WAITING_CALLS)
        )
        # Makes the error of the latest call anew, if that was an outage. The error itself would keep
        # the pool alive through its traceback.
        self._outage: Callable[[], Unavailable] | None = None

    def send(self, execute: Send, command: str, *words: object, **options: object) -> Job[Any]:
        # Timed from here, since the job may queue for a thread before it starts.
        return self._send(time.monotonic(), execute, command, *words, **options)

    async def _send(
        self, queued_at: float, execute: Send, command: str, *words: object, **options: object
    ) -> Any:
        async with self._finishing if command in FINISHING_COMMANDS else self._starting:
            if (outage := self._outage) and time.monotonic() - queued_at > QUEUE_PATIENCE_S:
                raise outage()
            try:
                # Results are bytes, whatever decode_responses says.
                reply = await execute(command, *words, **options, **{NEVER_DECODE: True})
            except (exceptions.RedisError, exceptions.RedisClusterException) as error:
                ours = translated(error, command)
                self._outage = partial(type(ours), str(ours)) if isinstance(ours, Unavailable) else None
                if ours:
                    raise ours from error
                raise
            self._outage = None
            return reply


_shares: WeakKeyDictionary[Any, PerProcess[Shares]] = WeakKeyDictionary()


def shares_of(io: IO, client: Any) -> PerProcess[Shares]:
    """The same for all in one process who use the same connections."""
    reconnect_after_fork(client)
    # redis-py names this one way on its blocking client, and another on its asyncio one.
    if getattr(client, "connection", None) or getattr(client, "single_connection_client", False):
        holder, pool_size = client, 1
    elif pool := getattr(client, "connection_pool", None):
        holder, pool_size = pool, pool.max_connections
    else:
        holder, pool_size = client, client.get_connection_kwargs().get("max_connections") or DEFAULT_POOL_SIZE
    return _shares.setdefault(holder, PerProcess(partial(Shares, io, pool_size)))
