"""What one call costs the server: instructions, CPU time and replicated bytes."""

import statistics
from dataclasses import dataclass

import servers
from cases import CASES, KEYS, SET, Case, Effort, full_log, key_name
from driver import Driver, cpu_us, native, under_callgrind
from table import Table

# Of each server, then of each case that it can run.
Costs = dict[str, dict[Case, float]]
LIMITS = [10, 10_000, 10_000_000]


@dataclass(frozen=True)
class Plan:
    # The name of each server, and its program.
    programs: dict[str, str]
    is_quick: bool

    @property
    def first_program(self) -> str:
        return next(iter(self.programs.values()))

    @property
    def slow_effort(self) -> Effort:
        return Effort(rounds=1 if self.is_quick else 8, pace_ms=25, is_quick=self.is_quick)

    @property
    def effort(self) -> Effort:
        return Effort(rounds=1 if self.is_quick else 8, pace_ms=4, is_quick=self.is_quick)

    @property
    def repeats(self) -> int:
        return 1 if self.is_quick else 9


def runnable(driver: Driver) -> list[Case]:
    return [case for case in CASES if case.runs_on(driver)]


def instructions(plan: Plan) -> Costs:
    costs: Costs = {}
    for name, program in plan.programs.items():
        with under_callgrind(program) as count:
            costs[name] = {
                case: case.measure(count.driver, count, plan.slow_effort) for case in runnable(count.driver)
            }
    return costs


def cpu_times_us(plan: Plan) -> Costs:
    costs: Costs = {}
    for name, program in plan.programs.items():
        with native(program) as driver:
            cases, meter = runnable(driver), cpu_us(driver.server)
            # Waking a server costs as much as dozens of calls do.
            driver.pipeline = KEYS
            # Taking turns spreads the machine's slow spells over all cases.
            runs = [[case.measure(driver, meter, plan.effort) for case in cases] for _ in range(plan.repeats)]
            costs[name] = dict(zip(cases, map(statistics.median, zip(*runs, strict=True)), strict=True))
    return costs


def instruction_table(costs: Costs) -> Table:
    table = Table("instructions", ["Call", *(text for name in costs for text in (name, "x `SET`")), "Target"])
    for case in CASES:
        row = [case.name]
        for cost in costs.values():
            ratio = cost.get(case, 0) / cost[SET]
            mark = "**" if case.target and ratio > case.target else ""
            row += [f"{cost[case]:,.0f}", f"{mark}{ratio:.2f}{mark}"] if case in cost else ["", ""]
        table.rows.append([*row, str(case.target or "")])
    return table


def cpu_table(plan: Plan) -> Table:
    costs = cpu_times_us(plan)
    table = Table(
        "cpu", ["Call", *(text for name in costs for text in (f"{name}, µs", "x `SET`")), "Bytes replicated"]
    )
    # Every server replicates the same, and the last runs every case.
    program = [*plan.programs.values()][-1]
    with (
        native(program, "repl-ping-replica-period 3600") as driver,
        servers.replica_of(driver.server, program),
    ):
        for case in runnable(driver):
            row = [case.name]
            for cost in costs.values():
                row += [f"{cost[case]:.2f}", f"{cost[case] / cost[SET]:.2f}"] if case in cost else ["", ""]
            sent = case.measure(driver, lambda: driver.info("replication", "master_repl_offset"), plan.effort)
            table.rows.append([*row, f"{sent:.0f}"])
    return table


def limit_table(plan: Plan) -> Table:
    limits = LIMITS[:1] if plan.is_quick else LIMITS
    table = Table("limits", ["Instructions, bytes a key", *(f"Limit {limit:,}" for limit in limits)])
    with under_callgrind(plan.first_program) as count:
        for command in ["RL.FIXED", "RL.BUCKET", "RL.SLIDE"]:
            row = [f"`{command}`"]
            for limit in limits:
                tenth = Case(command, f"{command} {{key}} {limit} 1d COST {limit // 10}")
                case = full_log(limit) if command == "RL.SLIDE" else tenth
                spent = case.measure(count.driver, count, plan.slow_effort)
                row.append(f"{spent:,.0f}; {count.driver.run('MEMORY', 'USAGE', key_name(0)):,} B")
            table.rows.append(row)
    return table
