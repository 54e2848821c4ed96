"""Each library beside its rivals, from the application's side, in interleaved rounds."""

import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from contenders import LANGUAGES, Contender, contest
from crowd import await_waiters
from driver import Driver, cpu_us
from plan import Plan
from table import Table

JOBS = {
    "fixed": "limit",
    "fixed-alone": "limit, 1 thread",
    "fixed-crowd": "limit, 32 threads on one key",
    "lock": "lock",
    "lock-alone": "lock, 1 thread",
    "flood": "flood",
}
# These show how many operations fit into a round, and let compilers warm up.
TRIAL_ROUNDS = 5
FIRST_COUNT = 320
ROUNDS = 5
ROUND_S = 0.5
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


def races(plan: Plan, jobs: set[str]) -> Iterator[tuple[Contender, list[Round]]]:
    for language in LANGUAGES:
        with contest(plan, language, jobs) as (driver, contenders):
            rounds = {each: [measure(driver, each, FIRST_COUNT)] for each in contenders}
            for _ in range(0 if plan.is_quick else TRIAL_ROUNDS + ROUNDS):
                for each in random.sample(contenders, len(contenders)):
                    count = max(int(rounds[each][-1].per_second * ROUND_S), FIRST_COUNT)
                    rounds[each].append(measure(driver, each, count))
        for each in contenders:
            yield each, rounds[each][-ROUNDS:]


def speed(rounds: list[Round]) -> list[str]:
    rates = [each.per_second for each in rounds]
    return [
        f"{statistics.median(rates):,.0f}",
        f"{min(rates):,.0f} to {max(rates):,.0f}",
        f"{statistics.median(each.cpu_us for each in rounds):.1f}",
    ]


def decision_table(plan: Plan) -> Table:
    table = Table(["Job", "Library", "Decisions a second", "Range", "Server CPU, µs each"], text_columns=2)
    for contender, rounds in races(plan, set(JOBS)):
        table.rows.append([f"{contender.language}, {JOBS[contender.job]}", contender.name, *speed(rounds)])
    return table


def handover_table(plan: Plan) -> Table:
    columns = ["Turns a second", "Range", "Server CPU, µs each", "Handovers a second", "Fewest turns"]
    table = Table(["Language", "Library", *columns], text_columns=2)
    for contender, rounds in races(plan, {"contended"}):
        evenness = statistics.median(each.evenness for each in rounds)
        handovers = statistics.median(each.handovers_per_second for each in rounds)
        shares = [f"{handovers:,.0f}", f"{evenness:.0%}"]
        table.rows.append([contender.language, contender.name, *speed(rounds), *shares])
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
