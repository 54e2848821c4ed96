"""Thousands of connections that wait at once, driven by one thread."""

import selectors
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import hiredis
import servers
from driver import Call, Driver

# The server's backlog of connections holds more than these.
CONNECTIONS_AT_ONCE = 100


class Crowd:
    def __init__(self, driver: Driver, connections: list[socket.socket], selector: selectors.BaseSelector):
        self.driver = driver
        self.connections = connections
        self.selector = selector
        self.granted: deque[int] = deque()
        for member, connection in enumerate(connections):
            selector.register(connection, selectors.EVENT_READ, (member, hiredis.Reader()))

    def send(self, member: int, *calls: Call) -> None:
        self.connections[member].sendall(b"".join(self.driver.connection.pack_commands(calls)))

    def waiting(self) -> int:
        return int(self.driver.info("rl", "rl_waiters"))

    def await_waiting(self, count: int) -> None:
        servers.eventually(f"{count} callers wait", lambda: self.waiting() == count)

    def next_granted(self) -> int:
        """Gives the next member to get a grant. A refusal, an error or a failed release is a fault."""
        while not self.granted:
            ready = self.selector.select(servers.PATIENCE_S)
            if not ready:
                raise TimeoutError("nobody was granted")
            for key, _ in ready:
                self.read(*key.data)
        return self.granted.popleft()

    def read(self, member: int, reader: Any) -> None:
        received = self.connections[member].recv(4_096)
        if not received:
            raise ConnectionError("the server closed a waiter's connection")
        reader.feed(received)
        while (reply := reader.gets()) is not False:
            if isinstance(reply, list) and reply[0] == 1:
                self.granted.append(member)
            elif reply != 1:
                raise ValueError(f"a waiter got {reply!r}")


@contextmanager
def crowd_of(driver: Driver, size: int) -> Iterator[Crowd]:
    with ExitStack() as stack:
        connections = []
        for member in range(size):
            connection = socket.create_connection(("127.0.0.1", driver.server.port), servers.PATIENCE_S)
            connections.append(stack.enter_context(connection))
            if member % CONNECTIONS_AT_ONCE == 0:
                driver.run("PING")
        yield Crowd(driver, connections, stack.enter_context(selectors.DefaultSelector()))


@contextmanager
def waiting(driver: Driver, calls: list[Call]) -> Iterator[None]:
    """Keeps each call waiting, on a connection of its own."""
    with crowd_of(driver, len(calls)) as crowd:
        for member, call in enumerate(calls):
            crowd.send(member, call)
        crowd.await_waiting(len(calls))
        yield
    crowd.await_waiting(0)
