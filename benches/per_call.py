"""The instructions that one call costs the server."""

import statistics
from functools import cache
from pathlib import Path

import cases
import servers
import targets
from cases import CASES, SET, Case, reset
from crowd import waiting
from driver import Call, under_callgrind
from plan import Plan, side_by_side
from table import Table, marked

# These are by the name of each server, and then by each case that it can run.
Costs = dict[str, dict[Case, float]]
MOST_GROWTH = 0.03
MOST_GROWTH_BESIDE_QUEUES = 0.10
QUEUES = 1_000
# The long log takes longer than all the others together, and runs the same code as the short one.
COMPARED = [case for case in CASES if case.is_ours and case is not cases.LONG_LOG]


@cache
def count_cases(program: str, module: Path, is_quick: bool) -> dict[Case, float]:
    chosen = CASES if module == servers.MODULE else COMPARED
    with under_callgrind(program, module=module) as count:
        costs = {}
        for case in chosen:
            if case.runs_on(count.driver) and not (is_quick and case is cases.LONG_LOG):
                reset(count.driver)
                costs[case] = case.measure(count.driver, count, is_quick)
        return costs


def instructions(plan: Plan, module: Path = servers.MODULE) -> Costs:
    # Each server sleeps for much of its time, while hits leave the full logs.
    programs = plan.programs.values()
    costs = side_by_side(lambda program: count_cases(program, module, plan.is_quick), programs, len(programs))
    return dict(zip(plan.programs, costs, strict=True))


def instruction_table(costs: Costs) -> Table:
    table = Table(["Call", *(text for name in costs for text in (name, "x `SET` (target)"))])
    rows: dict[str, tuple[Case, ...]] = {}
    for case in CASES:
        rows[case.name] = (case,)
        rows |= {name: pair for name, pair in targets.MEANS.items() if pair[-1] is case}
    for name, averaged in rows.items():
        row = [name]
        for server_name, cost in costs.items():
            if averaged[0] not in cost:
                row += ["", ""]
                continue
            spent = statistics.mean(cost[case] for case in averaged)
            ratio, target = round(spent / cost[SET], 2), targets.on(server_name).get(name)
            judged = f"{marked(f'{ratio:.2f}', ratio > target)} ({target})" if target else f"{ratio:.2f}"
            row += [f"{spent:,.0f}", judged]
        table.rows.append(row)
    return table


def growth(before: float, after: float, most: float | None) -> str:
    share = after / before - 1
    return marked(f"{share:+.1%}", most is not None and share > most)


def baseline_table(plan: Plan) -> Table | None:
    if plan.baseline is None:
        return None
    before, now = instructions(plan, plan.baseline), instructions(plan)
    table = Table(["Call", *plan.programs])
    for case in COMPARED:
        # A refusal has a ceiling of its own.
        most = None if case in cases.REFUSALS else MOST_GROWTH
        table.rows.append([case.name, *(growth(before[name][case], now[name][case], most) for name in now)])
    return table


def beside_queues_table(plan: Plan) -> Table:
    keys = [f"queue:{queue}" for queue in range(20 if plan.is_quick else QUEUES)]
    calls: list[Call] = [["RL.FIXED", key, "1", "1h", "WAIT", "2h"] for key in keys]

    def row(case: Case) -> list[str]:
        with under_callgrind(plan.first_program, counts_timers=False) as count:
            alone = case.measure(count.driver, count, plan.is_quick)
            reset(count.driver)
            count.driver.send(calls)
            with waiting(count.driver, calls):
                beside = case.measure(count.driver, count, plan.is_quick)
        return [
            case.name,
            f"{alone:,.0f}",
            f"{beside:,.0f}",
            growth(alone, beside, MOST_GROWTH_BESIDE_QUEUES),
        ]

    chosen = [cases.FIXED, cases.ALL, cases.BUCKET, cases.REFUSALS[0], cases.LOCK, cases.RELEASE]
    header = ["Instructions", "No queues", f"{len(keys):,} queues at other keys", "Change"]
    return Table(header, side_by_side(row, chosen[:2] if plan.is_quick else chosen))
