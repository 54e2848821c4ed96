"""A sliding log with GRAIN, beside the exact log and the sliding window counter of `limits`."""

import bisect
import time
from dataclasses import dataclass

from cases import EVAL, Case, copy_first_key, key_name, reset
from driver import Driver, Meter, native, replicated_bytes, under_callgrind, words
from plan import Plan
from table import Table

LIMIT = 1_000_000
HOUR_MS = 3_600_000
GRAINS = 60
# An hour cannot be waited for, so the burst has a shorter window with as many grains.
BURST_LIMIT = 1_000
BURST_WINDOW_MS = 3_000


@dataclass(frozen=True)
class Window:
    name: str
    template: str
    # These calls leave in {key} what an hour of steady use would.
    history: list[str]

    def call(self, limit: int, window_ms: int) -> str:
        return self.template.format(
            key="{key}", limit=limit, ms=window_ms, seconds=window_ms // 1_000, grain_ms=window_ms // GRAINS
        )


def log_history(entries: int, option: str = "") -> list[str]:
    """Each hit has a longer window than the last, so each has a time of its own."""
    step_ms, cost = (HOUR_MS - HOUR_MS // GRAINS) // (entries - 1), LIMIT // 2 // entries
    windows_ms = [HOUR_MS // GRAINS + entry * step_ms for entry in range(entries)]
    return [f"RL.SLIDE {{key}} {LIMIT} {ms}ms COST {cost} {option}" for ms in windows_ms]


GRAINED = Window(
    "`RL.SLIDE` with `GRAIN 1m`",
    "RL.SLIDE {key} {limit} {ms}ms GRAIN {grain_ms}ms",
    log_history(GRAINS, "GRAIN 1m"),
)
WINDOWS = [
    GRAINED,
    Window("`RL.SLIDE`", "RL.SLIDE {key} {limit} {ms}ms", log_history(10_000)),
    Window(
        "`limits` sliding window counter",
        f"{EVAL['limits_counter']} {{key}}/-1 {{key}} {{limit}} {{seconds}} 1",
        [f"SET {{key}}/-1 {LIMIT // 2} PX {HOUR_MS}", f"SET {{key}} 1 PX {2 * HOUR_MS}"],
    ),
]


def most_in_a_window(driver: Driver, window: Window, window_ms: int) -> int:
    """Sends one hit, nothing until just before its window ends, and then as many as it can."""
    reset(driver)
    call, window_s = words(window.call(BURST_LIMIT, window_ms), key="k"), window_ms / 1_000
    driver.run(*call)
    time.sleep(window_s * 0.9)
    sent_s, answered_s, end_s = [], [], time.time() + window_s * 1.2
    while (now_s := time.time()) < end_s:
        reply = driver.run(*call)
        if (reply[0] if isinstance(reply, list) else reply) == 1:
            sent_s.append(now_s)
            answered_s.append(time.time())
    # A hit counts only if it surely fell in the window, on a server whose clock has whole ms.
    return max(
        bisect.bisect(answered_s, start_s + window_s - 0.001) - at for at, start_s in enumerate(sent_s)
    )


def grain_table(plan: Plan) -> Table:
    columns = ["Instructions", "Bytes a key", "Bytes replicated", "Most admitted in a window, of the limit"]
    table = Table([f"{LIMIT:,} an hour", *columns])
    with native(plan.first_program) as driver, under_callgrind(plan.first_program) as count:
        sent_bytes = replicated_bytes(driver, plan.first_program)
        meters: list[tuple[Driver, Meter]] = [(count.driver, count), (driver, sent_bytes)]
        for window in WINDOWS:
            case = Case(window.name, window.call(LIMIT, HOUR_MS))
            reset(driver)
            driver.send([words(call, key=key_name(0)) for call in window.history])
            keys = [key.decode() for key in driver.run("KEYS", f"{key_name(0)}*")]
            size = sum(map(driver.memory_usage, keys))
            saved = {key: (str(driver.run("PTTL", key)), driver.run("DUMP", key)) for key in keys}
            spent = []
            for measured, meter in meters:
                reset(measured)
                for key, (ttl_ms, dump) in saved.items():
                    measured.run("RESTORE", key, ttl_ms, dump)
                    copy_first_key(measured, key.removeprefix(key_name(0)))
                spent.append(case.measure(measured, meter, plan.is_quick))
            share = (
                most_in_a_window(driver, window, 1_000 if plan.is_quick else BURST_WINDOW_MS) / BURST_LIMIT
            )
            table.rows.append(
                [window.name, f"{spent[0]:,.0f}", f"{size:,}", f"{spent[1]:,.0f}", f"{share:.1%}"]
            )
    return table
