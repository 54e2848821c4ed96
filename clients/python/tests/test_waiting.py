"""Limits that wait, and slots."""

import asyncio
import threading

import pytest
import redis
import redis.asyncio
from helpers import either_rl, inside, result, soon
from servers import eventually

from redis_rl import RL, LeaseLost, RateLimited, Unavailable, rules
from redis_rl._transport.pool import shares_of

SLOT_AND_TOKENS = {"{t}slots": rules.lock(0.9), "{t}tokens": rules.fixed(1_000, "1h", cost=400)}


def waiting(server, key):
    return (server.run("RL.INFO", key) or {}).get(b"waiting", 0)


@pytest.mark.parametrize("options", [{}, {"max_connections": 1}])
def test_each_rule_waits_only_for_its_own_time(server, options):
    rl = RL(redis.Redis.from_url(server.url, **options), when_down="refuse")
    limits = {"second": rules.slide(1, 0.2, wait=60), "day": rules.fixed(2, "1d")}
    assert [bool(rl.all(limits)) for _ in range(3)] == [True, True, False]
    assert [bool(rl.bucket("b", 1, 0.2, wait=60)) for _ in range(2)] == [True, True]
    assert [bool(rl.fixed("f", 1, "1d", wait="1h")) for _ in range(2)] == [True, False]
    rl.try_lock("slot", "dead", 0.2, id="1")
    with rl.reserve({"slot": rules.lock(wait=60)}) as reservation:
        assert reservation.fences["slot"] == rl.info("slot")["holders"][0]["fence"]


@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_a_slot_is_renewed_and_given_back_with_the_settlement(server, library):
    server.run("CONFIG RESETSTAT")
    async with either_rl(library, library.Redis.from_url(server.url)) as rl:
        with pytest.raises(KeyError):
            async with inside(library, rl.reserve(SLOT_AND_TOKENS)) as reservation:
                reservation.report("{t}tokens", 100)
                await soon(
                    "its lease is past", lambda: (server.info("cmdstat_rl.extend") or {}).get("calls", 0) > 3
                )
                with pytest.raises(RateLimited):
                    async with inside(library, rl.reserve(SLOT_AND_TOKENS)):
                        pytest.fail("it ran")
                reservation.check()
                raise KeyError
        assert (await result(rl.info("{t}slots")), (await result(rl.info("{t}tokens")))["used"]) == (
            None,
            100,
        )


@pytest.mark.parametrize("lease", [0.3, "1h"], ids=["a renewal", "the release"])
def test_the_loss_of_a_slot_is_reported_by(rl, server, lease):
    told = threading.Event()
    with (
        pytest.raises(LeaseLost),
        rl.reserve({"a": rules.lock("1h"), "b": rules.lock(lease)}, on_lost=told.set),
    ):
        server.run("DEL", "b")
        eventually("a renewal has found it", lambda: lease == "1h" or told.is_set())
    eventually("the holder is told", told.is_set)
    assert rl.info("a") is None


def test_a_wrong_cost_does_not_keep_the_slot(rl):
    with pytest.raises(redis.ResponseError, match="cost"), rl.reserve(SLOT_AND_TOKENS) as reservation:
        reservation.report("{t}tokens", 2.5)
    assert rl.info("{t}slots") is None


def test_a_slot_is_refused_in_an_outage_even_where_limits_pass(own_server):
    rl = RL(redis.Redis.from_url(own_server.url), when_down="allow")
    own_server.run("CONFIG SET", "min-replicas-to-write", 1)
    assert rl.slide("k", 0, 1, wait=60).unchecked
    with pytest.raises(Unavailable), rl.reserve(SLOT_AND_TOKENS):
        pytest.fail("it ran")


async def test_async_functions_on_a_blocking_client_join_the_queue_in_order(server):
    client, order = redis.Redis.from_url(server.url), []
    rl = RL(client, when_down="refuse")

    @rl.limit("k", rules.lock("1h", wait=60))
    async def work(number):
        order.append(number)

    rl.try_lock("k", "holder", "1h", id="1")
    tasks = []
    # More than the threads that an executor has by default.
    for number in range(40):
        tasks.append(asyncio.create_task(work(number)))
        await soon("it waits", lambda: waiting(server, "k") == len(tasks))
    tasks[3].cancel()
    await soon("it has left the queue", lambda: waiting(server, "k") == 39)
    await asyncio.wait([tasks[3]])
    assert not shares_of(rl._commands._io, client).get().nodes[""].is_unreachable
    rl.release("k", "holder")
    await asyncio.wait(tasks)
    assert order == [number for number in range(40) if number != 3] and rl.info("k") is None


async def test_their_renewals_do_not_queue_behind_new_calls(server):
    stuck, renewed = threading.Event(), threading.Event()

    class SlowForNewCalls(redis.Redis):
        def execute_command(self, command, *words, **options):
            if command == "RL.ALL":
                stuck.wait()
            elif command == "RL.EXTEND":
                renewed.set()
            return super().execute_command(command, *words, **options)

    rl = RL(SlowForNewCalls(port=server.port), when_down="refuse")

    @rl.limit("rate", "FIXED 99 1m")
    async def new_call():
        pass

    @rl.idempotent("k", 60, lease=0.9)
    async def pay():
        flood = asyncio.gather(*(new_call() for _ in range(90)))
        try:
            await soon("the lease is renewed", renewed.is_set)
        finally:
            stuck.set()
        return len(await flood)

    assert await pay() == 90
