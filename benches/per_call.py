"""The instructions that one call costs the server."""

from cases import CASES, LONG_LOG, SET, Case, reset
from driver import under_callgrind
from plan import Plan, side_by_side
from table import Table

# These are by the name of each server, and then by each case that it can run.
Costs = dict[str, dict[Case, float]]


def count_cases(program: str, is_quick: bool) -> dict[Case, float]:
    with under_callgrind(program) as count:
        costs = {}
        for case in CASES:
            if case.runs_on(count.driver) and not (is_quick and case is LONG_LOG):
                reset(count.driver)
                costs[case] = case.measure(count.driver, count, is_quick)
        return costs


def instructions(plan: Plan) -> Costs:
    # Each server sleeps for much of its time, while hits leave the full logs.
    programs = plan.programs.values()
    costs = side_by_side(lambda program: count_cases(program, plan.is_quick), programs, len(programs))
    return dict(zip(plan.programs, costs, strict=True))


def instruction_table(costs: Costs) -> Table:
    table = Table(["Call", *(text for name in costs for text in (name, "x `SET`"))])
    for case in CASES:
        row = [case.name]
        for cost in costs.values():
            row += [f"{cost[case]:,.0f}", f"{cost[case] / cost[SET]:.2f}"] if case in cost else ["", ""]
        table.rows.append(row)
    return table
