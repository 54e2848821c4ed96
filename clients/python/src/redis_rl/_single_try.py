"""Sending a waiting call without the client's retries.

When a wait outlasts the socket's timeout, redis-py pauses and then sends the whole wait again. That
takes the caller far past its deadline, and a long pause costs it its place in the queue.
"""

import inspect
from typing import Any

from ._io import Send


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def single_try(client: Any, execute: Send) -> Send:
    """`execute` is the client's ordinary way to send a command."""

    async def on_a_cluster(command: str, key: object, *words: object, **options: object) -> Any:
        # An asyncio client learns of its nodes with its first command.
        if inspect.iscoroutinefunction(client.execute_command):
            await client.initialize()
        # A cluster client does not retry a command that names its node, but does follow redirections.
        return await execute(command, key, *words, target_nodes=client.get_node_from_key(key), **options)

    async def on_a_connection(command: str, *words: object, **options: object) -> Any:
        pool = client.connection_pool
        connection = await _result(pool.get_connection())
        try:
            await _result(connection.send_command(command, *words))
            return await _result(client.parse_response(connection, command, **options))
        finally:
            await _result(pool.release(connection))

    # A subclass may rewrite commands, as to prefix their keys, so nothing may go past it.
    if not client.execute_command.__module__.startswith("redis."):
        return execute
    return on_a_connection if hasattr(client, "connection_pool") else on_a_cluster
