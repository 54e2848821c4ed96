"""Sharing out a client's connections, so that a burst neither fails calls nor starves a holder."""

from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from .._runtime.fork import PerProcess, reconnect_after_fork
from .._runtime.io import IO
from .direct import Exchange
from .inbox import Inbox
from .node import Node

DEFAULT_POOL_SIZE = 100
# What redis-py 6 gives a pool that has no bound.
UNBOUNDED = 2**31
MAX_BLOCKED_CALLS = 1_000
# A smaller pool cannot keep a connection for each kind of call.
SMALLEST_SHARED_POOL = 4
FINISHING_COMMANDS = ("RL.EXTEND", "RL.COMMIT", "RL.RELEASE", "RL.SETTLE")


class Shares:
    """A quarter of the pool is kept for finishing leases, and one connection for reading the inbox.

    Calls beyond their share queue here.
    """

    def __init__(self, io: IO, pool_size: int) -> None:
        # A burst must not open a connection for each of its calls.
        self._is_pool_unbounded = pool_size >= UNBOUNDED
        if self._is_pool_unbounded:
            pool_size = DEFAULT_POOL_SIZE
        # Whatever blocks on the server then gets a connection from outside the pool.
        self.is_pool_small = pool_size < SMALLEST_SHARED_POOL
        for_finishing = pool_size - max(pool_size * 3 // 4, 1)
        for_new_calls = pool_size - for_finishing - (0 if self.is_pool_small else 1)
        self._starting = io.Gate(for_new_calls)
        self._finishing = io.Gate(for_finishing) if for_finishing else self._starting
        # For calls that wait without an inbox. They must leave other new calls a connection.
        for_blocking = max(min(pool_size // 2, for_new_calls - 1, MAX_BLOCKED_CALLS), 1)
        self.blocking = io.Gate(MAX_BLOCKED_CALLS if self._is_pool_unbounded else for_blocking)
        self.inbox = Inbox(io)
        # By name. A client that is not a cluster's has one.
        self.nodes: dict[str, Node] = {}

    def gate_for(self, command: str, exchange: Exchange | None) -> Any:
        if exchange and (exchange.is_outside_the_pool or (exchange.wait_s and self._is_pool_unbounded)):
            return nullcontext()
        return self._finishing if command in FINISHING_COMMANDS else self._starting


_shares: WeakKeyDictionary[Any, PerProcess[Shares]] = WeakKeyDictionary()


def has_one_connection(client: Any) -> bool:
    # redis-py names this one way on its blocking client, and another on its asyncio one.
    return bool(getattr(client, "connection", None) or getattr(client, "single_connection_client", False))


def shares_of(io: IO, client: Any) -> PerProcess[Shares]:
    """The same for all in one process who use the same connections."""
    reconnect_after_fork(client)
    if has_one_connection(client):
        holder, pool_size = client, 1
    elif pool := getattr(client, "connection_pool", None):
        holder, pool_size = pool, pool.max_connections
    else:
        holder, pool_size = client, client.get_connection_kwargs().get("max_connections") or DEFAULT_POOL_SIZE
    return _shares.setdefault(holder, PerProcess(partial(Shares, io, pool_size)))
