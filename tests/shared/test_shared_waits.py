"""What docs/libraries.md promises under "Waiting"."""

import time
import uuid

from servers import eventually
from stage import HOUR_MS, KEY, SECOND, THIRD, scenario

LOCK = {"key": KEY, "lease_ms": HOUR_MS, "wait_ms": HOUR_MS}
LIMIT = {"key": KEY, "limit": 1, "window_ms": HOUR_MS, "wait_ms": 2 * HOUR_MS}


def queue_up(stage, send, do, calls):
    steps = []
    for fields in calls:
        steps.append(send(do, **fields))
        stage.await_waiters(len(steps))
    # A call whose `queued` is lost has not begun to wait, as far as its library knows.
    eventually(
        "each is known to wait",
        lambda: max(len(stage.proxy.queued_replies), stage.home.info("blocked_clients")) >= len(steps),
    )
    return steps


@scenario(everywhere=True)
def test_a_backlog_waits_on_few_connections_sends_only_reads_and_delays_no_other_key(stage, connect):
    count = 300
    send = connect(timeout_ms=10_000)
    stage.run("RL.FIXED", KEY, count, "1h", "COST", count)
    calls_before = stage.calls("rl.fixed")
    refused_before = stage.home.info("rl_fixed_refused")
    backlog = [send("limit", **LIMIT | {"limit": count}) for _ in range(count)]
    stage.await_waiters(count)
    assert stage.home.info("blocked_clients") <= 1

    stage.run("RL.FIXED", SECOND, 1, "200ms")
    assert send("limit", **LIMIT | {"key": SECOND, "window_ms": 200}).value()["allowed"]
    stage.run("DEL", KEY)
    assert sorted(step.value()["remaining"] for step in backlog if step.value()["allowed"]) == [*range(count)]
    assert stage.calls("rl.fixed") - calls_before <= 2 * count + 3
    assert stage.home.info("rl_fixed_refused") == refused_before and stage.used(KEY) == count


@scenario(with_program=True)
def test_a_wait_keeps_its_place_across_a_cut(stage, connect):
    send = connect()
    stage.run("RL.LOCK", KEY, "ann", "1h")
    first, second = queue_up(stage, send, "lock", [LOCK, LOCK])
    calls_before = stage.calls("rl.lock") + stage.calls("rl.inbox")
    stage.proxy.cut()
    eventually("the player is back", lambda: stage.calls("rl.lock") + stage.calls("rl.inbox") > calls_before)
    eventually("both wait again", lambda: stage.describe(KEY)["waiting"] == 2)
    stage.run("RL.RELEASE", KEY, "ann")
    first.started()
    assert "started" not in second.events
    first.end().value()
    second.started()


@scenario()
def test_an_urgent_call_goes_first(stage, connect):
    send = connect()
    stage.run("RL.LOCK", KEY, "ann", "1h")
    batch, plain, urgent = queue_up(
        stage, send, "lock", [LOCK | {"priority": -1}, LOCK, LOCK | {"priority": 5}]
    )
    stage.run("RL.RELEASE", KEY, "ann")
    for step in [urgent, plain, batch]:
        step.started().end().value()


@scenario(everywhere=True)
def test_a_queued_call_outlasts_an_outage_and_a_lost_collection_and_is_charged_once(stage, connect):
    send = connect("allow")
    stage.run("RL.FIXED", KEY, 5, "1h", "COST", 5)
    [step] = queue_up(stage, send, "limit", [LIMIT | {"limit": 5}])
    stage.proxy.go_down()
    eventually("the library has tried a few times", lambda: stage.proxy.refused >= 3)
    stage.proxy.reset()
    eventually(
        "it waits again", lambda: stage.home.info("blocked_clients") == stage.home.info("rl_waiters") == 1
    )
    stage.proxy.lose_reply_to("RL.FIXED")
    stage.run("DEL", KEY)
    assert step.value() == {"allowed": True, "remaining": 4, "unchecked": False}
    assert stage.used(KEY) == 1


@scenario()
def test_only_at_its_deadline_does_an_outage_decide_a_queued_call(stage, connect):
    send = connect("allow", timeout_ms=500)
    stage.run("RL.FIXED", KEY, 1, "1h")
    # It fits by its own limit, and so waits behind a larger call for all of its time.
    tag = uuid.uuid4().hex
    stage.run("RL.FIXED", KEY, 9, "1h", "COST", 9, "WAIT", "2h", "INBOX", "other", tag)
    step = send("limit", **LIMIT | {"limit": 9, "wait_ms": 1_500})
    stage.await_waiters(2)
    eventually("the inbox is read", lambda: stage.home.info("blocked_clients") == 1)
    stage.proxy.go_down()
    assert step.value()["unchecked"]
    stage.run("RL.CANCEL", KEY, "other", tag)


@scenario(with_program=True)
def test_a_wait_that_runs_out_is_a_refusal_and_may_be_longer_than_the_timeout(stage, connect):
    send = connect(timeout_ms=700)
    stage.run("RL.LOCK", KEY, "ann", "1h")
    started_s = time.monotonic()
    send("lock", **LOCK | {"wait_ms": 1_500}).fails("refused")
    stage.await_waiters(0)
    assert time.monotonic() - started_s >= 1.49 and stage.describe(KEY)["holder_count"] == 1


@scenario(cancels=True, with_program=True)
def test_a_cancelled_wait_leaves_its_queue_and_is_not_granted(stage, connect):
    send = connect()
    stage.run("RL.LOCK", KEY, "ann", "1h")
    cancelled, staying = queue_up(stage, send, "lock", [LOCK, LOCK])
    cancelled.cancel().fails("cancelled")
    stage.await_waiters(1)
    stage.run("RL.RELEASE", KEY, "ann")
    staying.started().end().value()
    assert not stage.run("EXISTS", KEY)


@scenario()
def test_a_lease_that_has_gone_before_it_is_collected_is_asked_for_again(stage, connect):
    send = connect(timeout_ms=10_000)
    stage.run("RL.LOCK", SECOND, "ann", "1h")
    rules = [
        {"key": THIRD, "limit": 9, "window_ms": HOUR_MS, "cost": 4},
        {"key": SECOND, "lease_ms": HOUR_MS},
    ]
    [step] = queue_up(stage, send, "reserve", [{"rules": rules, "wait_ms": HOUR_MS}])
    stage.run("EVAL", "redis.call('RL.RELEASE', KEYS[1], 'ann') redis.call('DEL', KEYS[1])", 1, SECOND)
    step.started()
    assert stage.describe(SECOND)["holder_count"] == 1
    eventually("the first charge is given back", lambda: stage.used(THIRD) == 4)


@scenario()
def test_a_duplicate_waits_for_the_result(stage, connect):
    send = connect()
    first = send("once", key=KEY, lease_ms=HOUR_MS).started()
    [duplicate] = queue_up(stage, send, "once", [LOCK])
    first.end(result="paid")
    assert duplicate.value() == "paid" and "started" not in duplicate.events


@scenario()
def test_a_full_queue_never_passes(stage, connect):
    send = connect("allow")
    stage.run("RL.FIXED", KEY, 1, "1h")
    stage.run("CONFIG", "SET", "rl.max-waiters", 0)
    assert "WAITFULL" in send("limit", **LIMIT).fails("unavailable")


@scenario(everywhere=True)
def test_a_user_who_may_not_read_an_inbox_is_told_the_cure(stage, connect):
    stage.add_user("-rl.inbox")
    send = connect("allow", user="app", password="secret")
    stage.run("RL.LOCK", KEY, "ann", "1h")
    text = send("lock", **LOCK).fails("other")
    assert "rl.inbox" in text and "the rights that the manual lists" in text
    stage.await_waiters(0)
