"""Each library beside its rivals, from the application's side, in interleaved rounds."""

import random
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import median

import servers
from contenders import LANGUAGES, Contender, contest
from crowd import await_waiters
from driver import Driver, cpu_us
from plan import Plan
from table import Table

JOBS = {
    "fixed": "limit",
    "fixed-async": "limit on asyncio",
    "fixed-async-alone": "limit on asyncio, 1 task",
    "fixed-alone": "limit, 1 thread",
    "fixed-crowd": "limit, 32 threads on one key",
    "lock": "lock",
    "lock-alone": "lock, 1 thread",
    "lock-replica": "lock with a replica, 1 thread",
    "flood": "flood",
}
# These show how many operations fit into a round, and let compilers warm up.
TRIAL_ROUNDS = 5
FIRST_COUNT = 320
ROUNDS = 41
ROUND_S = 0.2
BACKLOG = 20_000
IDLE_S = 3


@dataclass
class Round:
    per_second: float
    cpu_us: float
    # This is the fewest turns of a worker, divided by the most.
    evenness: float = 0
    handovers_per_second: float = 0


def measure(driver: Driver, contender: Contender, count: int) -> Round:
    driver.run("FLUSHALL")
    spent_us = cpu_us(driver.server)
    before_us = spent_us()
    contender.start(count)
    seconds, *contention = contender.figures()
    evenness, handovers = contention or [0, 0]
    return Round(count / seconds, (spent_us() - before_us) / count, evenness, handovers / seconds)


def race(driver: Driver, rivals: list[Contender], is_quick: bool) -> dict[Contender, list[Round]]:
    rounds = {each: [measure(driver, each, FIRST_COUNT)] for each in rivals}
    for _ in range(0 if is_quick else TRIAL_ROUNDS + ROUNDS):
        for each in random.sample(rivals, len(rivals)):
            count = max(int(rounds[each][-1].per_second * ROUND_S), FIRST_COUNT)
            rounds[each].append(measure(driver, each, count))
    return {each: rounds[each][-ROUNDS:] for each in rivals}


def races(plan: Plan, jobs: Iterable[str]) -> Iterator[dict[Contender, list[Round]]]:
    """Gives the rounds of each job in each language. Ours come first."""
    for language in LANGUAGES:
        with contest(plan, language, set(jobs)) as (driver, contenders):
            for job in jobs:
                if rivals := [each for each in contenders if each.job == job]:
                    with servers.replica_of(driver.server) if job == "lock-replica" else nullcontext():
                        yield race(driver, rivals, plan.is_quick)


def decision_table(plan: Plan) -> Table:
    columns = ["Decisions a second", "Ours, as a multiple", "Server CPU, µs each"]
    table = Table(["Job", "Library", *columns], text_columns=2)
    for results in races(plan, JOBS):
        ours = next(iter(results.values()))
        for contender, rounds in results.items():
            # The machine's speed drifts, so each round is compared with its neighbour.
            multiple = median(our.per_second / its.per_second for our, its in zip(ours, rounds, strict=True))
            table.rows.append(
                [
                    f"{contender.language}, {JOBS[contender.job]}" if rounds is ours else "",
                    contender.name,
                    f"{median(each.per_second for each in rounds):,.0f}",
                    "" if rounds is ours else f"{multiple:.2f}",
                    f"{median(each.cpu_us for each in rounds):.1f}",
                ]
            )
    return table


def handover_table(plan: Plan) -> Table:
    table = Table(
        ["Language", "Library", "Turns a second", "Handovers a second", "Fewest turns"], text_columns=2
    )
    for results in races(plan, ["contended"]):
        for contender, rounds in results.items():
            turns = median(each.per_second for each in rounds)
            handovers = median(each.handovers_per_second for each in rounds)
            evenness = median(each.evenness for each in rounds)
            table.rows.append(
                [contender.language, contender.name, f"{turns:,.0f}", f"{handovers:,.0f}", f"{evenness:.0%}"]
            )
    return table


def module_calls(driver: Driver) -> int:
    stats = driver.server.run("INFO", "commandstats")
    return sum(stat["calls"] for name, stat in stats.items() if name.lower().startswith("cmdstat_rl."))


def backlog_figures(driver: Driver, contender: Contender, count: int, idle_s: float) -> list[str]:
    driver.run("FLUSHALL")
    driver.run("RL.FIXED", "backlog", str(count), "1h", "COST", str(count))
    calls_before = module_calls(driver)
    contender.start(count)
    await_waiters(driver, count)
    queued_calls = module_calls(driver)
    time.sleep(idle_s)
    # The driver's own connection does not count.
    connections = driver.info("clients", "connected_clients") - 1
    idle_calls = module_calls(driver) - queued_calls
    start_s = time.monotonic()
    driver.run("DEL", "backlog")
    contender.figures()
    serving_s = time.monotonic() - start_s
    calls = module_calls(driver) - calls_before
    return [f"{connections:.0f}", f"{calls / count:.2f}", f"{idle_calls / idle_s:.1f}", f"{serving_s:.2f}"]


def wait_table(plan: Plan) -> Table:
    count, idle_s = (200, 0.1) if plan.is_quick else (BACKLOG, IDLE_S)
    columns = ["Connections", "Commands a wait", "Commands a second while idle", "Seconds to serve all"]
    table = Table([f"{count:,} waits", *columns])
    for language in LANGUAGES:
        with contest(plan, language, {"backlog"}) as (driver, contenders):
            for contender in contenders:
                name = contender.name.replace("redis-rl", language)
                table.rows.append([name, *backlog_figures(driver, contender, count, idle_s)])
    return table
