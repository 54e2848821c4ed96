"""Each library beside its rivals, from the application's side, in interleaved rounds."""

import os
import random
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import servers
from driver import Driver, cpu_us, native
from plan import Plan
from table import Table, marked

OURS = "redis-rl"
JOBS = {"fixed": "fixed window", "lock": "lock and release", "flood": "flood on one key"}
ROUNDS = 3
ROUND_S = 0.5
# This many decisions show how many fit into a round.
TRIAL_COUNT = 1_000
# A remembered refusal is so cheap that a short flood would mostly measure its first calls.
LEAST_FLOOD_COUNT = 20_000
MOST_FLOOD_SHARE = 0.01


@dataclass
class Round:
    per_second: float
    cpu_us: float
    calls: float


@dataclass
class Contender:
    script: Path
    job: str
    name: str
    rounds: list[Round] = field(default_factory=list)

    @property
    def least_count(self) -> int:
        return LEAST_FLOOD_COUNT if (self.job, self.name) == ("flood", OURS) else TRIAL_COUNT

    def median(self, figure: str) -> float:
        return float(statistics.median(getattr(each, figure) for each in self.rounds))


def output_of(script: Path, *words: str, redis_url: str = "") -> str:
    settings = os.environ | {"REDIS_URL": redis_url, "PYTHON": sys.executable}
    return subprocess.check_output([script, *words], cwd=servers.ROOT, env=settings, text=True, timeout=600)


def calls_so_far(driver: Driver) -> int:
    """The commands that can decide. What scripts call, and what sets up a connection, is left out."""
    deciding = ("cmdstat_rl.", "cmdstat_eval", "cmdstat_exec:")
    stats = driver.server.run("INFO", "commandstats")
    return sum(stat["calls"] for name, stat in stats.items() if f"{name.lower()}:".startswith(deciding))


def measure(driver: Driver, contender: Contender, count: int) -> Round:
    driver.run("FLUSHALL")
    spent_us = cpu_us(driver.server)
    calls_before, before_us = calls_so_far(driver), spent_us()
    seconds = output_of(
        contender.script, contender.job, contender.name, str(count), redis_url=driver.server.url
    )
    used_us = spent_us() - before_us
    return Round(count / float(seconds), used_us / count, (calls_so_far(driver) - calls_before) / count)


def row(contender: Contender, rivals: list[Contender]) -> list[str]:
    rate, spent_us, calls = (contender.median(figure) for figure in ("per_second", "cpu_us", "calls"))
    rates = [each.per_second for each in contender.rounds]
    is_ours = contender.name == OURS
    is_slower = is_ours and any(rate < rival.median("per_second") for rival in rivals)
    is_dearer = is_ours and any(spent_us > rival.median("cpu_us") for rival in rivals)
    return [
        f"{contender.script.parent.name.capitalize()}, {JOBS[contender.job]}",
        contender.name,
        marked(f"{rate:,.0f}", is_slower),
        f"{min(rates):,.0f} to {max(rates):,.0f}",
        marked(f"{spent_us:.2f}", is_dearer),
        marked(f"{calls:.3%}", is_ours and calls >= MOST_FLOOD_SHARE) if contender.job == "flood" else "",
    ]


def all_contenders() -> list[Contender]:
    return [
        Contender(script, job, name)
        for script in sorted((servers.ROOT / "benches/clients").glob("*/run.sh"))
        for job, name in (line.split("\t") for line in output_of(script, "list").splitlines())
    ]


def library_table(plan: Plan) -> Table:
    contenders = all_contenders()
    with native(plan.first_program) as driver:
        for contender in contenders:
            contender.rounds = [measure(driver, contender, contender.least_count)]
        if not plan.is_quick:
            for _ in range(ROUNDS):
                for contender in random.sample(contenders, len(contenders)):
                    count = max(int(contender.rounds[-1].per_second * ROUND_S), contender.least_count)
                    contender.rounds.append(measure(driver, contender, count))
            # The trial was too short to count.
            for contender in contenders:
                del contender.rounds[0]
    header = ["Job", "Library", "Decisions a second", "Range", "Server CPU, µs each", "Sent to Redis"]
    return Table(
        header,
        [
            row(each, [other for other in contenders if (other.script, other.job) == (each.script, each.job)])
            for each in contenders
        ],
    )
