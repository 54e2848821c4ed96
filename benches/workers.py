"""Workers that share two limits: with WAIT, by polling, with PyrateLimiter and with Bottleneck."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import redis
from driver import native
from plan import Plan
from pyrate_limiter import Limiter, Rate, RedisBucket
from table import Table

WORKERS = 20
WORK_MS = 5
# Each is a number of requests and its window in ms. Both hold the workers up.
LIMITS = [(10, 100), (480, 5_000)]
RUN_MS = 15_000
# The short window is a tenth of the usual second, so this is a tenth of PyrateLimiter's default.
PYRATE_BUFFER_MS = 5

# It returns when the worker may send its request.
Acquire = Callable[[], None]
# For each worker, these are the times of its grants, in ms from the start.
Grants = list[list[float]]


def rules(option: str = "") -> list[str]:
    return [
        word for limit, ms in LIMITS for word in (f"vendor:{ms}", f"SLIDE {limit} {ms}ms {option}".strip())
    ]


@contextmanager
def by_waiting(client: Any) -> Iterator[Acquire]:
    def acquire() -> None:
        if client.execute_command("RL.ALL", *rules("WAIT 1m"))[0] != 1:
            raise TimeoutError("RL.ALL was not granted")

    yield acquire


@contextmanager
def by_polling(client: Any) -> Iterator[Acquire]:
    def acquire() -> None:
        while (reply := client.execute_command("RL.ALL", *rules()))[0] != 1:
            time.sleep(reply[3] / 1_000)

    yield acquire


@contextmanager
def by_pyrate(client: Any) -> Iterator[Acquire]:
    def acquire() -> None:
        if not limiter.try_acquire():
            raise TimeoutError("PyrateLimiter gave up")

    bucket = RedisBucket.init([Rate(limit, ms) for limit, ms in LIMITS], client, "vendor")
    with Limiter(bucket, buffer_ms=PYRATE_BUFFER_MS) as limiter:
        yield acquire


def in_threads(way: Callable[[Any], AbstractContextManager[Acquire]], port: int, run_ms: int) -> Grants:
    def work(acquire: Acquire) -> list[float]:
        grants_ms = []
        time.sleep(max(start - time.monotonic(), 0))
        while (time.monotonic() - start) * 1_000 < run_ms:
            acquire()
            grants_ms.append((time.monotonic() - start) * 1_000)
            time.sleep(WORK_MS / 1_000)
        return grants_ms

    with ExitStack() as stack, ThreadPoolExecutor(WORKERS) as pool:
        clients = [
            stack.enter_context(redis.Redis("127.0.0.1", port, socket_timeout=120)) for _ in range(WORKERS)
        ]
        for client in clients:
            client.ping()
        acquires = [stack.enter_context(way(client)) for client in clients]
        # A thread that began late would have fewer turns for that reason alone.
        start = time.monotonic() + 0.2
        return list(pool.map(work, acquires))


def in_bottleneck(port: int, run_ms: int) -> Grants:
    settings = {"port": port, "workers": WORKERS, "workMs": WORK_MS, "runMs": run_ms, "limits": LIMITS}
    command = ["node", str(Path(__file__).with_name("bottleneck.js")), json.dumps(settings)]
    grants: Grants = json.loads(subprocess.check_output(command, timeout=120))
    return grants


WAYS: dict[str, Callable[[int, int], Grants]] = {
    "`RL.ALL` with `WAIT`": partial(in_threads, by_waiting),
    "Polling `RL.ALL`": partial(in_threads, by_polling),
    "PyrateLimiter": partial(in_threads, by_pyrate),
    "Bottleneck": in_bottleneck,
}


def fits_at_ms(earlier_ms: list[float]) -> float:
    """Gives the first moment at which both limits have room after these grants."""
    return max((earlier_ms[-limit] + ms for limit, ms in LIMITS if len(earlier_ms) >= limit), default=0)


def most_grants(run_ms: int) -> int:
    ideal_ms: list[float] = []
    while (next_ms := fits_at_ms(ideal_ms)) < run_ms:
        ideal_ms.append(next_ms)
    return len(ideal_ms)


def figures(grants: Grants, calls: int, run_ms: int) -> list[str]:
    calls_per_request = calls / sum(map(len, grants))
    in_time = [[ms for ms in worker if ms < run_ms] for worker in grants]
    turns = [len(worker) for worker in in_time]
    all_ms = sorted(ms for worker in in_time for ms in worker)
    late_ms = [max(all_ms[at] - fits_at_ms(all_ms[:at]), 0) for at in range(LIMITS[0][0], len(all_ms))]
    p99_ms = statistics.quantiles(late_ms, n=100, method="inclusive")[-1]
    return [
        f"{calls_per_request:.2f}",
        f"{min(turns)} to {max(turns)}",
        f"{sum(turns) / most_grants(run_ms):.1%}",
        f"{statistics.median(late_ms):.1f}",
        f"{p99_ms:.1f}",
    ]


def worker_table(plan: Plan) -> Table:
    columns = ["Calls a request", "Turns", "Limit used", "Late, median ms", "Late, p99 ms"]
    table = Table([f"{WORKERS} workers", *columns])
    run_ms = 500 if plan.is_quick else RUN_MS
    for name, way in WAYS.items():
        with native(plan.first_program, "hz 10") as driver:
            grants = way(driver.server.port, run_ms)
            counts = [driver.server.info(f"cmdstat_{command}") for command in ("rl.all", "eval", "evalsha")]
        calls = sum(count["calls"] for count in counts if count)
        table.rows.append([name, *figures(grants, calls, run_ms)])
    return table
