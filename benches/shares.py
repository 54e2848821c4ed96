"""Three tenants with unequal weights and calls, who all want more than one limit of tokens gives."""

import itertools
import random
import time
from dataclasses import dataclass

from driver import Call, Driver, native, words
from plan import Plan
from table import Table

TOKENS_PER_S = 200_000
BURST = 4_000
RUN_S = 10
CALLS_WAITING = 50


@dataclass
class Tenant:
    name: str
    weight: int
    least_cost: int
    most_cost: int
    tokens: int = 0


def share_out(driver: Driver, tenants: list[Tenant], seconds: float) -> float:
    """Adds up each tenant's tokens, and gives the seconds in which they were granted."""
    tags, dice = itertools.count(), random.Random(0)
    waiting: dict[int, tuple[Tenant, int, Call]] = {}

    def send_for(tenant: Tenant) -> bytes:
        tag, cost = next(tags), dice.randint(tenant.least_cost, tenant.most_cost)
        sharing = f"TENANT {tenant.name} WEIGHT {tenant.weight}"
        call = words(
            f"RL.BUCKET k {TOKENS_PER_S} 1s BURST {BURST} COST {cost} {sharing} WAIT 1h INBOX p {tag}"
        )
        waiting[tag] = tenant, cost, call
        reply = driver.run(*call)
        if reply[1] != b"queued":
            raise ValueError("the limit has had room to spare")
        return bytes(reply[2])

    # The debt keeps everybody waiting until all have arrived.
    driver.run(*words(f"RL.BUCKET k {TOKENS_PER_S} 1s BURST {BURST} COST {TOKENS_PER_S // 2} FORCE"))
    *_, inbox = (send_for(tenant) for tenant in tenants * CALLS_WAITING)
    cursor, start_s = 0, None
    while start_s is None or time.monotonic() < start_s + seconds:
        cursor, granted = driver.run("RL.INBOX", "k", inbox, str(cursor), "1s")
        start_s = start_s or time.monotonic()
        for tag in granted:
            tenant, cost, call = waiting.pop(int(tag))
            tenant.tokens += cost * driver.run(*call)[0]
            send_for(tenant)
    return time.monotonic() - start_s


def share_table(plan: Plan) -> Table:
    tenants = [Tenant("small", 1, 10, 100), Tenant("large", 1, 500, 2_000), Tenant("mixed", 2, 10, 2_000)]
    with native(plan.first_program, "hz 10") as driver:
        seconds = share_out(driver, tenants, 0.3 if plan.is_quick else RUN_S)
    table = Table(["Tokens in a call", "Weight", "Share of the limit"])
    for tenant in tenants:
        share = tenant.tokens / (TOKENS_PER_S * seconds)
        table.rows.append(
            [f"{tenant.least_cost} to {tenant.most_cost:,}", str(tenant.weight), f"{share:.1%}"]
        )
    return table
