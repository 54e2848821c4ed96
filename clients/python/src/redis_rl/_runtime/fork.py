"""Keeping a forked child away from its parent's threads, semaphores and sockets."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import redis.asyncio

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_pid: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        return self._by_pid[pid] if pid in self._by_pid else self._by_pid.setdefault(pid, self._make())

    def forget(self) -> None:
        self._by_pid.clear()


_clients: WeakSet[Any] = WeakSet()
# Closing one of these, as the garbage collector would, takes its socket out of the parent's event loop.
_parents_connections: list[object] = []


def reconnect_after_fork(client: Any) -> None:
    """redis-py does this by itself only for the pool of a blocking client."""
    _clients.add(client)


def _drop_parents_connections() -> None:
    for client in _clients:
        if isinstance(client, redis.asyncio.RedisCluster):
            for node in [*client.get_nodes(), *client.nodes_manager.startup_nodes.values()]:
                _parents_connections.extend(node._connections)
                node._connections.clear()
                node._free.clear()
        elif isinstance(client, redis.asyncio.Redis):
            pool = client.connection_pool
            _parents_connections.extend([*pool._available_connections, *pool._in_use_connections])
            pool._available_connections.clear()
            pool._in_use_connections.clear()
            client.connection = None
        elif connection := getattr(client, "connection", None):
            # In a child this closes only its own copy of the socket.
            connection.disconnect()
            client.single_connection_lock = threading.RLock()


# Windows has no fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_parents_connections)
