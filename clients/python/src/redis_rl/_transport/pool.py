"""Sharing out a client's connections, so that a burst neither fails calls nor starves a holder."""

import threading
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from .._runtime.fork import PerProcess, reconnect_after_fork
from .._runtime.io import IO
from .node import Node

DEFAULT_POOL_SIZE = 100
# Some versions of redis-py do not bound a pool.
MAX_WAITING_CALLS = 1_000
FINISHING_COMMANDS = ("RL.EXTEND", "RL.COMMIT", "RL.RELEASE", "RL.SETTLE")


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
        # By name. A client that is not a cluster's has one.
        self.nodes: dict[str, Node] = {}

    def gate_for(self, command: str) -> Any:
        return self._finishing if command in FINISHING_COMMANDS else self._starting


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
