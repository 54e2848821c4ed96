"""What a queue costs the server: for each grant, and while nothing happens."""

import itertools
from collections import deque
from collections.abc import Callable

from backlog import core_share
from crowd import Crowd, crowd_of, waiting
from driver import Call, Driver, native, under_callgrind, words
from plan import Plan, side_by_side
from table import Table, marked

TENANTS = 1_000
WAITERS_PER_TENANT = 5
MOST_GRANT_RATIO = 2
MOST_IDLE_SHARE = 0.05
# A server under callgrind has time for a grant in each step of this bucket.
PACED = "1 10ms BURST 1 WAIT 1h"

# It brings about one grant, and keeps the number of waiters as it was.
Step = Callable[[], None]


def served_by_time(crowd: Crowd, waiters: int, template: str) -> Step:
    tenants = itertools.cycle(range(TENANTS))

    def step() -> None:
        crowd.send(crowd.next_granted(), words(template, tenant=next(tenants)))

    for member in range(waiters):
        crowd.send(member, words(template, tenant=next(tenants)))
    # Those who were served while the others arrived must join again.
    while crowd.granted or crowd.waiting() < waiters - 1:
        step()
    return step


def served_by_holders(crowd: Crowd, waiters: int, keys: int, take: str, give_back: str) -> Step:
    names = itertools.count()
    name_of: dict[int, int] = {}

    def join(member: int, *first: Call) -> None:
        name_of[member] = next(names)
        crowd.send(member, *first, words(take, key=member % keys, name=name_of[member]))

    def step() -> None:
        member = holders.popleft()
        join(member, words(give_back, key=member % keys, name=name_of[member]))
        holders.append(crowd.next_granted())

    for member in range(waiters + keys):
        join(member)
    holders = deque(crowd.next_granted() for _ in range(keys))
    crowd.await_waiting(waiters)
    return step


def one_limiter(crowd: Crowd, waiters: int) -> Step:
    return served_by_time(crowd, waiters, f"RL.BUCKET k {PACED}")


def full_shared_limit(crowd: Crowd, waiters: int) -> Step:
    call = f"RL.ALL tenant:{{tenant}} 'BUCKET 1000 1h WAIT 1h' shared 'BUCKET {PACED}'"
    return served_by_time(crowd, waiters, call)


def full_tenant_limits(crowd: Crowd, waiters: int) -> Step:
    take = "RL.RESERVE r{name} 1h tenant:{key} 'FIXED 1 1h WAIT 2h' shared 'FIXED 100000 1h WAIT 2h'"
    give_back = "RL.SETTLE r{name} tenant:{key} 0 shared 0"
    return served_by_holders(crowd, waiters, waiters // WAITERS_PER_TENANT, take, give_back)


def one_lock(crowd: Crowd, waiters: int) -> Step:
    return served_by_holders(crowd, waiters, 1, "RL.LOCK k {name} 1h WAIT 1h", "RL.RELEASE k {name}")


# Each has its set-up, and says whether a timer makes its grants.
QUEUES: dict[str, tuple[Callable[[Crowd, int], Step], bool]] = {
    "One limiter, served by time": (one_limiter, True),
    "Tenants that wait for a shared limit, served by time": (full_shared_limit, True),
    "Tenants that wait for their own limits, served by refunds": (full_tenant_limits, False),
    "One lock, served by releases": (one_lock, False),
}


def grant_table(plan: Plan) -> Table:
    sizes, grants = ([5, 50], 10) if plan.is_quick else ([5, TENANTS * WAITERS_PER_TENANT], 300)

    def instructions_per_grant(name: str, waiters: int) -> float:
        set_up, is_timed = QUEUES[name]
        with (
            under_callgrind(plan.first_program, counts_timers=is_timed) as count,
            crowd_of(count.driver, waiters + waiters // WAITERS_PER_TENANT) as crowd,
        ):
            step = set_up(crowd, waiters)
            start, granted_before = count(), count.driver.info("rl", "rl_wait_grants")
            for _ in range(grants):
                step()
            # Time goes on serving waiters while the meter is read, so the server's count is the true one.
            granted = count.driver.info("rl", "rl_wait_grants") - granted_before
            return (count() - start) / granted

    def row(name: str) -> list[str]:
        few, many = (instructions_per_grant(name, waiters) for waiters in sizes)
        return [
            name,
            f"{few:,.0f}",
            f"{many:,.0f}",
            marked(f"{many / few:.2f}", many / few > MOST_GRANT_RATIO),
        ]

    header = ["Instructions for a grant", *(f"{waiters:,} waiters" for waiters in sizes), "Ratio"]
    return Table(header, side_by_side(row, QUEUES))


def idle_share(driver: Driver, queues: int, readers: int, seconds: float) -> float:
    driver.send([["RL.LOCK", "0", f"{reader:036}", "1h", "SHARED"] for reader in range(readers)])
    driver.send([["COPY", "0", str(queue)] for queue in range(1, queues)])
    with waiting(driver, [["RL.LOCK", str(queue), "writer", "1h", "WAIT", "1h"] for queue in range(queues)]):
        return core_share(driver, seconds)


def idle_table(plan: Plan) -> Table:
    table = Table(["Share of a core", *plan.programs])
    seconds, sizes = (0.2, [(20, 100)]) if plan.is_quick else (3, [(200, 1_000), (10_000, 1)])
    for queues, readers in sizes:
        row = [f"{queues:,} idle queues, on locks with {readers:,} reader{'s' * (readers > 1)} each"]
        for program in plan.programs.values():
            with native(program, "hz 10") as driver:
                share = idle_share(driver, queues, readers, seconds)
            row.append(marked(f"{share:.1%}", share >= MOST_IDLE_SHARE))
        table.rows.append(row)
    return table
