"""Telling redis-py's kinds of client apart."""

import inspect
from typing import Any

import redis.asyncio

_CLASSES = (redis.Redis, redis.RedisCluster, redis.asyncio.Redis, redis.asyncio.RedisCluster)


def rewrites_commands(client: Any) -> bool:
    """A subclass may rewrite commands, as to prefix their keys, so nothing may go past it.

    A tracer only watches. It wraps the method, in redis-py's own class or on the object.
    """
    on_the_object = vars(client).get("execute_command")
    if on_the_object is not None and not hasattr(on_the_object, "__wrapped__"):
        return True
    # A proxy's class has no such method, but the method that it hands out knows its object.
    target = client if hasattr(type(client), "execute_command") else _behind_the_proxy(client)
    defining_classes = (each for each in type(target).__mro__ if "execute_command" in vars(each))
    return next(defining_classes, None) not in _CLASSES


def _behind_the_proxy(proxy: Any) -> Any:
    return getattr(proxy.execute_command, "__self__", proxy)


def is_asyncio(client: Any) -> bool:
    """A tracer may put a plain function in place of an async one."""
    is_known = isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster)
    return is_known or inspect.iscoroutinefunction(client.execute_command)


def is_cluster(client: Any) -> bool:
    return not hasattr(client, "connection_pool")


def uses_tls(client: Any) -> bool:
    settings = client.get_connection_kwargs()
    kind = settings.get("connection_class") if is_cluster(client) else client.connection_pool.connection_class
    return bool(settings.get("ssl")) or "SSL" in str(kind)


def lends_connections(client: Any) -> bool:
    """The nodes of redis-py 6's asyncio cluster have no way to take a connection back."""
    is_asyncio_cluster = is_cluster(client) and is_asyncio(client)
    return not is_asyncio_cluster or hasattr(redis.asyncio.cluster.ClusterNode, "release")


async def with_its_nodes(cluster: Any) -> Any:
    """An asyncio client learns of its nodes only with its first command."""
    return await cluster.initialize() if is_asyncio(cluster) else cluster
