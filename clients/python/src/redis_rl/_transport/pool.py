"""Sharing out a client's connections, so that a burst neither fails calls nor starves a holder."""

from typing import Any
from weakref import WeakKeyDictionary, proxy

from .._runtime.fork import PerProcess, reconnect_after_fork
from .._runtime.io import IO
from .direct import Exchange
from .inbox import Inbox
from .node import Node
from .sentinel import SentinelWatch

DEFAULT_POOL_SIZE = 100
# What redis-py 6 gives a pool that has no bound.
UNBOUNDED = 2**31
# A smaller pool cannot keep a connection for each kind of call.
SMALLEST_SHARED_POOL = 4
FINISHING_COMMANDS = ("RL.EXTEND", "RL.COMMIT", "RL.RELEASE", "RL.SETTLE")


class Shares:
    """A quarter of the pool is kept for finishing leases, and one connection for reading the inbox.

    Calls beyond their share queue here.
    """

    def __init__(self, io: IO, pool_size: int, sentinel: SentinelWatch | None) -> None:
        # A burst must not open a connection for each of its calls.
        if pool_size >= UNBOUNDED:
            pool_size = DEFAULT_POOL_SIZE
        # The inbox is then read on a connection from outside the pool.
        self.is_pool_small = pool_size < SMALLEST_SHARED_POOL
        for_finishing = pool_size - max(pool_size * 3 // 4, 1)
        for_new_calls = pool_size - for_finishing - (0 if self.is_pool_small else 1)
        self._starting = io.Gate(for_new_calls)
        self._finishing = io.Gate(for_finishing) if for_finishing else self._starting
        # Calls that wait for a slow replica must leave other new calls a connection.
        self.confirming = io.Gate(max(for_new_calls // 2, 1))
        self.inbox = Inbox(io)
        self.sentinel = sentinel
        # By name. A client that is not a cluster's has one.
        self.nodes: dict[str, Node] = {}

    def gate_for(self, command: str, exchange: Exchange | None) -> Any:
        is_finishing = command in FINISHING_COMMANDS and not (exchange and exchange.blocks_s)
        return self._finishing if is_finishing else self._starting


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
    pool = getattr(client, "connection_pool", None)
    # The shares are kept for as long as their pool, so they must not keep it alive.
    sentinel_pool = proxy(pool) if hasattr(pool, "get_master_address") else None

    def make() -> Shares:
        return Shares(io, pool_size, sentinel_pool and SentinelWatch(io, sentinel_pool))

    return _shares.setdefault(holder, PerProcess(make))
