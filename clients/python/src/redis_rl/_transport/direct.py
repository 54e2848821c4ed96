"""Sending a call on one connection, past the client's retries and its timeout for reading.

redis-py could send Redis's WAIT for replicas on another connection than the write that it is to confirm.
It also does not tell when it has resent a call.
"""

import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from redis import exceptions

from .._runtime.io import Send
from .calls import Words
from .clients import is_asyncio, is_cluster, lends_connections, with_its_nodes

# How long a reply may be overdue on a client that has no `socket_timeout`.
DEFAULT_GRACE_S = 5
MAX_REDIRECTIONS = 5


@dataclass(frozen=True)
class Exchange:
    """What one call needs of its connection."""

    # Gives the commands that follow it in the same round trip. It is asked when the connection is there.
    followers: Callable[[], Sequence[Words]] = tuple
    # How long the server may take on purpose.
    blocks_s: float = 0
    # Whether the connection is opened for this call alone, since the pool has none to spare.
    is_outside_the_pool: bool = False


class Outcome(NamedTuple):
    # Of the call, and then of its followers.
    replies: list[Any]
    # A redirection has the followers sent again too, although they may have run.
    may_have_run_twice: bool = False


async def _result(value: Any) -> Any:
    return await value if hasattr(value, "__await__") else value


class _NodeConnection:
    """Of an asyncio cluster's node, which has no pool."""

    def __init__(self, node: Any) -> None:
        self._node = node

    async def __aenter__(self) -> Any:
        self._connection = self._node.acquire_connection()
        return self._connection

    async def __aexit__(self, *_: object) -> None:
        self._node.release(self._connection)


class _OwnConnection:
    """It has the settings of a pool or a node, and lasts for one call."""

    def __init__(self, source: Any) -> None:
        self._connection = source.connection_class(**source.connection_kwargs)

    async def __aenter__(self) -> Any:
        return self._connection

    async def __aexit__(self, *_: object) -> None:
        await _disconnect(self._connection)


class _PoolConnection:
    """Not a generator, which an event loop would adopt even where a blocking client runs it."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    async def __aenter__(self) -> Any:
        self._connection = await _result(self._pool.get_connection())
        return self._connection

    async def __aexit__(self, *_: object) -> None:
        await _result(self._pool.release(self._connection))


async def _read(connection: Any, due_in_s: float) -> Any:
    # A connection of redis-py 6 with client-side caching does not show its timeout.
    timeout_s = getattr(connection, "socket_timeout", None)
    if timeout_s and not due_in_s:
        return await _result(connection.read_response(disable_decoding=True))
    patience_s = due_in_s + (timeout_s or DEFAULT_GRACE_S)
    if inspect.iscoroutinefunction(connection.read_response):
        started_at = time.monotonic()
        reply = await connection.read_response(disable_decoding=True, timeout=patience_s)
        # redis-py gives None for a timeout too. The server's own nil comes well before that.
        if reply is not None or time.monotonic() - started_at < (due_in_s + patience_s) / 2:
            return reply
    # The second look comes after the time is up, in case this process was held up.
    elif connection.can_read(timeout=patience_s) or connection.can_read(timeout=0):
        return connection.read_response(disable_decoding=True)
    raise exceptions.TimeoutError(f"no reply within {patience_s:g} s")


async def _disconnect(connection: Any) -> None:
    """A reply that is still to come must not reach the connection's next user."""
    is_async = inspect.iscoroutinefunction(connection.disconnect)
    await _result(connection.disconnect(nowait=True) if is_async else connection.disconnect())


async def _converse(connection: Any, exchange: Exchange, words: tuple[object, ...], asks: bool) -> list[Any]:
    commands = [*([("ASKING",)] if asks else []), words, *exchange.followers()]
    try:
        # Only a connection's own `send_command` keeps its cache from answering for the server.
        await _result(connection.send_command(*commands[0]))
        if commands[1:]:
            await _result(connection.send_packed_command(connection.pack_commands(commands[1:]), False))
        replies = [await _read(connection, exchange.blocks_s) for _ in commands]
    except BaseException as error:
        if commands[1:] or not isinstance(error, exceptions.ResponseError):
            await _disconnect(connection)
        raise
    return replies[1:] if asks else replies


def direct(client: Any, execute: Send) -> Send:
    """Its calls take an `exchange`, and give an `Outcome`.

    `execute` is the client's ordinary way to send a command.
    """

    def connection_from(pool: Any, exchange: Exchange) -> Any:
        return _OwnConnection(pool) if exchange.is_outside_the_pool else _PoolConnection(pool)

    async def on_a_server(*words: object, exchange: Exchange, **_: object) -> Any:
        async with connection_from(client.connection_pool, exchange) as connection:
            return Outcome(await _converse(connection, exchange, words, asks=False))

    def connection_to(node: Any, exchange: Exchange) -> Any:
        if not is_asyncio(client):
            return connection_from(client.get_redis_connection(node).connection_pool, exchange)
        if exchange.is_outside_the_pool or not lends_connections(client):
            return _OwnConnection(node)
        return _NodeConnection(node)

    async def on_a_cluster(*words: object, exchange: Exchange, **options: object) -> Any:
        key, importing_node = words[1], None
        for redirections in range(MAX_REDIRECTIONS):
            node = importing_node or (await with_its_nodes(client)).get_node_from_key(key)
            try:
                async with connection_to(node, exchange) as connection:
                    replies = await _converse(connection, exchange, words, asks=node is importing_node)
                return Outcome(replies, may_have_run_twice=redirections > 0 and len(replies) > 1)
            except exceptions.MovedError:
                importing_node = None
                # An ordinary call teaches the client where the slot is now.
                with suppress(exceptions.ResponseError):
                    await execute("RL.INFO", key, **options)
            except exceptions.AskError as ask:
                importing_node = client.get_node(*client.nodes_manager.remap_host_port(ask.host, ask.port))
        raise exceptions.ClusterError("the call was redirected too often")

    return on_a_cluster if is_cluster(client) else on_a_server
