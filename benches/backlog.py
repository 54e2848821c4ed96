"""How waiting scales: what a large backlog takes, and for how long it can stall the server."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import servers
from crowd import await_waiters, blocked, waiting
from driver import Call, Driver, cpu_us, native, words
from plan import Plan
from table import Table

# The windows of all waiters end this long after the first has arrived.
TIME_TO_ARRIVE_S = 6
# Either limit is full when the other has room, so the whole backlog keeps moving between them.
BUSY_LIMITS = "a 'BUCKET 1 3ms BURST 1' b 'FIXED 2 7ms'"
BUSY_CHOICES = " ".join(f"{name} 'BUCKET 1 10ms BURST 1 CHOICE {name}'" for name in "abc")

# These are the results of one situation, by what was measured.
Figures = dict[str, str]


def longest_stall_ms(driver: Driver, start: Call) -> float:
    """Gives the most CPU time that the server spends between two answers, while its waiters leave."""
    meter, longest_us = cpu_us(driver.server), 0.0
    calls = [start, ["INFO", "rl"]]
    while True:
        before_us = meter()
        report = driver.send(calls)[-1]
        longest_us = max(longest_us, meter() - before_us)
        calls = calls[-1:]
        if b"rl_waiters:0\r" in report:
            break
    return longest_us / 1_000


def core_share(driver: Driver, seconds: float) -> float:
    meter = cpu_us(driver.server)
    start_us, start_s = meter(), time.monotonic()
    time.sleep(seconds)
    return (meter() - start_us) / 1e6 / (time.monotonic() - start_s)


@contextmanager
def at_own_keys(driver: Driver, count: int) -> Iterator[float]:
    """Blocks one call at each key, and gives the Unix time at which all windows end."""
    ends_at_s = time.time() + TIME_TO_ARRIVE_S * count / 10_000 + 0.5
    driver.send([["SET", str(key), "1", "PXAT", str(int(ends_at_s * 1_000))] for key in range(count)])
    with waiting(driver, [["RL.FIXED", str(key), "1", "1h", "WAIT", "1h"] for key in range(count)]):
        yield ends_at_s


def windows_end(driver: Driver, count: int) -> Figures:
    with at_own_keys(driver, count) as ends_at_s:
        share = core_share(driver, count / 10_000)
        time.sleep(max(0, ends_at_s - time.time() - 0.1))
        stall_ms = longest_stall_ms(driver, ["PING"])
    return {"Share of a core while idle": f"{share:.1%}", "Stall when all windows end": f"{stall_ms:.1f} ms"}


def commit(driver: Driver, count: int) -> Figures:
    driver.run("RL.IDEM", "k", "1h", "OWNER", "first", "LEASE", "1h")
    with waiting(driver, [words("RL.IDEM k 1h OWNER {n} WAIT 1h", n=n) for n in range(count)]):
        stall_ms = longest_stall_ms(driver, ["RL.COMMIT", "k", "first", "RESULT", "paid"])
    return {"Stall at the commit": f"{stall_ms:.1f} ms"}


class Backlog:
    """Calls that one connection has queued. Each has another WAIT."""

    numbers = itertools.count()

    def __init__(self, driver: Driver, template: str, tenants: int = 1) -> None:
        self.driver = driver
        self.tenants = tenants
        # Splitting the words once keeps the client quicker than the server.
        self.template = words(template.replace("{", "<").replace("}", ">"))
        self.inbox = b""
        self.cursor = 0

    def call(self, number: int) -> Call:
        tenant, wait = str(number % self.tenants), f"{900_000 + number}s"
        return [
            word.replace("<n>", str(number)).replace("<wait>", wait).replace("<tenant>", tenant)
            for word in self.template
        ]

    def add(self, count: int) -> None:
        for reply in self.driver.send([self.call(next(self.numbers)) for _ in range(count)]):
            if reply[1] == b"queued":
                self.inbox = reply[2]

    def renew(self) -> None:
        """Collects the calls that have been granted, and queues as many new ones."""
        self.cursor, tags = self.driver.run("RL.INBOX", "k", self.inbox, str(self.cursor), "1s")
        if any(reply[0] != 1 for reply in self.driver.send([self.call(int(tag)) for tag in tags])):
            raise ValueError("a queued call was refused")
        self.add(len(tags))


def grant_us(backlog: Backlog, count: int, seconds: float) -> float:
    driver = backlog.driver
    meter = cpu_us(driver.server)
    while (missing := count - int(driver.info("rl", "rl_waiters"))) > 2:
        backlog.add(min(missing, 1_000))
        backlog.renew()
    start_us, granted, ends_at_s = meter(), driver.info("rl", "rl_wait_grants"), time.monotonic() + seconds
    while time.monotonic() < ends_at_s:
        backlog.renew()
    return (meter() - start_us) / (driver.info("rl", "rl_wait_grants") - granted)


def grant_cost(template: str) -> Callable[[Driver, int], Figures]:
    def measure(driver: Driver, count: int) -> Figures:
        backlog = Backlog(driver, template)
        few_us, many_us = (grant_us(backlog, size, count / 50_000) for size in (100, count))
        return {"A grant": f"{many_us:.0f} µs", "A grant with only 100 waiters": f"{few_us:.0f} µs"}

    return measure


def tenants_grant_cost(has_own_limits: bool) -> Callable[[Driver, int], Figures]:
    def measure(driver: Driver, count: int) -> Figures:
        figures = {}
        for tenants in (count // 10, 10):
            # Together, the tenants' own limits allow a little less than the shared ones.
            own = f"own:{{tenant}} 'FIXED 1 {4 * tenants}ms'" if has_own_limits else ""
            driver.send(
                [["SET", f"own:{tenant}", "1", "PX", str(4 * tenant + 4)] for tenant in range(tenants)]
            )
            shared = BUSY_LIMITS.replace("BURST 1", "BURST 1 TENANT t{tenant}")
            backlog = Backlog(driver, f"RL.ALL {own} {shared} '{INBOX}'", tenants)
            figures[f"A grant with {tenants:,} tenants"] = (
                f"{grant_us(backlog, count, count / 50_000):.0f} µs"
            )
            with blocked(driver, [["RL.INBOX", "k", backlog.inbox, str(backlog.cursor), "0"]]):
                await_waiters(driver, 0)
            driver.run("FLUSHALL")
        return figures

    return measure


def demotion(driver: Driver, count: int) -> Figures:
    driver.run("RL.FIXED", "k", "1", "1h")
    driver.send([["RL.FIXED", "k", "1", "1h", "WAIT", "9h", "INBOX", str(n), "1"] for n in range(count)])
    if driver.info("rl", "rl_waiters") != count:
        raise ValueError("some inboxes have closed already")
    stall_ms = longest_stall_ms(driver, ["REPLICAOF", "127.0.0.1", str(servers.free_port())])
    return {"Stall when the node becomes a replica": f"{stall_ms:.1f} ms"}


def idle_backlog(template: str) -> Callable[[Driver, int], Figures]:
    def measure(driver: Driver, count: int) -> Figures:
        driver.send([words("RL.FIXED k 1 1h"), words("RL.LOCK lock holder 1h")])
        before = driver.info("memory", "used_memory")
        backlog = Backlog(driver, template)
        backlog.add(count)
        size = (driver.info("memory", "used_memory") - before) / count
        with blocked(driver, [["RL.INBOX", "k", backlog.inbox, "0", "5s"]]):
            share = core_share(driver, count / 50_000)
            stall_ms = longest_stall_ms(driver, ["CLIENT", "KILL", "TYPE", "normal"])
        return {
            "Memory for each": f"{size:,.0f} bytes",
            "Share of a core while idle": f"{share:.1%}",
            "Stall when their process dies": f"{stall_ms:.1f} ms",
        }

    return measure


INBOX = "WAIT {wait} INBOX web-1:0123456789abcdef {n}"
# Each situation has its number of waiters, and its measurement.
SITUATIONS: dict[str, tuple[int, Callable[[Driver, int], Figures]]] = {
    "queued at a full limiter": (100_000, idle_backlog(f"RL.FIXED k 1 1h {INBOX}")),
    "queued reservations, with a lock and two limits": (
        100_000,
        idle_backlog(f"RL.RESERVE r:{{n}} 1h lock 'LOCK 1m' k 'FIXED 1 1h' b 'SLIDE 9 1m' '{INBOX}'"),
    ),
    "queued at a busy limiter": (100_000, grant_cost(f"RL.BUCKET k 1 3ms BURST 1 {INBOX}")),
    "queued, each with its own key and two busy limits": (
        100_000,
        grant_cost(f"RL.ALL user:{{n}} 'FIXED 9 1h' {BUSY_LIMITS} '{INBOX}'"),
    ),
    "queued, each with three choices": (100_000, grant_cost(f"RL.ALL {BUSY_CHOICES} '{INBOX}'")),
    "queued by tenants at two busy limits": (100_000, tenants_grant_cost(has_own_limits=False)),
    "queued by tenants that each have a limit too": (100_000, tenants_grant_cost(has_own_limits=True)),
    "queued, each in an inbox of its own": (106_000, demotion),
    "blocked, each at its own key": (10_000, windows_end),
    "blocked duplicates of one request": (10_000, commit),
}


def backlog_table(plan: Plan) -> Table:
    table = Table(["Waiters", "Measured", "Result"], text_columns=2)
    for name, (full_count, measure) in SITUATIONS.items():
        count = full_count // 50 if plan.is_quick else full_count
        with native(plan.first_program, "hz 10") as driver:
            figures = measure(driver, count)
        for index, figure in enumerate(figures.items()):
            table.rows.append([f"{count:,} {name}" if index == 0 else "", *figure])
    return table
