"""What docs/libraries.md promises under "Outages" and "Remembered refusals"."""

import time

from servers import eventually
from stage import HOUR_MS, KEY, SECOND, scenario

LIMIT = {"key": KEY, "limit": 5, "window_ms": HOUR_MS}


def is_checked(send):
    ended = send("limit", **LIMIT).await_event("ended")
    return "value" in ended and not ended["value"]["unchecked"]


@scenario(everywhere=True)
def test_only_limits_pass_in_an_outage_and_only_if_the_user_allows_it(stage, connect):
    allowing, refusing = connect("allow"), connect("refuse")
    assert is_checked(allowing) and is_checked(refusing)
    stage.proxy.go_down()
    assert allowing("limit", **LIMIT).value() == {"allowed": True, "remaining": 0, "unchecked": True}
    refusing("limit", **LIMIT).fails("unavailable")
    for do in ["lock", "once", "page"]:
        allowing(do, key=SECOND, lease_ms=1_000).fails("unavailable")
    allowing("reserve", rules=[{"key": SECOND, "lease_ms": 1_000}]).fails("unavailable")
    stage.proxy.reset()
    eventually("calls are checked again", lambda: is_checked(allowing) and is_checked(refusing))


@scenario()
def test_a_full_server_is_an_outage_for_that_call_alone_and_a_wrong_key_is_none(stage, connect):
    send = connect("allow")
    stage.run("CONFIG", "SET", "maxmemory", 1)
    assert send("limit", **LIMIT).value()["unchecked"]
    stage.run("CONFIG", "SET", "maxmemory", 0)
    assert is_checked(send)
    stage.run("RPUSH", SECOND, "mine")
    assert "WRONGTYPE" in send("limit", **LIMIT | {"key": SECOND}).fails("other")


@scenario(everywhere=True)
def test_a_denial_never_passes(stage, connect, player):
    stage.add_user("-rl.fixed")
    for password in ["secret", "wrong"]:
        send = connect("allow", user="app", password=password)
        for wait in [{}, {}, {"wait_ms": 500}]:
            ended = send("limit", **LIMIT, **wait).await_event("ended")
            if password == "wrong" and player == "node-node-redis" and "value" in ended:
                # After a wrong login, this client goes on as the default user, whom the server judges.
                assert not ended["value"]["unchecked"]
            else:
                assert ended.get("error") in ("other", "unavailable"), ended


@scenario()
def test_a_silent_node_is_remembered_so_that_few_calls_go_to_it(stage, connect):
    send = connect("allow", timeout_ms=500)
    assert is_checked(send)
    stage.proxy.delay_replies_to("\r\n")
    eventually("a call passes", lambda: "value" in send("limit", **LIMIT).await_event("ended"))
    started_s = time.monotonic()
    assert all(send("limit", **LIMIT).value()["unchecked"] for _ in range(60))
    # Had each waited for its timeout, they would have taken twice as long.
    assert time.monotonic() - started_s < 15
    stage.proxy.reset()
    eventually("calls are checked again", lambda: is_checked(send))


@scenario()
def test_a_refusal_is_repeated_only_to_calls_of_its_priority(stage, connect):
    send = connect(remember_refusals=True)
    stage.run("RL.FIXED", KEY, 5, "1h", "COST", 5)
    before = stage.calls("rl.fixed")
    assert not any(send("limit", **LIMIT).value()["allowed"] for _ in range(30))
    assert stage.calls("rl.fixed") - before < 15
    stage.run("DEL", KEY)
    assert send("limit", **LIMIT, priority=1).value()["allowed"]
    eventually("the refusal is forgotten", lambda: send("limit", **LIMIT).value()["allowed"])
