"""Throughput and latency under redis-benchmark, and the memory that many keys take."""

import csv
import statistics
import subprocess
from contextlib import ExitStack

import servers
from cases import (
    BUCKET,
    COUNTER_SCRIPT,
    FIXED,
    INCR,
    INCREX,
    MOVING_SCRIPT,
    SET,
    SLIDE,
    Case,
    key_name,
    reset,
)
from driver import PIPELINE, Driver, cpu_us, native, words
from per_call import Plan
from table import Table

CONNECTIONS = 50
LOADED = [SET, INCR, INCREX, FIXED, BUCKET, SLIDE, COUNTER_SCRIPT, MOVING_SCRIPT]


def hammer(driver: Driver, case: Case, calls: int, pipeline: int, keys: int) -> list[float]:
    """Calls a second, the server's CPU in µs a call, and the p50 and p99 latency in ms."""
    options = f"--csv -p {driver.server.port} -c {CONNECTIONS} -n {calls} -P {pipeline} -r {keys}"
    command = ["redis-benchmark", *options.split(), *words(case.call, key="key:__rand_int__")]
    meter = cpu_us(driver.server)
    start_us = meter()
    report = subprocess.run(command, check=True, capture_output=True, text=True, timeout=600).stdout
    spent_us = meter() - start_us
    [row] = csv.DictReader(report.splitlines())
    return [float(row["rps"]), spent_us / calls, float(row["p50_latency_ms"]), float(row["p99_latency_ms"])]


def median_load(plan: Plan, driver: Driver, case: Case, pipeline: int, keys: int) -> list[str]:
    calls = 6_400 if plan.is_quick else 100_000 if pipeline == 1 else 1_024_000
    runs = [hammer(driver, case, calls, pipeline, keys) for _ in range(1 if plan.is_quick else 3)]
    per_second, *times = map(statistics.median, zip(*runs, strict=True))
    return [f"{round(per_second, -3):,.0f}", *(f"{time:.2f}" for time in times)]


def create_keys(driver: Driver, case: Case, keys: int) -> float:
    """Gives the bytes that each takes."""
    reset(driver)
    before = driver.info("memory", "used_memory")
    # INCR alone would leave a key without a TTL.
    driver.send(case.calls(case.fill[0] if case is INCR else case.call, 0, keys))
    return (driver.info("memory", "used_memory") - before) / keys


def throughput_table(plan: Plan) -> Table:
    table = Table("throughput", ["Call", "Setting", "Calls a second", "Server CPU, µs", "p50, ms", "p99, ms"])
    program, keys = [*plan.programs.values()][-1], 1_000 if plan.is_quick else 100_000
    for setting, pipeline, is_durable in [
        ("no pipeline", 1, False),
        (f"pipeline of {PIPELINE}", PIPELINE, False),
        ("pipeline, replica, AOF", PIPELINE, True),
    ]:
        durable = ["appendonly yes", "auto-aof-rewrite-percentage 0"] if is_durable else []
        for case in LOADED:
            with native(program, *durable) as driver, ExitStack() as stack:
                if is_durable:
                    stack.enter_context(servers.replica_of(driver.server, program))
                if case.runs_on(driver):
                    create_keys(driver, case, keys)
                    table.rows.append([case.name, setting, *median_load(plan, driver, case, pipeline, keys)])
    return table


def key_count_table(plan: Plan) -> Table:
    counts = [1_000] if plan.is_quick else [100_000, 1_000_000]
    table = Table(
        "keys",
        ["Call", *(f"{count:,} keys: {unit}" for count in counts for unit in ("bytes a key", "CPU, µs"))],
    )
    for case in [INCR, SET, FIXED, BUCKET, SLIDE, MOVING_SCRIPT]:
        row = [case.name]
        for count in counts:
            with native(plan.first_program) as driver:
                row += [
                    f"{create_keys(driver, case, count):.0f}",
                    median_load(plan, driver, case, PIPELINE, count)[1],
                ]
        table.rows.append(row)
    return table


def memory_table(plan: Plan) -> Table:
    table = Table("memory", ["`MEMORY USAGE`, bytes", *plan.programs])
    claim = f"RL.IDEM {{key}} 1d OWNER {'o' * 36}"
    moving = " ".join(MOVING_SCRIPT.call.split()[:4])
    keys = {
        "`INCR` with a TTL": ["INCR {key}", "EXPIRE {key} 3600"] * 2,
        "`RL.FIXED`": [FIXED.call] * 2,
        "`RL.BUCKET`": [BUCKET.call] * 2,
        "`RL.SLIDE`, 1,000 hits": [f"RL.SLIDE {{key}} 1000 {3_600_000 + hit}ms" for hit in range(1_000)],
        "`limits` moving window, 1,000 hits": [
            f"{moving} {1_800_000_000.123456 + hit} 1000 3600 1" for hit in range(1_000)
        ],
        "`RL.LOCK`": [f"RL.LOCK {{key}} {'o' * 36} 1h ID 1"],
        "`RL.IDEM`, 1,000-byte result": [claim, f"RL.COMMIT {{key}} {'o' * 36} RESULT {'r' * 1_000}"],
        "`RL.PAGE`": ["RL.PAGE {key} 100 0 1h"],
    }
    table.rows = [[name] for name in keys]
    for program in plan.programs.values():
        with native(program) as driver:
            for row, calls in zip(table.rows, keys.values(), strict=True):
                reset(driver)
                driver.send([words(call, key=key_name(0)) for call in calls])
                row.append(f"{driver.run('MEMORY', 'USAGE', key_name(0), 'SAMPLES', '0'):,}")
    return table
