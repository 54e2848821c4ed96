"""Labels, replicas, remembered refusals, errors that keep a claim, and serializers."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from decimal import Decimal
from uuid import uuid4

import pydantic
import pytest
import redis
import redis.asyncio
import servers
from helpers import frozen, inside, result
from servers import eventually

from redis_rl import RL, AsyncRL, NotReplicated, RequestRefused, Serializer, rules
from redis_rl._transport.refusals import MAX_REMEMBERED


def connect(server, library=redis, **settings):
    return (RL if library is redis else AsyncRL)(
        library.Redis.from_url(server.url), when_down="allow", **settings
    )


@pytest.mark.parametrize(
    ("label", "shown"), [(None, f":{os.getpid()}:"), ("mailer", "mailer:"), ("é" * 99, "é" * 32 + ":")]
)
def test_info_shows_who_holds(server, label, shown):
    rl, long_key = connect(server, label=label), "k" * 300
    with rl.lock("l"), rl.once("o", 60), rl.reserve({long_key: rules.lock()}):
        owners = [rl.info(key)["holders"][0]["owner"] for key in ("l", long_key)] + [rl.info("o")["owner"]]
    assert all(owner[:-32].endswith(shown) for owner in owners) and len(set(owners)) == 3


@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_work_starts_only_once_a_replica_has_its_grant(own_server, library, caplog):
    def blocks(rl):
        slot_and_cost = {"slot": rules.lock("1h"), "cost": rules.fixed(9, "1h")}
        return [
            rl.lock("l", wait=0),
            rl.lock("w"),
            rl.once("o", 60),
            rl.page("p", 1, 0, 60, max_limit=1),
            rl.reserve(slot_and_cost),
        ]

    patient = connect(own_server, library, replicas=1, replica_timeout=60)
    hasty = connect(own_server, library, replicas=1, replica_timeout=0.05)
    with servers.replica_of(own_server) as replica:
        for block in blocks(patient):
            async with inside(library, block):
                assert replica.run("EXISTS", block.key)
        assert replica.run("GET", "o") == own_server.run("GET", "o")
        own_server.run("FLUSHALL")
        with frozen(replica):
            for block in blocks(hasty):
                with pytest.raises(NotReplicated, match="0 of 1"):
                    async with inside(library, block):
                        pytest.fail("it ran")
            assert own_server.run("EXISTS", "l", "w", "o", "slot") == 0
            assert (
                own_server.run("GET", "cost"),
                (await result(hasty.info("p")) or {}).get("claim_count", 0),
            ) == (b"0", 0)
            assert not (await result(hasty.fixed("rate", 1, 60))).unchecked
            own_server.run("RL.IDEM", "paid", 60, "OWNER", "ann")
            assert await result(hasty.commit("paid", "ann")) and "0 of 1 replicas" in caplog.text


def test_a_grant_after_a_wait_is_confirmed_too(own_server):
    rl = connect(own_server, replicas=1, replica_timeout=0.05)
    with servers.replica_of(own_server) as replica, ThreadPoolExecutor() as pool:
        own_server.run("RL.LOCK", "k", "holder", "1h")
        waiter = pool.submit(rl.try_lock, "k", "waiter", "1h", id="1", wait=60)
        eventually("it waits", lambda: rl.info("k")["waiting"])
        eventually(
            "the replica has all so far",
            lambda: own_server.info("slave0")["offset"] == own_server.info("master_repl_offset"),
        )
        with frozen(replica):
            own_server.run("RL.RELEASE", "k", "holder")
            assert isinstance(waiter.exception(), NotReplicated) and rl.info("k") is None


@pytest.mark.parametrize("settings", [{"replicas": -1}, {"replicas": "1"}, {"replica_timeout": 0}])
def test_a_wrong_setting_is_named(server, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        connect(server, **settings)


def test_a_flood_on_one_key_costs_redis_a_call_a_second(own_server):
    rl, started = connect(own_server, remember_refusals=True), time.monotonic()
    replies = [rl.slide("k", 1, "1h") for _ in range(5_000)]
    assert own_server.info("cmdstat_rl.slide")["calls"] <= 2 + time.monotonic() - started
    assert sum(map(bool, replies)) == 1 and replies[-1].retry_after_ms < replies[1].retry_after_ms
    assert rl.slide("k", 2, "1h") and rl.slide("other", 1, "1h")
    own_server.run("DEL", "k")
    assert rl.slide("k", 1, "1h", peek=True)
    eventually("the refusal is forgotten", lambda: rl.slide("k", 1, "1h"))


def test_a_refusal_is_not_remembered_past_its_end_nor_without_bound(server):
    rl = connect(server, remember_refusals=True)
    rl.ban("k", 0.2)
    assert not rl.all({"k": rules.fixed(1, "1h")})
    eventually("the ban has ended", lambda: rl.info("k") is None)
    assert rl.all({"k": rules.fixed(1, "1h")})
    memory, refusal = rl._commands._settings.refusals, rl.fixed("never", 0, 1)
    for number in range(MAX_REMEMBERED + 9):
        memory.note([number], time.monotonic(), refusal)
    assert len(memory._refusals) == MAX_REMEMBERED


def test_only_an_error_that_is_named_lets_the_work_run_again(rl):
    # Whoever has wrapped the named error may have done other work before.
    wrapped = RuntimeError()
    wrapped.__cause__ = KeyError()
    errors = [wrapped, KeyError()]

    @rl.idempotent("k", 60, lease=0.2, wait=60, release_on=KeyError)
    def charge():
        raise errors.pop()

    for expected in (KeyError, RuntimeError):
        with pytest.raises(expected):
            charge()
    with pytest.raises(RequestRefused, match="unknown"):
        charge()


def test_the_usual_types_of_a_payment_are_replayed(rl):
    at = datetime(2026, 1, 2, 3, 4, 5, 6, timezone.utc)
    payment = {
        "id": uuid4(),
        "amount": Decimal("9.90"),
        "items": [{"at": at, "due": at.date(), "seal": b"\xff"}],
    }
    payments = [payment]
    pay = rl.idempotent("k", 60)(lambda: payments.pop())
    assert [repr(pay()), repr(pay())] == [repr(payment)] * 2


def test_what_names_no_errors_fails_before_the_work(rl):
    with pytest.raises(TypeError):
        rl.once("k", 60, release_on=[TimeoutError])


def test_a_model_can_be_a_result(rl):
    class Payment(pydantic.BaseModel):
        cents: int

    @rl.idempotent("k", 60, serializer=Serializer(Payment.model_dump_json, Payment.model_validate_json))
    def pay(cents):
        return Payment(cents=cents)

    assert [pay(5), pay(6)] == [Payment(cents=5)] * 2
