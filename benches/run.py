"""Runs the benchmark on servers of its own. docs/benchmarks.md explains each table."""

import argparse
import re
from collections.abc import Callable

import chart
import largest
import load
import locks
import per_call
import servers
from driver import native
from per_call import Plan
from table import Table

PAGE = servers.ROOT / "docs/benchmarks.md"


def server_name(program: str) -> str:
    with native(program) as driver:
        return "Redis " + ".".join(driver.server.info("redis_version").split(".")[:2])


def publish(table: Table) -> None:
    """Replaces the table after its comment."""
    marker = f"<!-- {table.name} -->\n"
    text, found = re.subn(re.escape(marker) + r"(\|.*\n)*", lambda _: f"{marker}{table}\n", PAGE.read_text())
    if found != 1:
        raise LookupError(f"{PAGE} has no place for {table.name}")
    PAGE.write_text(text)


def main() -> None:
    def instructions(plan: Plan) -> Table:
        costs = per_call.instructions(plan)
        chart.draw(costs, servers.ROOT / ("docs" if options.publish else "target") / "benchmarks.svg")
        return per_call.instruction_table(costs)

    parts: dict[str, Callable[[Plan], Table]] = {
        "instructions": instructions,
        "cpu": per_call.cpu_table,
        "throughput": load.throughput_table,
        "memory": load.memory_table,
        "keys": load.key_count_table,
        "limits": per_call.limit_table,
        "largest": largest.largest_table,
        "fairness": locks.fairness_table,
        "hand-off": locks.hand_off_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", help="the servers to measure, oldest first")
    parser.add_argument("--only", action="append", choices=parts, help="a table to make; all by default")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="only show that it runs; the figures mean little")
    mode.add_argument("--publish", action="store_true", help="write the tables and the chart into docs/")
    options = parser.parse_args()

    plan = Plan({server_name(program): program for program in options.programs}, options.quick)
    for name in options.only or parts:
        table = parts[name](plan)
        print(f"\n{name}\n\n{table}", flush=True)
        if options.publish:
            publish(table)


if __name__ == "__main__":
    main()
