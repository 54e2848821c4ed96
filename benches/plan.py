"""What one run measures, and how thoroughly."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Plan:
    # These are the name of each server and its program, oldest first.
    programs: dict[str, str]
    is_quick: bool

    @property
    def first_program(self) -> str:
        return next(iter(self.programs.values()))


def side_by_side(measure: Callable[[Job], Result], jobs: Iterable[Job], at_once: int = 2) -> list[Result]:
    """Runs several jobs at once. That suits counts of instructions and bytes, and never times."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(measure, jobs))
