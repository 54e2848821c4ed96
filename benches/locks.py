"""Fairness of RL.LOCK, beside redis-py's Lock and python-redis-lock."""

import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import redis
import redis_lock
from driver import Driver, native
from plan import Plan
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
    table = Table(["Lock", "Turns", "Worst wait, ms", "Late after a dead holder, ms"])
    seconds, arrivals_s = (0.3, [1.95]) if plan.is_quick else (3, [0.33, 0.99, 1.65])
    with native(plan.first_program, "hz 10") as driver:
        for name in LOCKS:
            driver.run("FLUSHALL")
            start = time.time() + 0.5
            with ProcessPoolExecutor(CONTENDERS) as pool:
                jobs = [
                    pool.submit(contend, driver.server.url, name, start, seconds) for _ in range(CONTENDERS)
                ]
            turns = [len(job.result()) for job in jobs]
            worst_ms = max(wait_ms for job in jobs for wait_ms in job.result())
            late_ms = max(delay_after_death_ms(driver, name, arrival_s) for arrival_s in arrivals_s)
            table.rows.append([name, f"{min(turns)} to {max(turns)}", f"{worst_ms:,.0f}", f"{late_ms:,.1f}"])
    return table
