"""Sending a call on one connection, past the client's retries and its timeout for reading.

redis-py would send a whole wait again after each timeout, and it could send Redis's WAIT for
replicas on another connection than the write that it is to confirm.
"""

import inspect
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import redis.asyncio
from redis import exceptions

from .._runtime.io import Send

# How long a reply may be overdue on a client that has no `socket_timeout`.
DEFAULT_GRACE_S = 5
CHECK_FOR_CANCELLATION_EVERY_S = 0.05
MAX_REDIRECTIONS = 5


@dataclass(frozen=True)
class Exchange:
    """What one call needs of its connection."""

    wait_s: float = 0
    replicas: int = 0
    replica_timeout_ms: int = 0
    # Ends the wait of a thread that works for a task.
    cancelled: threading.Event | None = None


class Outcome(NamedTuple):
    reply: Any
    confirmations: int = 0
    # Why Redis's WAIT gave no number.
    wait_error: Exception | None = None


class WaitCancelled(Exception):
    """It is not a timeout, which calls that queue behind it would take for an outage."""


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def rewrites_commands(client: Any) -> bool:
    """A subclass may rewrite commands, as to prefix their keys, so nothing may go past it.

    A tracer only watches. It wraps the method in redis-py's own class.
    """
    defining_classes = (each for each in type(client).__mro__ if "execute_command" in vars(each))
    is_of_the_object = "execute_command" in vars(client)
    source = client.execute_command if is_of_the_object else next(defining_classes, client.execute_command)
    return not source.__module__.startswith("redis.")


def is_asyncio(client: Any) -> bool:
    """A tracer may put a plain function in place of an async one."""
    is_known = isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster)
    return is_known or inspect.iscoroutinefunction(client.execute_command)


def is_cluster(client: Any) -> bool:
    return not hasattr(client, "connection_pool")


async def with_its_nodes(cluster: Any) -> Any:
    """An asyncio client learns of its nodes only with its first command."""
    return await cluster.initialize() if is_asyncio(cluster) else cluster


@asynccontextmanager
async def _async_node_connection(node: Any) -> AsyncIterator[Any]:
    connection = node.acquire_connection()
    try:
        yield connection
    finally:
        # redis-py 6 has no method for this.
        getattr(node, "release", node._free.append)(connection)


class _PoolConnection:
    """Not a generator, which an event loop would adopt even where a blocking client runs it."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    async def __aenter__(self) -> Any:
        self._connection = await _result(self._pool.get_connection())
        return self._connection

    async def __aexit__(self, *_: object) -> None:
        await _result(self._pool.release(self._connection))


async def _read(connection: Any, due_in_s: float, cancelled: threading.Event | None) -> Any:
    patience_s = due_in_s + (connection.socket_timeout or DEFAULT_GRACE_S)
    if inspect.iscoroutinefunction(connection.read_response):
        # None is the timeout, since none of these commands answers nil.
        if (reply := await connection.read_response(disable_decoding=True, timeout=patience_s)) is not None:
            return reply
    else:
        give_up_at = time.monotonic() + patience_s
        step_s = CHECK_FOR_CANCELLATION_EVERY_S if cancelled else DEFAULT_GRACE_S
        left_s = patience_s
        # The last look comes after the time is up, in case this process was held up.
        while left_s > 0:
            left_s = max(give_up_at - time.monotonic(), 0)
            if cancelled and cancelled.is_set():
                raise WaitCancelled
            if connection.can_read(timeout=min(left_s, step_s)):
                return connection.read_response(disable_decoding=True)
    raise exceptions.TimeoutError(f"no reply within {patience_s:g} s")


async def _disconnect(connection: Any) -> None:
    """A reply that is still to come must not reach the connection's next user."""
    is_async = inspect.iscoroutinefunction(connection.disconnect)
    await _result(connection.disconnect(nowait=True) if is_async else connection.disconnect())


async def _converse(connection: Any, exchange: Exchange, words: tuple[object, ...], asks: bool) -> Outcome:
    before = [("ASKING",)] if asks else []
    after = [("WAIT", exchange.replicas, exchange.replica_timeout_ms)] if exchange.replicas else []
    commands = [*before, words, *after]
    due_in_s = exchange.wait_s + exchange.replica_timeout_ms / 1_000
    replies: list[Any] = []
    try:
        await _result(connection.send_packed_command(connection.pack_commands(commands)))
        for _ in commands:
            replies.append(await _read(connection, due_in_s, exchange.cancelled))
    except BaseException as error:
        if len(commands) > 1 or not isinstance(error, exceptions.ResponseError):
            await _disconnect(connection)
        # The call has its reply, so it is the WAIT that has failed.
        if len(replies) > len(before) and isinstance(error, exceptions.RedisError):
            return Outcome(replies[-1], wait_error=error)
        raise
    return Outcome(replies[len(before)], replies[-1] if after else 0)


def direct(client: Any, execute: Send) -> Send:
    """Its calls take an `exchange`, and give an `Outcome`.

    `execute` is the client's ordinary way to send a command.
    """

    async def through_the_subclass(*words: object, exchange: Exchange, **options: object) -> Any:
        return Outcome(await execute(*words, **options))

    async def on_a_server(*words: object, exchange: Exchange, **_: object) -> Any:
        async with _PoolConnection(client.connection_pool) as connection:
            return await _converse(connection, exchange, words, asks=False)

    def connection_to(node: Any) -> Any:
        if is_asyncio(client):
            return _async_node_connection(node)
        return _PoolConnection(client.get_redis_connection(node).connection_pool)

    async def on_a_cluster(*words: object, exchange: Exchange, **options: object) -> Any:
        key, importing_node = words[1], None
        for _ in range(MAX_REDIRECTIONS):
            node = importing_node or (await with_its_nodes(client)).get_node_from_key(key)
            try:
                async with connection_to(node) as connection:
                    return await _converse(connection, exchange, words, asks=node is importing_node)
            except exceptions.MovedError:
                importing_node = None
                # An ordinary call teaches the client where the slot is now.
                with suppress(exceptions.ResponseError):
                    await execute("RL.INFO", key, **options)
            except exceptions.AskError as ask:
                importing_node = client.get_node(*client.nodes_manager.remap_host_port(ask.host, ask.port))
        raise exceptions.ClusterError("the call was redirected too often")

    if rewrites_commands(client):
        return through_the_subclass
    return on_a_cluster if is_cluster(client) else on_a_server
