"""What docs/libraries.md promises under "Leases"."""

from servers import eventually
from stage import HOUR_MS, KEY, SECOND, scenario

TOKENS = {"key": KEY, "limit": 1_000, "window_ms": HOUR_MS, "cost": 800}
SLOT = {"key": SECOND, "lease_ms": HOUR_MS}


@scenario(everywhere=True, with_program=True)
def test_a_lock_is_renewed_across_a_cut_and_released_however_its_work_ends(stage, connect):
    send = connect()
    lock = send("lock", key=KEY, lease_ms=1_500).started()
    assert lock.events["started"]["fence"] == stage.describe(KEY)["holders"][0][b"fence"]
    stage.proxy.cut()
    eventually("the first lease is over", lambda: stage.describe(KEY)["holders"][0][b"held_ms"] > 1_600)
    lock.end().value()
    assert not stage.run("EXISTS", KEY)
    send("lock", key=KEY, lease_ms=HOUR_MS).started().end("fail").fails("work")
    assert not stage.run("EXISTS", KEY)


@scenario(with_program=True)
def test_a_taken_lock_refuses_and_a_deleted_one_is_lost(stage, connect):
    send = connect()
    lock = send("lock", key=KEY, lease_ms=HOUR_MS).started()
    stage.run("RL.LOCK", SECOND, "ann", "1h")
    send("lock", key=SECOND, lease_ms=HOUR_MS).fails("refused")
    stage.run("DEL", KEY)
    lock.end().fails("lost")


@scenario()
def test_a_holder_is_told_of_a_loss_and_of_a_lease_that_nothing_confirms(stage, connect):
    send = connect()
    deleted = send("lock", key=KEY, lease_ms=900).started()
    stage.run("DEL", KEY)
    deleted.await_event("lost")
    cut_off = send("lock", key=SECOND, lease_ms=900).started()
    stage.proxy.go_down()
    cut_off.await_event("lost")


@scenario(everywhere=True)
def test_once_commits_even_if_that_reply_is_lost_and_a_duplicate_gets_the_result(stage, connect):
    send = connect()
    first = send("once", key=KEY, lease_ms=HOUR_MS).started()
    assert first.events["started"]["status"] == "new"
    send("once", key=KEY, lease_ms=HOUR_MS).fails("refused")
    stage.proxy.lose_reply_to("RL.COMMIT")
    assert first.end(result="paid").value() == "paid"
    duplicate = send("once", key=KEY, lease_ms=HOUR_MS)
    assert duplicate.value() == "paid" and "started" not in duplicate.events


@scenario()
def test_failed_work_runs_again_only_for_a_caller_that_asks_to_take_over(stage, connect):
    send = connect()
    send("once", key=KEY, lease_ms=900).started().end("fail").fails("work")
    send("once", key=KEY, lease_ms=HOUR_MS).fails("refused")
    eventually("the claim lapses", lambda: stage.describe(KEY)["status"] == "unknown")
    assert "unknown" in send("once", key=KEY, lease_ms=HOUR_MS).fails("refused")
    again = send("once", key=KEY, lease_ms=HOUR_MS, takeover=True).started()
    assert again.events["started"]["status"] == "recovered"


@scenario()
def test_work_that_says_it_has_done_nothing_frees_its_claim(stage, connect):
    send = connect()
    send("once", key=KEY, lease_ms=HOUR_MS).started().end("nothing_done").fails("work")
    assert not stage.run("EXISTS", KEY)
    send("once", key=KEY, lease_ms=HOUR_MS).started().end("release").value()
    assert not stage.run("EXISTS", KEY)


@scenario(everywhere=True)
def test_a_duplicate_filter_whose_reply_is_lost_fails_and_does_not_hear_done(stage, connect):
    send = connect(resends=True)
    assert [send("idem", key=SECOND).value() for _ in range(2)] == ["new", "done"]
    stage.proxy.lose_reply_to("RL.IDEM")
    send("idem", key=KEY).fails("unavailable")


@scenario()
def test_a_lock_is_entered_again_only_through_its_holder_while_that_holds_it(stage, connect):
    send = connect()
    lock = {"key": KEY, "lease_ms": HOUR_MS}
    outer = send("lock", **lock).started()
    send("lock", **lock).fails("refused")
    inner = send("lock", **lock, reenter=outer.id).started()
    assert inner.events["started"]["fence"] == outer.events["started"]["fence"]
    inner.end().value()
    outer.end().value()
    send("lock", **lock, reenter=outer.id).started()
    send("lock", **lock, reenter=outer.id).fails("refused")


@scenario()
def test_work_that_fails_after_its_lease_was_lost_keeps_its_claim(stage, connect):
    send = connect()
    claims = {how: send("once", key=KEY + how, lease_ms=900).started() for how in ("fail", "check")}
    stage.run("CLIENT", "PAUSE", HOUR_MS, "WRITE")
    for once in claims.values():
        once.await_event("lost")
    stage.run("CLIENT", "UNPAUSE")
    for how, once in claims.items():
        once.end(how).fails("work", "lost")
    send("close").value()
    assert all(stage.describe(KEY + how).get("status") in ("busy", "unknown") for how in claims)


@scenario(cancels=True)
def test_cancelled_work_keeps_its_claim_but_gives_its_lock_back(stage, connect):
    send = connect()
    send("once", key=KEY, lease_ms=HOUR_MS).started().cancel().fails("cancelled")
    send("lock", key=SECOND, lease_ms=HOUR_MS).started().cancel().fails("cancelled")
    send("close").value()
    assert stage.describe(KEY)["status"] == "busy" and not stage.run("EXISTS", SECOND)


@scenario()
def test_a_page_is_committed_or_released(stage, connect):
    send = connect()
    send("page", key=KEY, lease_ms=HOUR_MS).started().end("fail").fails("work")
    send("page", key=KEY, lease_ms=HOUR_MS).started().end().value()
    assert stage.describe(KEY)["next_offset"] == 10
    send("page", key=KEY, lease_ms=HOUR_MS).fails("refused")


@scenario(everywhere=True)
def test_a_reservation_settles_what_is_reported_and_frees_its_slot(stage, connect):
    send = connect()
    send("reserve", rules=[TOKENS, SLOT]).started().end("fail", costs={KEY: 100}).fails("work")
    assert (stage.used(KEY), stage.run("EXISTS", SECOND)) == (100, 0)
    send("reserve", rules=[TOKENS, SLOT]).started().end().value()
    assert (stage.used(KEY), stage.run("EXISTS", SECOND)) == (900, 0)
    send("reserve", rules=[TOKENS, SLOT]).fails("refused")


@scenario()
def test_work_that_outlasts_the_ttl_of_its_receipt_is_charged_its_real_cost(stage, connect):
    reservation = connect()("reserve", rules=[TOKENS | {"cost": 100}], ttl_ms=900).started()
    stage.run("SET", SECOND, "clock", "PX", 1_500)
    stage.await_gone(SECOND)
    reservation.end(costs={KEY: 900}).value()
    assert stage.used(KEY) == 900


@scenario(everywhere=True)
def test_a_commit_a_release_and_a_settlement_outlast_an_outage_and_closing_waits_for_them(stage, connect):
    send = connect()
    once = send("once", key="{t}once", lease_ms=HOUR_MS).started()
    lock = send("lock", key=SECOND, lease_ms=HOUR_MS).started()
    reservation = send("reserve", rules=[TOKENS]).started()
    stage.proxy.go_down()
    once.end(result="paid")
    lock.end()
    reservation.end(costs={KEY: 30})
    send("limit", key="{t}probe", limit=1, window_ms=HOUR_MS).fails("unavailable")
    eventually("the library has tried a few times", lambda: stage.proxy.refused >= 6)
    closing = send("close")
    stage.proxy.reset()
    closing.value()
    assert (stage.describe("{t}once")["status"], stage.run("EXISTS", SECOND), stage.used(KEY)) == (
        "done",
        0,
        30,
    )
    assert once.value() == "paid"


@scenario(cancels=True)
def test_a_call_that_is_cancelled_while_it_is_granted_is_given_back(stage, connect):
    # The question for replicas would be held up with the grant's reply.
    send = connect(replicas=0)
    calls = [
        ("RL.RESERVE", KEY, "reserve", {"rules": [TOKENS]}),
        ("RL.LOCK", SECOND, "try_lock", {"key": SECOND, "owner": "ann", "lease_ms": HOUR_MS}),
        ("RL.LOCK", SECOND, "lock", SLOT),
    ]
    for command, key, do, fields in calls:
        stage.proxy.delay_replies_to(command)
        step = send(do, **fields)
        eventually("it is granted", lambda key=key: stage.run("EXISTS", key))
        step.cancel().fails("cancelled")
        stage.proxy.reset()
        eventually("it is given back", lambda: not stage.used(KEY) and not stage.run("EXISTS", SECOND))


@scenario()
def test_a_weight_and_a_note_reach_the_server(stage, connect):
    send = connect()
    send("lock", key=KEY, lease_ms=HOUR_MS, permits=10, cost=6).started()
    send("lock", key=KEY, lease_ms=HOUR_MS, permits=10, cost=5).fails("refused")
    send("lock", key=KEY, lease_ms=HOUR_MS, permits=10, cost=11, wait_ms=HOUR_MS).fails("refused")
    send("once", key=SECOND, lease_ms=HOUR_MS, note="order 42 für Ann").started()
    assert stage.describe(SECOND)["note"] == "order 42 für Ann"
