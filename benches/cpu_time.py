"""The server's CPU time for a call, by many short rounds in random order."""

import random
import statistics

import hiredis
from cases import BUCKET, COUNTER_SCRIPT, EVAL, FIXED, INCREX, SET, Case, reset
from crowd import crowd_of
from driver import PIPELINE, Driver, cpu_us, native
from plan import Plan
from table import Table

KEYS = 1_000
ROUNDS = 151
# The windows are so short that hits leave during the run, as they do in steady use.
CASES = [
    SET,
    INCREX,
    FIXED,
    Case(BUCKET.name, "RL.BUCKET {key} 10000 1d"),
    Case("`RL.SLIDE`", "RL.SLIDE {key} 10000 2s"),
    COUNTER_SCRIPT,
    Case("Lua: `limits` moving window", f"{EVAL['limits_moving']} {{key}} 1800000000.123456 10000 2 1"),
]
# These are the length of the pipeline and the calls for each key in a round.
SETTINGS = {f"Pipelines of {PIPELINE}": (PIPELINE, 4), "No pipeline": (1, 1)}


def batches_of(driver: Driver, case: Case, pipeline: int, calls_per_key: int) -> list[tuple[int, bytes]]:
    """Gives each batch's number of calls and its bytes. Each case has keys of its own."""
    calls = case.calls(case.call.replace("{key}", f"{CASES.index(case)}:{{key}}"), 0, KEYS) * calls_per_key
    batches = [calls[start : start + pipeline] for start in range(0, len(calls), pipeline)]
    return [(len(batch), b"".join(driver.connection.pack_commands(batch))) for batch in batches]


def median_us(driver: Driver, cases: list[Case], setting: tuple[int, int], rounds: int) -> dict[Case, float]:
    reset(driver)
    batches = {case: batches_of(driver, case, *setting) for case in cases}
    spent_us: dict[Case, list[float]] = {case: [] for case in cases}
    meter, reader = cpu_us(driver.server), hiredis.Reader()
    with crowd_of(driver, 1) as [connection]:
        for _ in range(rounds):
            for case in random.sample(cases, len(cases)):
                replies: list[object] = []
                start_us = meter()
                for count, batch in batches[case]:
                    connection.sendall(batch)
                    expected = len(replies) + count
                    while len(replies) < expected:
                        reader.feed(connection.recv(1 << 16))
                        while (reply := reader.gets()) is not False:
                            replies.append(reply)
                spent_us[case].append((meter() - start_us) / len(replies))
                case.check(replies)
    return {case: statistics.median(spent) for case, spent in spent_us.items()}


def time_table(plan: Plan) -> Table:
    # The newest Redis is the one that may have INCREX.
    name = max(plan.programs, key=lambda name: (name.startswith("Redis"), name))
    table = Table([name, *(text for setting in SETTINGS for text in (f"{setting}, µs", "x `SET`"))])
    with native(plan.programs[name]) as driver:
        cases = [case for case in CASES if case.runs_on(driver)]
        table.rows = [[case.name] for case in cases]
        for setting in SETTINGS.values():
            spent_us = median_us(driver, cases, setting, 1 if plan.is_quick else ROUNDS)
            for row, case in zip(table.rows, cases, strict=True):
                row += [f"{spent_us[case]:.2f}", f"{spent_us[case] / spent_us[SET]:.2f}"]
    return table
