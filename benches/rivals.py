"""Throughput under redis-benchmark beside each rival's, in interleaved rounds."""

import csv
import random
import statistics
import subprocess

from cases import COUNTER_SCRIPT, FIXED, INCREX, MOVING_SCRIPT, SET, SLIDE, Case, reset
from driver import PIPELINE, Driver, native, words
from plan import Plan
from table import Table

CONNECTIONS = 50
# A round then stays within every case's limit.
KEYS = 1_000
ROUNDS = 30
PAIRS = [(FIXED, SET), (FIXED, INCREX), (FIXED, COUNTER_SCRIPT), (SLIDE, MOVING_SCRIPT)]
# These are the length of the pipeline and the calls in a round.
SETTINGS = {f"Pipelines of {PIPELINE}": (PIPELINE, 64_000), "No pipeline": (1, 8_000)}


def calls_per_second(driver: Driver, case: Case, pipeline: int, calls: int) -> float:
    reset(driver)
    options = f"--csv -p {driver.server.port} -c {CONNECTIONS} -n {calls} -P {pipeline} -r {KEYS}"
    command = ["redis-benchmark", *options.split(), *words(case.call, key="key:__rand_int__")]
    report = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    [row] = csv.DictReader(report.splitlines())
    return float(row["rps"])


def paired_ratio(ours: list[float], theirs: list[float]) -> str:
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return "too close to tell" if low <= 1 <= high else f"{median:.2f} ({low:.2f} to {high:.2f})"


def rival_table(plan: Plan) -> Table:
    # The newest Redis is the one that may have INCREX.
    name = max(plan.programs, key=lambda name: (name.startswith("Redis"), name))
    with native(plan.programs[name]) as driver:
        pairs = [pair for pair in PAIRS if pair[1].runs_on(driver)]
        order = list(dict.fromkeys(case for pair in pairs for case in pair))
        rows = [[f"{ours.name} ÷ {theirs.name}"] for ours, theirs in pairs]
        for pipeline, calls in SETTINGS.values():
            rates: dict[Case, list[float]] = {case: [] for case in order}
            for _ in range(2 if plan.is_quick else ROUNDS):
                random.shuffle(order)
                for case in order:
                    rates[case].append(
                        calls_per_second(driver, case, pipeline, calls // 10 if plan.is_quick else calls)
                    )
            for row, (ours, theirs) in zip(rows, pairs, strict=True):
                row.append(paired_ratio(rates[ours], rates[theirs]))
    return Table([f"Ratio of calls a second, {name}", *SETTINGS], rows)
