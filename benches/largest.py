"""The slowest call on the way to, and at, the largest state that the limits allow."""

import itertools
import statistics
import time
from collections.abc import Iterator

from crowd import waiting
from driver import Call, Driver, cpu_us, native, words
from plan import Plan
from table import Table

HOUR_MS = 3_600_000
# Between two parts of a scenario: wait until the hits of the first have left.
PAUSE: Call = []
BRIEF_MS = 300


def scenarios(shrink: int) -> Iterator[tuple[str, list[Call]]]:
    hits, holders, holds = (range(count // shrink) for count in (10_000, 4_096, 1_024))
    info: Call = ["RL.INFO", "k"]

    # Each window is longer than the last, so each hit has a time of its own.
    log: list[Call] = [["RL.SLIDE", "k", "10000", f"{HOUR_MS + hit}ms"] for hit in hits]
    reserve: Call = ["RL.RESERVE", "r", "1h", "k", "SLIDE 10000 1h"]
    yield "10,000 hits, then a refund of the oldest", [reserve, *log[1:], info, ["RL.SETTLE", "r", "k", "0"]]
    brief: list[Call] = [["RL.SLIDE", "k", "10000", f"{BRIEF_MS}ms"]] * (len(hits) - 1)
    yield "10,000 hits that leave together", [*brief, log[0], PAUSE, *log[1:]]

    names = [f"{holder:0256}" for holder in holders]
    lock: list[Call] = [["RL.LOCK", "k", name, "1h", "SHARED", "ID", name] for name in names]
    after: list[Call] = [
        ["RL.LOCK", "k", "w", "1h"],
        ["RL.EXTEND", "k", names[-1], "2h"],
        ["RL.RELEASE", "k", names[0]],
    ]
    yield "4,096 holders, owners and ids of 256 bytes", [*lock, info, *after]

    # Each key is admitted once and then refused.
    refusals: list[Call] = [["RL.FIXED", f"{hit:0256}", "1", "1h"] for hit in hits for _ in range(2)]
    yield "`RL.TOP COUNT 100`, after refusals at 10,000 keys", [*refusals, ["RL.TOP", "COUNT", "100"]]

    names = [f"{hold:0256}" for hold in holds]
    lock = [["RL.LOCK", "k", "o", "1h", "ID", name] for name in names]
    yield "1,024 holds, ids of 256 bytes", [*lock, info, ["RL.RELEASE", "k", "o", "ID", names[0]]]
    pages: list[Call] = [["RL.PAGE", "k", "1", str(2 * hold), "1h", "ANYORDER"] for hold in holds]
    yield "1,024 ranges", [*pages, info]
    claims: list[Call] = [[*page, "OWNER", name] for page, name in zip(pages, names, strict=True)]
    yield "1,024 page claims, owners of 256 bytes", [*claims, info, ["RL.COMMIT", "k", names[0]]]

    def rules(hit: int) -> list[str]:
        return [word for key in range(64) for word in (f"k{key}", f"SLIDE 10000 {HOUR_MS + hit}ms")]

    combined: list[Call] = [["RL.ALL", *rules(hit)] for hit in hits]
    settle: Call = ["RL.SETTLE", "r", *(word for key in range(64) for word in (f"k{key}", "0"))]
    yield "64 rules, logs of 100 hits", [["RL.RESERVE", "r", "1h", *rules(0)], *combined[1:100], settle]
    yield "64 rules, logs of 10,000 hits", combined


def durations_us(driver: Driver, calls: list[Call]) -> list[int]:
    """By the slow log, which is set to take every call."""
    driver.run("FLUSHALL")
    durations: list[int] = []
    for is_pause, part in itertools.groupby(calls, lambda call: call is PAUSE):
        if is_pause:
            time.sleep(BRIEF_MS / 1_000)
        else:
            replies = driver.send([sent for call in part for sent in (call, ["SLOWLOG", "GET", "1"])])
            durations.extend(entries[0][2] for entries in replies[1::2])
    return durations


def slowest_us(driver: Driver, calls: list[Call]) -> int:
    """Looks each call up by its name, since the waiters that it serves are in the slow log too."""
    durations: list[int] = []
    for call in calls:
        entries = driver.send([["SLOWLOG", "RESET"], call, ["SLOWLOG", "GET", "-1"]])[2]
        durations.append(next(entry[2] for entry in entries if entry[3][0].decode() == call[0]))
    return max(durations)


def at_full_queues_us(driver: Driver, shrink: int) -> Iterator[tuple[str, int]]:
    waiters = 5_000 // shrink
    lock = "RL.LOCK k {waiter} 1h WAIT 1h"
    limited = f"RL.FIXED k {waiters} 1h WAIT 2h"
    reserve = f"RL.RESERVE r 1h k 'FIXED {waiters} 1h COST {waiters}'"
    for name, first, waits, last in [
        ("5,000 waiters, and a release serves one", "RL.LOCK k o 1h", lock, "RL.RELEASE k o"),
        ("5,000 waiters, and a refund serves one", reserve, limited, f"RL.SETTLE r k {waiters - 1}"),
        ("5,000 waiters, and a refund serves all", reserve, limited, "RL.SETTLE r k 0"),
    ]:
        driver.send([["FLUSHALL"], words(first)])
        with waiting(driver, [words(waits, waiter=waiter) for waiter in range(waiters)]):
            yield name, slowest_us(driver, [["RL.INFO", "k"], words(last)])


def scans_us(driver: Driver, shrink: int) -> Iterator[tuple[str, int]]:
    logs = [["RL.SLIDE", "k", "10000", f"{HOUR_MS + hit}ms"] for hit in range(10_000 // shrink)]
    locks = [["RL.LOCK", "k", f"{holder:036}", "1h", "SHARED"] for holder in range(4_096 // shrink)]
    for name, fill in [("logs of 10,000 hits", logs), ("locks of 4,096 holders", locks)]:
        driver.send([["FLUSHALL"], *fill, *(["COPY", "k", f"k{copy}"] for copy in range(50))])
        yield f"`RL.SCAN` at its default `COUNT`, over {name}", slowest_us(driver, [["RL.SCAN", "0"]])


def large_write_us(driver: Driver, before: Call, call: Call) -> float:
    """CPU time, since much of it goes into reading the request."""
    meter = cpu_us(driver.server)
    driver.send([["FLUSHALL"], before])
    start_us = meter()
    driver.run(*call)
    return meter() - start_us


def slowest_calls_us(driver: Driver, plan: Plan) -> dict[str, float]:
    shrink, repeats = (64, 1) if plan.is_quick else (1, 3)
    slowest: dict[str, float] = {}
    for name, calls in scenarios(shrink):
        runs = [durations_us(driver, calls) for _ in range(repeats)]
        slowest[name] = max(map(statistics.median, zip(*runs, strict=True)))
    tries = [dict([*at_full_queues_us(driver, shrink), *scans_us(driver, shrink)]) for _ in range(repeats)]
    return slowest | {name: statistics.median(one[name] for one in tries) for name in tries[0]}


def large_writes_us(driver: Driver, plan: Plan) -> list[float]:
    claim, result = ["RL.IDEM", "k", "1h", "OWNER", "o"], b"r" * (8 << 20)
    writes: list[Call] = [["SET", "k", result, "EX", "3600"], ["RL.COMMIT", "k", "o", "RESULT", result]]
    runs = [
        [large_write_us(driver, claim, call) for call in writes] for _ in range(1 if plan.is_quick else 15)
    ]
    return [statistics.median(spent) for spent in zip(*runs, strict=True)]


def largest_table(plan: Plan) -> Table:
    with native(plan.first_program, "slowlog-log-slower-than 0", "slowlog-max-len 10000") as driver:
        spent_us = slowest_calls_us(driver, plan)
    with native(plan.first_program) as driver:
        spent_us["`SET` of 8 MiB"], spent_us["`RL.COMMIT` of 8 MiB"] = large_writes_us(driver, plan)
    return Table(
        ["State", "Slowest call, ms"], [[name, f"{us / 1_000:.2f}"] for name, us in spent_us.items()]
    )
