"""The library and the module read durations and counts alike."""

import enum
import math
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
import redis

from redis_rl import rules
from redis_rl._durations import duration, lease_seconds

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
FORMS_OF_MS = {
    1: ["1ms", "1MS", "0.001", "1000us", "1000000ns", "1 millisecond"],
    2: ["1.5ms", "1500µs", "1ms 1us", "PT0.0015S"],
    300: ["0.30000000000000004", ".3", "300msec", "0.3s"],
    8_572: ["8.571428571428571", "8.571428571428571s"],
    30_000: ["30", "30.", "30sec", "30 SECONDS", "0.5m", "0:00:30", "PT30S"],
    MINUTE_MS: ["1m", "1m0s", "1min", "1MIN", "1 Minute", "PT1M", "pt1m", "P0Y0M0DT0H1M0S", "+1m"],
    90 * MINUTE_MS: [
        "1h30m",
        "1H30m",
        "1h 30m",
        "1 hour, 30 minutes",
        "1.5h",
        "1:30:00",
        "PT1H30M",
        "PT1.5H",
    ],
    2 * HOUR_MS: ["2 hours", "2hrs", "120m", "2h0m0s"],
    DAY_MS: ["1d", "1D", "1day", "P1D", "24:00:00"],
    36 * HOUR_MS: ["1.5d", "1d12h", "1 day, 12:00:00", "P1DT12H"],
    7 * DAY_MS: ["1w", "1 week", "P1W"],
    3_650 * DAY_MS: ["3650d"],
}
NOT_DURATIONS = [
    *[
        "",
        " ",
        "soon",
        "inf",
        "nan",
        "m",
        "P",
        "PT",
        "1x",
        "1 2",
        "1,000",
        "1e3",
        "1h30",
        "1h,",
        "1m1h",
        "1m1m",
    ],
    *["1.5h30m", "1:30", "\u0661", "1M", "1 M", "1h30M", "P1M", "1mo", "1 month", "1y", "P1Y"],
    *["0", "0s", "-1", "-1s", "1s ago", "-PT1S", "3651d", "9" * 400],
]


@pytest.mark.parametrize(("text", "ms"), [(text, ms) for ms, texts in FORMS_OF_MS.items() for text in texts])
def test_both_read_a_duration_alike(server, text, ms):
    assert server.run("RL.LOCK", "k", "ann", text)[3] == ms
    assert duration(lease_seconds(text)) == f"{ms}ms"


@pytest.mark.parametrize("text", NOT_DURATIONS, ids=lambda text: text[:10])
def test_both_refuse_what_is_no_duration(rl, server, text):
    with pytest.raises(redis.ResponseError, match="lease"):
        server.run("RL.LOCK", "k", "ann", text)
    with pytest.raises(ValueError) as raised:
        rl.lock("k", lease=text)
    assert repr(text) in str(raised.value)


def test_a_block_takes_these_forms_for_its_lease_and_its_wait(rl):
    with rl.lock("k", lease="1h30m", wait="PT1M"):
        assert HOUR_MS < rl.info("k")["holders"][0]["lease_ms"] <= 90 * MINUTE_MS


@pytest.mark.parametrize(
    "ten", [10.0, "10.0", "1e1", Decimal("1E+1"), Fraction(10), enum.IntEnum("N", {"TEN": 10}).TEN]
)
def test_a_whole_number_of_any_type_is_a_count(rl, ten):
    assert rl.bucket("b", ten, 60, cost=ten, burst=ten).remaining == 0
    assert rl.try_page("p", ten, ten, 60, max_limit=ten, repeats=ten, any_order=True).page == 2
    assert rl.try_lock("l", "ann", 60, id="1", permits=ten)
    with rl.reserve({"r": rules.fixed(99, "1h")}) as reservation:
        reservation.report("r", ten)
    assert rl.info("r")["used"] == 10


@pytest.mark.parametrize(
    "limit",
    [2.5, "1,000", -1.0, 1e16, 10**400, math.inf, math.nan, Decimal("2.5")],
    ids=lambda limit: str(limit)[:10],
)
def test_any_other_count_is_named_in_an_error(rl, limit):
    with pytest.raises(redis.ResponseError, match="limit must be"):
        rl.fixed("k", limit, 60)


def test_an_endless_or_negative_time_is_named_in_an_error(rl):
    with pytest.raises(ValueError, match="only a wait can be endless"):
        rl.fixed("k", 1, math.inf)
    with pytest.raises(ValueError, match="lease must be"):
        rl.lock("k", lease=math.inf)
    for wait in [-1, math.nan, timedelta(seconds=-1)]:
        with pytest.raises(ValueError, match="wait must be"):
            rl.try_lock("k", "ann", 60, id="1", wait=wait)


@pytest.mark.parametrize("tiny", [0.0004, 1e-9, timedelta(microseconds=30), "0.5ms", "0.0001"])
def test_a_lease_or_a_wait_under_a_millisecond_is_rounded_up(rl, tiny):
    with rl.page("p", 1, 0, 60, max_limit=1), rl.lock("held", wait=tiny):
        assert not rl.try_lock("held", "rival", 60, id="1", wait=tiny)
    assert duration(rl.lock("k", lease=tiny)._lease_s) == "1ms"


@pytest.mark.parametrize("tiny", [0.0004, 1e-9, timedelta(microseconds=30)])
def test_a_window_under_a_millisecond_is_rounded_up(rl, tiny):
    assert rl.fixed("k", 1, tiny).reset_after_ms == 1
    assert rl.try_lock("l", "ann", tiny, id="1", wait=-tiny).lease_ms == 1


@pytest.mark.parametrize("times", [{"lease": 0}, {"lease": -1}, {"lease": "3651d"}, {"wait": -1}])
def test_a_time_out_of_range_is_named(rl, times):
    for make_block in [lambda: rl.lock("k", **times), lambda: rl.once("k", 60, **times)]:
        with pytest.raises(ValueError, match=f"{next(iter(times))} must be"), make_block():
            pytest.fail("it ran")
