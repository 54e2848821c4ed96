"""Makes decisions through the Python library or a rival, and prints the seconds that they took."""

import itertools
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import redis

IN_FLIGHT = 16
KEYS = 500
# No key of the job "fixed" reaches this in an hour's window.
ROOMY_LIMIT = 1_000_000
LEASE_S = 30

# It says whether a call on the key was allowed.
Decide = Callable[[str], bool]


# Each contender imports its own library, since a run starts many processes.
def our_limit(limit: int, remembers: bool, url: str) -> Decide:
    from redis_rl import RL

    rl = RL(redis.Redis.from_url(url), when_down="refuse", remember_refusals=remembers)
    return lambda key: rl.fixed(key, limit, 3_600).allowed


def their_limit(limit: int, url: str) -> Decide:
    import limits

    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.RedisStorage(url))
    return partial(limiter.hit, limits.RateLimitItemPerHour(limit))


def our_lock(url: str) -> Decide:
    from redis_rl import RL

    rl = RL(redis.Redis.from_url(url), when_down="refuse")

    def take_and_release(key: str) -> bool:
        with rl.lock(key, lease=LEASE_S, wait=0):
            return True

    return take_and_release


def their_lock(url: str) -> Decide:
    client = redis.Redis.from_url(url)

    def take_and_release(key: str) -> bool:
        with client.lock(key, timeout=LEASE_S, blocking=False):
            return True

    return take_and_release


CONTENDERS: dict[tuple[str, ...], Callable[[str], Decide]] = {
    ("fixed", "redis-rl"): partial(our_limit, ROOMY_LIMIT, False),
    ("fixed", "limits"): partial(their_limit, ROOMY_LIMIT),
    ("lock", "redis-rl"): our_lock,
    ("lock", "redis-py Lock"): their_lock,
    ("flood", "redis-rl"): partial(our_limit, 1, True),
    ("flood", "limits"): partial(their_limit, 1),
}


def seconds_for(job: str, decide: Decide, count: int) -> float:
    def work(worker: int) -> None:
        # Each worker has keys of its own, so that no lock is contended.
        keys = ["flood"] if job == "flood" else [f"{job}:{index}" for index in range(worker, KEYS, IN_FLIGHT)]
        for key in itertools.islice(itertools.cycle(keys), len(range(worker, count, IN_FLIGHT))):
            if decide(key) == (job == "flood"):
                raise AssertionError(f"{key} got the wrong decision")

    # This loads the scripts, and exhausts the key of a flood.
    decide("flood")
    start_s = time.perf_counter()
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        list(pool.map(work, range(IN_FLIGHT)))
    return time.perf_counter() - start_s


def main(words: list[str]) -> None:
    if words == ["list"]:
        print("\n".join("\t".join(contender) for contender in CONTENDERS))
    elif make := CONTENDERS.get(tuple(words[:-1])):
        print(seconds_for(words[0], make(os.environ["REDIS_URL"]), int(words[-1])))
    else:
        sys.exit("usage: run.sh list, or run.sh JOB NAME COUNT with a line of that list")


if __name__ == "__main__":
    main(sys.argv[1:])
