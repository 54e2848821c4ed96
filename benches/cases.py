"""The calls that are measured, ours and the alternatives'."""

import hashlib
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from driver import PIPELINE, Call, Driver, Meter, words
from limits.storage import RedisStorage
from redis.lock import Lock

KEYS = 500
ROUNDS = 8
# This is the time between two hits on a full log. The server must have time for a pipeline in it.
PACE_MS = 25
# As long as a UUID, and new in each round.
OWNER = "6f1c1b0e-5d0a-4c8e-9b1f-{round:012}"
RESULT = "r" * 64

COUNTER_LUA = b"""
local used = tonumber(redis.call('GET', KEYS[1]) or 0)
if used >= tonumber(ARGV[1]) then return 0 end
if redis.call('INCR', KEYS[1]) == 1 then redis.call('EXPIRE', KEYS[1], ARGV[2]) end
return 1
"""
SCRIPTS = {
    "counter": COUNTER_LUA,
    "limits_counter": RedisStorage.SCRIPT_ACQUIRE_SLIDING_WINDOW,
    "limits_moving": RedisStorage.SCRIPT_ACQUIRE_MOVING_WINDOW,
    "unlock": Lock.LUA_RELEASE_SCRIPT.encode(),
}


def evalsha(script: bytes) -> str:
    return f"EVALSHA {hashlib.sha1(script).hexdigest()} {2 if b'KEYS[2]' in script else 1}"


EVAL = {name: evalsha(script) for name, script in SCRIPTS.items()}


def key_name(number: int) -> str:
    """A name has 16 bytes."""
    return f"key:{number:012}"


def copy_first_key(driver: Driver, suffix: str = "") -> None:
    driver.send([["COPY", key_name(0) + suffix, key_name(key) + suffix] for key in range(1, KEYS)])


def reset(driver: Driver) -> None:
    driver.run("FLUSHALL")
    for script in SCRIPTS.values():
        driver.run("SCRIPT", "LOAD", script)


@dataclass(frozen=True)
class Case:
    """Templates take {key}, {round} from 1 on, and {offset}, which grows by 100 a round."""

    name: str
    call: str
    # The reply, or its first element. None where that changes from call to call.
    answer: object = 1
    # Sent to every key, unmeasured: once, and around each round.
    fill: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()

    def runs_on(self, driver: Driver) -> bool:
        return any(driver.run("COMMAND", "INFO", self.call.split()[0]))

    def calls(self, template: str, round_: int, keys: int = KEYS, **values: object) -> list[Call]:
        call = words(template, key="{key}", round=round_ + 1, offset=round_ * 100, **values)
        return [[word.replace("{key}", key_name(key)) for word in call] for key in range(keys)]

    def check(self, replies: list[Any]) -> None:
        for reply in replies:
            if self.answer is not None and (reply[0] if isinstance(reply, list) else reply) != self.answer:
                raise ValueError(f"{self.name} answered {reply!r}")

    def measure(self, driver: Driver, meter: Meter, is_quick: bool) -> float:
        """What one call adds to `meter`, on a server that has been reset."""
        # Only the module's keys change from round to round, and scripts are slow under callgrind.
        rounds = 1 if is_quick else 2 if self.call.startswith("EVALSHA") else ROUNDS
        if DELETE in self.before:
            # Bystanders keep the tables from shrinking and growing while keys come and go.
            driver.send(self.calls("SET {key}:other x EX 3600", 0))
        if self.fill:
            driver.send([self.calls(template, 0, 1)[0] for template in self.fill])
            copy_first_key(driver)
        spent = []
        for round_ in range(rounds + 1):
            for template in self.before:
                driver.send(self.calls(template, round_))
            calls = self.calls(self.call, round_)
            start = meter()
            replies = driver.send(calls)
            spent.append(meter() - start)
            self.check(replies)
            for template in self.after:
                driver.send(self.calls(template, round_))
        # The first round creates the keys.
        return sum(spent[1:]) / (rounds * KEYS)


@dataclass(frozen=True)
class FullLog(Case):
    """One pipeline's worth of sliding logs, each hit as soon as its oldest hit has left."""

    hits: int = 0

    def measure(self, driver: Driver, meter: Meter, is_quick: bool) -> float:
        window_ms = self.hits * PACE_MS
        # Long enough to fill and copy the log before its first hit leaves.
        first_ms = 10 * PACE_MS + self.hits * PACE_MS // 40
        filled_from = time.time()
        windows_ms = [first_ms + hit * PACE_MS for hit in range(self.hits)]
        leave_at: deque[float] = deque()
        for start in range(0, self.hits, PIPELINE):
            gone_ms = int((time.time() - filled_from) * 1_000)
            batch = [max(ms - gone_ms, 1) for ms in windows_ms[start : start + PIPELINE]]
            driver.send([self.calls(self.call, 0, 1, window=f"{ms}ms")[0] for ms in batch])
            leave_at.extend(time.time() + ms / 1_000 for ms in batch)
        copy_first_key(driver)

        # A log is compacted once in an eighth of its length, or in 32 hits. This takes that in.
        rounds = 1 if is_quick else max(self.hits // 8, 320)
        calls = self.calls(self.call, 0, PIPELINE, window=f"{window_ms}ms")
        # A hit may leave this much later than its window ends.
        merged_s = (window_ms // 10_000 + 1) / 1_000
        time.sleep(max(leave_at[0] - time.time(), 0))
        start_reading = meter()
        for _ in range(rounds):
            time.sleep(max(leave_at.popleft() + merged_s - time.time(), 0))
            self.check(driver.send(calls))
            leave_at.append(time.time() + window_ms / 1_000)
        return (meter() - start_reading) / (rounds * PIPELINE)


def full_log(limit: int) -> FullLog:
    return FullLog(
        f"`RL.SLIDE`, limit {limit:,}, log full", f"RL.SLIDE {{key}} {limit} {{window}}", hits=limit
    )


def refused(command: str, limit: int) -> Case:
    call = f"{command} {{key}} {limit} {{window}}"
    # Each hit has a longer window than the last, so each has a time of its own.
    fill = tuple(call.replace("{window}", f"{hit + 1}h") for hit in range(limit))
    return Case(f"`{command}`, refused", call.replace("{window}", "1h"), 0, fill=fill)


DELETE = "DEL {key}"
TAKE_LOCK = f"RL.LOCK {{key}} {OWNER} 30s ID 1"
CLAIM_REQUEST = f"RL.IDEM {{key}} 1d OWNER {OWNER}"
CLAIM_PAGE = f"RL.PAGE {{key}} 100 {{offset}} 1h MAXLIMIT 500 OWNER {OWNER}"
COMMIT = f"RL.COMMIT {{key}} {OWNER}"
PEER_LOCK = f"SET {{key}} {OWNER} NX PX 30000"

SET = Case("`SET key x PX n`", "SET {key} x PX 3600000", b"OK")
INCREX = Case("`INCREX` with `UBOUND`, `ENX`", "INCREX {key} UBOUND 10000 EX 3600 ENX", None)
FIXED = Case("`RL.FIXED`", "RL.FIXED {key} 10000 1h")
BUCKET = Case("`RL.BUCKET`", "RL.BUCKET {key} 1000 1d")
COUNTER_SCRIPT = Case("Lua: `GET`, `INCR`, `EXPIRE`", f"{EVAL['counter']} {{key}} 10000 3600")
MOVING_SCRIPT = Case(
    "Lua: `limits` moving window",
    f"{EVAL['limits_moving']} {{key}} 1800000000.123456 100 3600 1",
    # The script takes the time as an argument: these hits are old enough to leave.
    fill=(f"{EVAL['limits_moving']} {{key}} 1.123456 100 3600 100",),
)

THROTTLE = Case("`CL.THROTTLE`", "CL.THROTTLE {key} 9999 1 60", 0)
SHORT_LOG = full_log(100)
LONG_LOG = full_log(10_000)
REFUSALS = [refused("RL.FIXED", 1), refused("RL.BUCKET", 1), refused("RL.SLIDE", 100)]
ALL = Case(
    "`RL.ALL`, three rules",
    "RL.ALL {key}:a 'FIXED 10000 1h' {key}:b 'SLIDE 100 {round}h' {key}:c 'BUCKET 1000 1d'",
)
# The first choice and the common rule are the three rules of ALL.
CHOICES = Case(
    "`RL.ALL`, the same as the first of three choices",
    "RL.ALL {key}:a 'FIXED 10000 1h' "
    + " ".join(
        f"{{key}}:b{name} 'SLIDE 100 {{round}}h CHOICE {name}' {{key}}:c{name} 'BUCKET 1000 1d CHOICE {name}'"
        for name in "xyz"
    ),
)
LOCK = Case("`RL.LOCK`", TAKE_LOCK, before=(DELETE,))
RELEASE = Case("`RL.RELEASE`", f"RL.RELEASE {{key}} {OWNER} ID 1", before=(DELETE, TAKE_LOCK))
REQUEST_CLAIM = Case("`RL.IDEM`, claim", CLAIM_REQUEST, before=(DELETE,))
REQUEST_COMMIT = Case(
    "`RL.COMMIT`, 64-byte result", f"{COMMIT} RESULT {RESULT}", before=(DELETE, CLAIM_REQUEST)
)
PAGE = Case("`RL.PAGE`", "RL.PAGE {key} 100 {offset} 1h MAXLIMIT 500")
PAGE_CLAIM = Case("`RL.PAGE`, claim", CLAIM_PAGE, after=(COMMIT,))
PAGE_COMMIT = Case("`RL.COMMIT`, page", COMMIT, before=(CLAIM_PAGE,))

CASES = [
    SET,
    INCREX,
    FIXED,
    Case("`RL.FIXED`, first call of a window", FIXED.call, before=(DELETE,)),
    BUCKET,
    THROTTLE,
    SHORT_LOG,
    LONG_LOG,
    *REFUSALS,
    ALL,
    CHOICES,
    LOCK,
    RELEASE,
    REQUEST_CLAIM,
    REQUEST_COMMIT,
    PAGE,
    PAGE_CLAIM,
    PAGE_COMMIT,
    COUNTER_SCRIPT,
    MOVING_SCRIPT,
    Case("redis-py `Lock`: acquire (`SET NX`)", PEER_LOCK, b"OK", before=(DELETE,)),
    Case("redis-py `Lock`: release (Lua)", f"{EVAL['unlock']} {{key}} {OWNER}", before=(DELETE, PEER_LOCK)),
]
