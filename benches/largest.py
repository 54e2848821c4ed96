"""The slowest call on the way to, and at, the largest state that the limits allow."""

import statistics
import time
from collections.abc import Iterator

from driver import Call, Driver, cpu_us, native
from per_call import Plan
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

    for width in (36, 256):
        names = [f"{holder:0{width}}" for holder in holders]
        lock: list[Call] = [["RL.LOCK", "k", name, "1h", "SHARED", "ID", name] for name in names]
        after: list[Call] = [
            ["RL.LOCK", "k", "w", "1h"],
            ["RL.EXTEND", "k", names[-1], "2h"],
            ["RL.RELEASE", "k", names[0]],
        ]
        yield f"4,096 holders, owners and ids of {width} bytes", [*lock, info, *after]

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
    for call in calls:
        if call is PAUSE:
            time.sleep(BRIEF_MS / 1_000)
        else:
            durations.append(driver.send([call, ["SLOWLOG", "GET", "1"]])[1][0][2])
    return durations


def large_write_us(driver: Driver, before: Call, call: Call) -> float:
    """CPU time, since much of it goes into reading the request."""
    meter = cpu_us(driver.server)
    driver.send([["FLUSHALL"], before])
    start_us = meter()
    driver.run(*call)
    return meter() - start_us


def largest_table(plan: Plan) -> Table:
    table = Table("largest", ["State", *(f"{name}, µs" for name in plan.programs)])
    cells: dict[str, list[float]] = {}
    for program in plan.programs.values():
        with native(program, "slowlog-log-slower-than 0") as driver:
            for name, calls in scenarios(shrink=32 if plan.is_quick else 1):
                runs = [durations_us(driver, calls) for _ in range(1 if plan.is_quick else 3)]
                cells.setdefault(name, []).append(max(map(statistics.median, zip(*runs, strict=True))))
        with native(program) as driver:
            claim, result = ["RL.IDEM", "k", "1h", "OWNER", "o"], b"r" * (8 << 20)
            writes: dict[str, Call] = {
                "`SET` of 8 MiB": ["SET", "k", result, "EX", "3600"],
                "`RL.COMMIT` of 8 MiB": ["RL.COMMIT", "k", "o", "RESULT", result],
            }
            for name, call in writes.items():
                spent = [large_write_us(driver, claim, call) for _ in range(plan.repeats * 3)]
                cells.setdefault(name, []).append(statistics.median(spent))
    table.rows = [[name, *(f"{us:,.0f}" for us in row)] for name, row in cells.items()]
    return table
