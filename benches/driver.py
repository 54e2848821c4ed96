"""Sends calls in pipelines, and reads the server's meters."""

import ctypes
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
import servers

PIPELINE = 64
MOST_CLIENTS = 11_000
CONFIG = ("rl.cl-throttle yes", "hz 1", "enable-debug-command local", f"maxclients {MOST_CLIENTS}")

Call = Sequence[str | bytes]
# A running total, such as of instructions.
Meter = Callable[[], float]


def words(template: str, **values: object) -> list[str]:
    return shlex.split(template.format(**values))


class Driver:
    def __init__(self, server: servers.Server) -> None:
        self.server = server
        pool = redis.ConnectionPool.from_url(server.url, protocol=2, socket_timeout=600)
        self.connection: Any = pool.get_connection()

    def send(self, calls: Sequence[Call]) -> list[Any]:
        replies: list[Any] = []
        for start in range(0, len(calls), PIPELINE):
            batch = calls[start : start + PIPELINE]
            self.connection.send_packed_command([b"".join(self.connection.pack_commands(batch))])
            replies.extend(self.connection.read_response() for _ in batch)
        return replies

    def run(self, *call: str | bytes) -> Any:
        return self.send([call])[0]

    def memory_usage(self, key: str) -> int:
        return int(self.run("MEMORY", "USAGE", key, "SAMPLES", "0"))

    def info(self, section: str, field: str) -> float:
        found = re.search(f"^{field}:(.*)\r", self.run("INFO", section).decode(), re.MULTILINE)
        if found is None:
            raise KeyError(field)
        return float(found[1])


def cpu_us(server: servers.Server) -> Meter:
    """User and system time of all the server's threads."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock)) != 0:
        raise OSError("the server's CPU clock cannot be read")
    return lambda: time.clock_gettime_ns(clock.value) / 1_000


def replicated_bytes(driver: Driver, program: str) -> Meter:
    """The length of the replication stream, which a server goes on writing after its replica has left."""
    with servers.replica_of(driver.server, program):
        pass
    servers.eventually("the replica has left", lambda: driver.info("replication", "connected_slaves") == 0)
    return lambda: driver.info("replication", "master_repl_offset")


@contextmanager
def native(program: str, *config: str) -> Iterator[Driver]:
    with servers.server(*CONFIG, *config, program=program) as server:
        yield Driver(server)


class Callgrind:
    """Counts the server's instructions. Each ECHO makes callgrind write what ran since the last."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.total = 0

    def __call__(self) -> float:
        self.driver.run("ECHO", "")
        [dump] = self.driver.server.directory.glob("dump.*")
        self.total += int(dump.read_text().rpartition("totals:")[2])
        dump.unlink()
        return self.total


@contextmanager
def under_callgrind(program: str, *config: str) -> Iterator[Callgrind]:
    # Periodic work grows with the time that a measurement takes, and not with its calls.
    uncounted = ["serverCron", "clientsTimeProc"]
    wrapper = [
        *("valgrind", "--quiet", "--tool=callgrind", "--dump-before=echoCommand"),
        *(f"--toggle-collect={function}" for function in uncounted),
        *("--collect-atstart=yes", "--callgrind-out-file=dump"),
    ]
    with servers.server(*CONFIG, *config, program=program, wrapper=wrapper) as server:
        driver = Driver(server)
        # Otherwise the count depends on how long the connection has been idle.
        driver.run("DEBUG", "REPLYBUFFER", "RESIZING", "0")
        yield Callgrind(driver)
