"""Drives each language's program in clients/, which runs our library and its rivals.

`run.sh list` builds the program, and prints a job and a name for each contender, with a tab between them.
`run.sh` alone reads such lines with a count at the end. For each it does that many operations on REDIS_URL,
and prints the seconds that they took. The job `contended` also prints the fewest turns of a worker, divided
by the most, and how often the lock went to another worker than its last holder.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

import servers
from driver import Driver, native
from plan import Plan

LANGUAGES = ["Python", "Node", "Go", "Java"]


@dataclass(frozen=True)
class Contender:
    language: str
    job: str
    name: str
    orders: IO[str]
    answers: IO[str]

    def start(self, count: int) -> None:
        print(self.job, self.name, count, sep="\t", file=self.orders, flush=True)

    def figures(self) -> list[float]:
        line = self.answers.readline()
        if not line:
            raise ChildProcessError(f"{self.language}'s program has ended during {self.job} of {self.name}")
        return [float(word) for word in line.split()]


def script_of(language: str) -> Path:
    return servers.ROOT / "benches/clients" / language.lower() / "run.sh"


@cache
def listed(language: str) -> list[list[str]]:
    settings = os.environ | {"PYTHON": sys.executable}
    lines = subprocess.check_output([script_of(language), "list"], env=settings, text=True).splitlines()
    return [line.split("\t") for line in lines]


@contextmanager
def contest(plan: Plan, language: str, jobs: set[str]) -> Iterator[tuple[Driver, list[Contender]]]:
    """Gives a new server, and the language's contenders for these jobs. They share one process."""
    entries = [(job, name) for job, name in listed(language) if job in jobs]
    with native(plan.first_program, "hz 10") as driver:
        settings = os.environ | {"REDIS_URL": driver.server.url, "PYTHON": sys.executable}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [script_of(language)], stdin=pipe, stdout=pipe, env=settings, text=True
        ) as process:
            assert process.stdin and process.stdout
            try:
                yield (
                    driver,
                    [Contender(language, *entry, process.stdin, process.stdout) for entry in entries],
                )
            finally:
                process.kill()
