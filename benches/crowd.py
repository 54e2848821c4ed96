"""Thousands of connections that wait at once."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import servers
from driver import Call, Driver

# The server's backlog of connections holds more than these.
CONNECTIONS_AT_ONCE = 100


@contextmanager
def crowd_of(driver: Driver, size: int) -> Iterator[list[socket.socket]]:
    with ExitStack() as stack:
        connections = []
        for member in range(size):
            connection = socket.create_connection(("127.0.0.1", driver.server.port), servers.PATIENCE_S)
            connections.append(stack.enter_context(connection))
            if member % CONNECTIONS_AT_ONCE == 0:
                driver.run("PING")
        yield connections


@contextmanager
def blocked(driver: Driver, calls: list[Call]) -> Iterator[None]:
    """Sends each call on a connection of its own, and reads no reply."""
    with crowd_of(driver, len(calls)) as connections:
        for connection, call in zip(connections, calls, strict=True):
            connection.sendall(b"".join(driver.connection.pack_command(*call)))
        yield


def await_waiters(driver: Driver, count: int) -> None:
    servers.eventually(f"{count} callers wait", lambda: driver.info("rl", "rl_waiters") == count)


@contextmanager
def waiting(driver: Driver, calls: list[Call]) -> Iterator[None]:
    with blocked(driver, calls):
        await_waiters(driver, len(calls))
        yield
    await_waiters(driver, 0)
