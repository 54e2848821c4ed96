"""The bytes that a key takes, and that a call replicates."""

from cases import BUCKET, EVAL, FIXED, key_name, reset
from driver import Driver, native, replicated_bytes, words
from plan import Plan
from table import Table

OWNER = "o" * 36
HISTORIES = {
    "`INCR` with a TTL": ["SET {key} 0 EX 3600", "INCR {key}"],
    "`RL.FIXED`": [FIXED.call] * 2,
    "`RL.BUCKET`": [BUCKET.call] * 2,
    "`RL.SLIDE`, 1,000 hits": [f"RL.SLIDE {{key}} 1000 {3_600_000 + hit}ms" for hit in range(1_000)],
    "`limits` moving window, 1,000 hits": [
        f"{EVAL['limits_moving']} {{key}} {1_800_000_000.123456 + hit} 1000 3600 1" for hit in range(1_000)
    ],
    "`RL.LOCK`": [f"RL.LOCK {{key}} {OWNER} 1h ID 1"],
    "`RL.IDEM`, 1,000-byte result": [
        f"RL.IDEM {{key}} 1d OWNER {OWNER}",
        f"RL.COMMIT {{key}} {OWNER} RESULT {'r' * 1_000}",
    ],
    "`RL.PAGE`": ["RL.PAGE {key} 100 0 1h"],
    "The receipt of `RL.RESERVE` with two rules": [
        "RL.RESERVE {key} 10m {key}:minute 'SLIDE 100 1m' {key}:tokens 'BUCKET 90000 1h COST 500'"
    ],
}


def table_bytes_per_key(driver: Driver, keys: int) -> float:
    """Gives what the server needs for a key with a TTL, beyond its MEMORY USAGE."""
    reset(driver)
    before = driver.info("memory", "used_memory")
    driver.send(FIXED.calls(FIXED.call, 0, keys))
    return (driver.info("memory", "used_memory") - before) / keys - driver.memory_usage(key_name(0))


def memory_table(plan: Plan) -> Table:
    rows = {name: [name] for name in HISTORIES}
    overhead = ["Add for each key: the server's tables"]
    most_replicated = dict.fromkeys(HISTORIES, 0.0)
    for program in plan.programs.values():
        with native(program) as driver:
            overhead.append(f"{table_bytes_per_key(driver, 1_000 if plan.is_quick else 100_000):.0f}")
            meter = replicated_bytes(driver, program)
            for name, history in HISTORIES.items():
                reset(driver)
                *earlier, last = (words(call, key=key_name(0)) for call in history)
                driver.send(earlier)
                start = meter()
                driver.run(*last)
                most_replicated[name] = max(most_replicated[name], meter() - start)
                rows[name].append(f"{driver.memory_usage(key_name(0)):,}")
    return Table(
        ["Bytes", *plan.programs, "Replicated by the last call"],
        [*([*row, f"{most_replicated[name]:,.0f}"] for name, row in rows.items()), [*overhead, ""]],
    )
