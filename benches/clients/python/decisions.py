"""Makes decisions through the Python library or a rival, and prints the seconds that they took."""

import asyncio
import itertools
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import limits
import limits.aio
import redis
import redis.asyncio

from redis_rl import RL, AsyncRL

IN_FLIGHT = 16
LOCK_RIVALS = 32
KEYS = 500
# No key of the job "fixed" reaches this in an hour's window.
ROOMY_LIMIT = 1_000_000
LEASE_S = 30
LONGEST_WAIT_S = 600

# It says whether a call on the key was allowed.
Decide = Callable[[str], bool]
# It takes a key, and whether to wait for it.
MakeLock = Callable[[str, bool], AbstractContextManager[Any]]


def our_limit(limit: int, remembers: bool, client: redis.Redis) -> Decide:
    rl = RL(client, when_down="refuse", remember_refusals=remembers)
    return lambda key: rl.fixed(key, limit, 3_600).allowed


def their_limit(limit: int, client: redis.Redis) -> Decide:
    storage = limits.storage.RedisStorage(os.environ["REDIS_URL"], connection_pool=client.connection_pool)
    return partial(limits.strategies.FixedWindowRateLimiter(storage).hit, limits.RateLimitItemPerHour(limit))


def our_lock(client: redis.Redis) -> MakeLock:
    rl = RL(client, when_down="refuse")
    return lambda key, waits: rl.lock(key, lease=LEASE_S, wait=LONGEST_WAIT_S if waits else 0)


def their_lock(client: redis.Redis) -> MakeLock:
    return lambda key, waits: client.lock(key, timeout=LEASE_S, blocking=waits)


def uncontended(make_locks: Callable[[redis.Redis], MakeLock], client: redis.Redis) -> Decide:
    make_lock = make_locks(client)

    def take_and_release(key: str) -> bool:
        with make_lock(key, False):
            return True

    return take_and_release


def seconds_of(work: Callable[[int], object], workers: int) -> float:
    start_s = time.perf_counter()
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
    return time.perf_counter() - start_s


def decisions(job: str, make: Callable[[redis.Redis], Decide], client: redis.Redis, count: int) -> str:
    decide = make(client)

    def work(worker: int) -> None:
        # Each worker has keys of its own, so that no lock is contended.
        keys = ["flood"] if job == "flood" else [f"{job}:{index}" for index in range(worker, KEYS, IN_FLIGHT)]
        for key in itertools.islice(itertools.cycle(keys), len(range(worker, count, IN_FLIGHT))):
            if decide(key) == (job == "flood"):
                raise AssertionError(f"{key} got the wrong decision")

    # This loads the scripts, and exhausts the key of a flood.
    decide("flood")
    return str(seconds_of(work, IN_FLIGHT))


def our_async_limit(client: redis.asyncio.Redis) -> Callable[[str], Awaitable[object]]:
    rl = AsyncRL(client, when_down="refuse")
    return lambda key: rl.fixed(key, ROOMY_LIMIT, 3_600)


def their_async_limit(client: redis.asyncio.Redis) -> Callable[[str], Awaitable[object]]:
    url, pool = f"async+{os.environ['REDIS_URL']}", client.connection_pool
    storage = limits.aio.storage.RedisStorage(url, implementation="redispy", connection_pool=pool)  # type: ignore[arg-type]
    limiter = limits.aio.strategies.FixedWindowRateLimiter(storage)
    return partial(limiter.hit, limits.RateLimitItemPerHour(ROOMY_LIMIT))


def async_decisions(
    make: Callable[[redis.asyncio.Redis], Callable[[str], Awaitable[object]]],
    in_flight: int,
    _blocking_client: redis.Redis,
    count: int,
) -> str:
    async def work(decide: Callable[[str], Awaitable[object]], worker: int) -> None:
        for index in range(worker, count, in_flight):
            if not await decide(f"fixed:{index % KEYS}"):
                raise AssertionError("a call was refused")

    async def seconds_of_all() -> float:
        async with redis.asyncio.Redis.from_url(os.environ["REDIS_URL"]) as client:
            decide = make(client)
            await decide("warm-up")
            start_s = time.perf_counter()
            await asyncio.gather(*(work(decide, worker) for worker in range(in_flight)))
            return time.perf_counter() - start_s

    return str(asyncio.run(seconds_of_all()))


def handovers(make_locks: Callable[[redis.Redis], MakeLock], client: redis.Redis, count: int) -> str:
    """Gives the figures that contenders.py describes."""
    make_lock = make_locks(client)
    holders: list[int] = []
    # A rival's other workers may still sleep after the last turn, which must not count.
    turn_times_s: list[float] = []
    all_are_ready = threading.Barrier(LOCK_RIVALS)

    def work(worker: int) -> None:
        all_are_ready.wait()
        while len(turn_times_s) < count:
            with make_lock("contended", True):
                if len(turn_times_s) < count:
                    holders.append(worker)
                    turn_times_s.append(time.perf_counter())

    start_s = time.perf_counter()
    seconds_of(work, LOCK_RIVALS)
    turns = [holders.count(worker) for worker in range(LOCK_RIVALS)]
    handed = len(list(itertools.groupby(holders)))
    return f"{turn_times_s[-1] - start_s} {min(turns) / max(turns)} {handed}"


def backlog(_blocking_client: redis.Redis, count: int) -> str:
    async def wait_for_all() -> float:
        async with redis.asyncio.Redis.from_url(os.environ["REDIS_URL"]) as client:
            rl = AsyncRL(client, when_down="refuse")
            start_s = time.perf_counter()
            replies = await asyncio.gather(
                *(rl.fixed("backlog", count, "1h", wait="2h") for _ in range(count))
            )
            seconds = time.perf_counter() - start_s
            await rl.aclose()
        if not all(replies):
            raise AssertionError("a wait was refused")
        return seconds

    return str(asyncio.run(wait_for_all()))


CONTENDERS: dict[tuple[str, str], Callable[[redis.Redis, int], str]] = {
    ("fixed", "redis-rl"): partial(decisions, "fixed", partial(our_limit, ROOMY_LIMIT, False)),
    ("fixed", "limits"): partial(decisions, "fixed", partial(their_limit, ROOMY_LIMIT)),
    ("fixed-async", "redis-rl"): partial(async_decisions, our_async_limit, IN_FLIGHT),
    ("fixed-async", "limits.aio"): partial(async_decisions, their_async_limit, IN_FLIGHT),
    ("fixed-async-alone", "redis-rl"): partial(async_decisions, our_async_limit, 1),
    ("fixed-async-alone", "limits.aio"): partial(async_decisions, their_async_limit, 1),
    ("lock", "redis-rl"): partial(decisions, "lock", partial(uncontended, our_lock)),
    ("lock", "redis-py Lock"): partial(decisions, "lock", partial(uncontended, their_lock)),
    ("flood", "redis-rl"): partial(decisions, "flood", partial(our_limit, 1, True)),
    ("flood", "limits"): partial(decisions, "flood", partial(their_limit, 1)),
    ("contended", "redis-rl"): partial(handovers, our_lock),
    ("contended", "redis-py Lock"): partial(handovers, their_lock),
    ("backlog", "redis-rl"): backlog,
}


def main(words: list[str]) -> None:
    if words == ["list"]:
        print("\n".join("\t".join(contender) for contender in CONTENDERS))
        return
    if words:
        sys.exit("usage: run.sh list, or run.sh with lines of JOB, NAME and COUNT between tabs as input")
    for line in sys.stdin:
        job, name, count = line.rstrip("\n").split("\t")
        with redis.Redis.from_url(os.environ["REDIS_URL"]) as client:
            figures = CONTENDERS[job, name](client, int(count))
        print(figures, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
