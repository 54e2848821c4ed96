"""A semaphore with many holders, beside the usual scripts on a sorted set."""

import itertools
import random
import time
from dataclasses import dataclass

from cases import evalsha
from driver import Call, Driver, native, under_callgrind, words
from plan import Plan, side_by_side
from table import Table

HOLDERS = [10, 1_000, 4_096]
LEASE_MS = 3_600_000
CALLS_PER_ROUND = 128
# A round replaces this part of a large semaphore's holders, so that it stays nearly full.
ROUNDS_PER_TURNOVER = 32
# It bounds the run when a call is far dearer than it should be.
MOST_SECONDS = 10
AOF = ("appendonly yes", "appendfsync no", "auto-aof-rewrite-percentage 0")

# A holder's score is the end of its lease. The client sends the time, which makes the scripts cheaper
# than with TIME. The arguments are the owner, the time, the lease's end, the lease and the permits.
HOLD_LUA = b"""
redis.call('ZADD', KEYS[1], ARGV[3], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[4])
return 1
"""
ACQUIRE_LUA = (
    b"""
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[2])
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[5]) then return 0 end
"""
    + HOLD_LUA
)
EXTEND_LUA = (
    b"""
if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0) <= tonumber(ARGV[2]) then return 0 end
"""
    + HOLD_LUA
)
RELEASE_LUA = b"return redis.call('ZREM', KEYS[1], ARGV[1])"

OURS = {
    "release": "RL.RELEASE {key} {owner:036} ID 1",
    "acquire": "RL.LOCK {key} {owner:036} 1h ID 1 PERMITS {permits}",
    "extend": "RL.EXTEND {key} {owner:036} 1h",
}
SCRIPTED = {
    "release": f"{evalsha(RELEASE_LUA)} {{key}} {{owner:036}}",
    "acquire": f"{evalsha(ACQUIRE_LUA)} {{key}} {{owner:036}} {{now}} {{end}} {LEASE_MS} {{permits}}",
    "extend": f"{evalsha(EXTEND_LUA)} {{key}} {{owner:036}} {{now}} {{end}} {LEASE_MS}",
}


@dataclass
class Cost:
    instructions: float = 0
    replicated_bytes: float = 0


def reset(driver: Driver) -> None:
    driver.run("FLUSHALL")
    for script in (ACQUIRE_LUA, EXTEND_LUA, RELEASE_LUA):
        driver.run("SCRIPT", "LOAD", script)


def succeed(driver: Driver, template: str, keys: int, owners: list[int], permits: int) -> None:
    now_ms = time.time_ns() // 1_000_000
    calls: list[Call] = [
        words(template, key=key, owner=owner, permits=permits, now=now_ms, end=now_ms + LEASE_MS)
        for owner in owners
        for key in range(keys)
    ]
    for reply in driver.send(calls):
        if (reply[0] if isinstance(reply, list) else reply) <= 0:
            raise ValueError(f"{template} answered {reply!r}")


def churn(program: str, templates: dict[str, str], holders: int, is_quick: bool) -> dict[str, Cost]:
    """Gives the mean cost of each call while holders, chosen at random, are replaced and extended."""
    batch = max(holders // ROUNDS_PER_TURNOVER, 1)
    keys = CALLS_PER_ROUND // batch
    # Only the module may put work off until later, so only it needs a whole turnover.
    planned_rounds = 1 if is_quick else holders // batch if templates is OURS else 3
    owners, newcomers, dice = list(range(holders)), itertools.count(holders), random.Random(0)
    with native(program) as driver:
        reset(driver)
        succeed(driver, templates["acquire"], 1, owners, holders)
        full = driver.run("DUMP", "0")

    totals = {name: Cost() for name in templates}
    with under_callgrind(program, *AOF) as count:
        driver = count.driver
        reset(driver)
        driver.send([["RESTORE", str(key), str(LEASE_MS), full] for key in range(keys)])
        rounds, deadline = 0, time.monotonic() + MOST_SECONDS
        while rounds < planned_rounds and time.monotonic() < deadline:
            rounds += 1
            dice.shuffle(owners)
            leaving, joining = owners[:batch], list(itertools.islice(newcomers, batch))
            owners[:batch] = joining
            for name, chosen in [("release", leaving), ("acquire", joining), ("extend", owners[-batch:])]:
                start_bytes, start = driver.info("persistence", "aof_current_size"), count()
                succeed(driver, templates[name], keys, chosen, holders)
                totals[name].instructions += count() - start
                totals[name].replicated_bytes += driver.info("persistence", "aof_current_size") - start_bytes
    calls = rounds * batch * keys
    return {
        name: Cost(all_.instructions / calls, all_.replicated_bytes / calls) for name, all_ in totals.items()
    }


def semaphore_table(plan: Plan) -> Table:
    table = Table(["Call", "Instructions", "The script's", "Bytes replicated", "The script's"])
    sizes = HOLDERS[:1] if plan.is_quick else HOLDERS
    results = side_by_side(
        lambda holders: [
            churn(plan.first_program, side, holders, plan.is_quick) for side in (OURS, SCRIPTED)
        ],
        sizes,
    )
    for holders, (ours, scripts) in zip(sizes, results, strict=True):
        for name in ["acquire", "extend", "release"]:
            our, their = ours[name], scripts[name]
            figures = [our.instructions, their.instructions, our.replicated_bytes, their.replicated_bytes]
            table.rows.append([f"{holders:,} holders, {name}", *(f"{figure:,.0f}" for figure in figures)])
    return table
