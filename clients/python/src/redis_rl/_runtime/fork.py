"""Keeping a forked child away from its parent's threads, semaphores and sockets."""

import copy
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
# Copies of pools and nodes, which keep the parent's connections alive. Closing one of those, as the
# garbage collector would, takes its socket out of the parent's event loop.
_parents_connections: list[object] = []


def reconnect_after_fork(client: Any) -> None:
    """redis-py does this by itself only for the pool of a blocking client."""
    _clients.add(client)


def _reset_node(node: Any) -> None:
    """A node has no `reset`, so it is set up again with its own settings."""
    _parents_connections.append(copy.copy(node))
    type(node).__init__(
        node,
        server_type=node.server_type,
        max_connections=node.max_connections,
        connection_class=node.connection_class,
        response_callbacks=node.response_callbacks,
        **node.connection_kwargs,
    )


def _drop_parents_connections() -> None:
    for client in _clients:
        if isinstance(client, redis.asyncio.RedisCluster):
            for node in [*client.get_nodes(), *client.nodes_manager.startup_nodes.values()]:
                _reset_node(node)
        elif isinstance(client, redis.asyncio.Redis):
            _parents_connections.extend([copy.copy(client.connection_pool), client.connection])
            client.connection_pool.reset()  # type: ignore[no-untyped-call]
            client.connection = None
        elif connection := getattr(client, "connection", None):
            # In a child this closes only its own copy of the socket.
            connection.disconnect()
            client.single_connection_lock = threading.RLock()


# Windows has no fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_parents_connections)
