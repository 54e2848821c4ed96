"""Fairness and hand-off of RL.LOCK, beside redis-py's Lock and python-redis-lock."""

import resource
import socket
import statistics
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import redis
import redis_lock
import servers
from driver import Driver, cpu_us, native
from per_call import Plan
from table import Table

CONTENDERS = 8
HOLD_S = 0.005
LEASE_S = 2


@contextmanager
def rl_lock(client: Any) -> Iterator[None]:
    owner = uuid.uuid4().hex
    if client.execute_command("RL.LOCK", "lock:k", owner, LEASE_S, "ID", 1, "WAIT", "1m")[0] != 1:
        raise TimeoutError("RL.LOCK was not granted")
    yield
    client.execute_command("RL.RELEASE", "lock:k", owner, "ID", 1)


# Each on its default settings, and each in the key lock:k.
LOCKS: dict[str, Callable[[Any], AbstractContextManager[object]]] = {
    "`RL.LOCK`": rl_lock,
    "redis-py `Lock`": lambda client: client.lock("lock:k", timeout=LEASE_S),
    "python-redis-lock": lambda client: redis_lock.Lock(client, "k", expire=LEASE_S),
}


def contend(url: str, name: str, start: float, seconds: float) -> list[float]:
    """Gives the wait for each turn, in ms."""
    client, waits_ms = redis.Redis.from_url(url), []
    client.ping()
    time.sleep(max(start - time.time(), 0))
    while (asked := time.time()) < start + seconds:
        with LOCKS[name](client):
            waits_ms.append((time.time() - asked) * 1_000)
            time.sleep(HOLD_S)
    return waits_ms


def delay_after_death_ms(driver: Driver, name: str, arrives_after_s: float) -> float:
    client = redis.Redis.from_url(driver.server.url)
    driver.run("FLUSHALL")
    never_released = LOCKS[name](client)
    never_released.__enter__()
    lease_end_ms = int(driver.run("PEXPIRETIME", "lock:k"))
    time.sleep(arrives_after_s)
    with LOCKS[name](client):
        return time.time() * 1_000 - lease_end_ms


def fairness_table(plan: Plan) -> Table:
    crowds: dict[str, Callable[[int], Executor]] = {
        "processes": ProcessPoolExecutor,
        "threads": ThreadPoolExecutor,
    }
    columns = [
        f"{CONTENDERS} {crowd}: {column}" for crowd in crowds for column in ("turns", "worst wait, ms")
    ]
    table = Table("fairness", ["Lock", *columns, "Late after a dead holder, ms"])
    seconds, arrivals_s = (0.3, [1.95]) if plan.is_quick else (3, [0.33, 0.66, 0.99, 1.32, 1.65])
    with native(plan.first_program, "hz 10") as driver:
        for name in LOCKS:
            row = [name]
            for crowd in crowds.values():
                driver.run("FLUSHALL")
                start = time.time() + 0.5
                with crowd(CONTENDERS) as pool:
                    jobs = [
                        pool.submit(contend, driver.server.url, name, start, seconds)
                        for _ in range(CONTENDERS)
                    ]
                turns = [len(job.result()) for job in jobs]
                worst_ms = max(wait_ms for job in jobs for wait_ms in job.result())
                row += [f"{min(turns)} to {max(turns)}", f"{worst_ms:,.0f}"]
            late_ms = max(delay_after_death_ms(driver, name, arrival_s) for arrival_s in arrivals_s)
            table.rows.append([*row, f"{late_ms:,.1f}"])
    return table


def hand_off_us(driver: Driver, waiters: int, hand_offs: int) -> float:
    """The server's CPU time for a release, the grant, and the old holder joining the queue again."""
    driver.run("FLUSHALL")
    with ExitStack() as stack:
        line: deque[tuple[int, socket.socket]] = deque()
        for owner in range(waiters + 1):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", driver.server.port), timeout=60)
            )
            connection.sendall(f"PING\r\nRL.LOCK k {owner} 1h WAIT 1h\r\n".encode())
            connection.recv(len(b"+PONG\r\n"), socket.MSG_WAITALL)
            line.append((owner, connection))
        line[0][1].recv(100)
        meter = cpu_us(driver.server)
        start_us = meter()
        for _ in range(hand_offs):
            owner, connection = line[0]
            connection.sendall(f"RL.RELEASE k {owner}\r\nRL.LOCK k {owner} 1h WAIT 1h\r\n".encode())
            line.rotate(-1)
            if connection.recv(100) != b":1\r\n" or not line[0][1].recv(100).startswith(b"*4\r\n:1\r\n"):
                raise ValueError("the lock was not handed on in order")
        spent_us = meter() - start_us
    servers.eventually("their places are forgotten", lambda: driver.info("rl", "rl_wait_queues") == 0)
    return spent_us / hand_offs


def hand_off_table(plan: Plan) -> Table:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 12_000), most_files))
    queues, hand_offs = ([5, 50], 100) if plan.is_quick else ([5, 5_000], 10_000)
    table = Table(
        "hand-off", ["Server CPU for a hand-off, µs", *(f"{waiters:,} waiters" for waiters in queues)]
    )
    for name, program in plan.programs.items():
        with native(program, "hz 10") as driver:
            runs = [
                [hand_off_us(driver, waiters, hand_offs) for waiters in queues]
                for _ in range(min(plan.repeats, 3))
            ]
            table.rows.append(
                [name, *(f"{statistics.median(times):.1f}" for times in zip(*runs, strict=True))]
            )
    return table
