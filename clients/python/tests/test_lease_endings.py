"""Leases that end badly: lost, cancelled, unconfirmed, or in an outage."""

import asyncio

import pytest
import redis
import redis.asyncio
from helpers import async_rl, calls, either_rl, frozen, in_background, inside, result, soon
from servers import eventually

from redis_rl import RL, LeaseLost, Unavailable, rules

LIBRARIES = [redis, redis.asyncio]
COST = {"cost": rules.fixed(9, "1h", cost=5)}


def refuse_writes(server, refuses=True):
    server.run("CONFIG SET", "min-replicas-to-write", int(refuses))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("error", [LeaseLost, KeyError])
async def test_work_that_fails_after_its_lease_was_lost_keeps_the_claim(own_server, library, error):
    async with either_rl(library, library.Redis.from_url(own_server.url)) as rl:
        with pytest.raises(error):
            async with inside(library, rl.once("k", 60, lease=0.3, takeover=False)) as once:
                own_server.run("CLIENT", "PAUSE", 60_000, "WRITE")
                await soon("the lease is lost", lambda: once.lost)
                try:
                    once.check() if error is LeaseLost else {}["k"]
                finally:
                    own_server.run("CLIENT", "UNPAUSE")
                    # A late renewal confirms the lease again, which must not make the failure look clean.
                    await soon("a renewal gets through", lambda: not once.lost)
        assert (await result(rl.idem("k", 60, owner="retry", wait=60))).status == "unknown"


def test_a_settlement_is_given_up_when_its_receipt_ends(own_server, caplog):
    rl = RL(redis.Redis.from_url(own_server.url), when_down="refuse")
    with rl.reserve(COST, ttl=0.3) as reservation:
        reservation.report("cost", 2)
        refuse_writes(own_server)
    rl.close()
    assert "was not settled" in caplog.text and own_server.run("GET", "cost") == b"5"


@pytest.mark.parametrize("library", LIBRARIES)
async def test_closing_waits_for_the_commit_of_a_cancelled_task(own_server, library):
    async with either_rl(library, library.Redis.from_url(own_server.url)) as rl:

        @rl.idempotent("k", 60)
        async def pay():
            refuse_writes(own_server)
            return "paid"

        paying = asyncio.create_task(pay())
        await soon("the commit is refused", lambda: own_server.info("errorstat_NOREPLICAS"))
        paying.cancel()
        refuse_writes(own_server, False)
        await rl.aclose()
        assert own_server.run("RL.IDEM", "k", 60)[4] == b'"paid"'


GRANTING_CALLS = {
    "waiting try_lock": lambda rl: rl.try_lock("k", "ann", "1h", id="1", wait=60),
    "idem": lambda rl: rl.idem("k", "1h", owner="ann", lease="1h"),
    "try_page": lambda rl: rl.try_page("k", 1, 0, "1h", max_limit=1, owner="ann", lease="1h"),
    "try_reserve": lambda rl: rl.try_reserve("receipt", "1h", {"k": rules.lock("1h"), **COST}),
    "try_reserve without locks": lambda rl: rl.try_reserve("receipt", "1h", COST),
}


def holds_nothing(server):
    state = server.run("RL.INFO", "k") or {}
    is_held = any(state.get(name) for name in (b"holders", b"claims", b"status"))
    return not is_held and server.run("GET", "cost") in (None, b"0")


@pytest.mark.parametrize("kind", GRANTING_CALLS)
async def test_a_call_that_is_cancelled_as_it_is_granted_is_given_back(server, kind):
    async with async_rl(server) as rl:
        # The first lock asks whether there are replicas.
        async with rl.lock("first"):
            pass
        with frozen(server):
            task = asyncio.create_task(GRANTING_CALLS[kind](rl))
            for _ in range(20):
                await asyncio.sleep(0)
        # This blocks the loop, so the task cannot read its reply.
        eventually("it is granted", lambda: not holds_nothing(server))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert holds_nothing(server)


def test_a_reservation_that_was_granted_after_its_call_timed_out_is_settled_at_0(own_server):
    rl = RL(redis.Redis.from_url(own_server.url, socket_timeout=0.2), when_down="refuse")
    rl.info("k")
    with frozen(own_server), pytest.raises(Unavailable), rl.reserve(COST):
        pytest.fail("it ran")
    rl.close()
    assert own_server.run("GET", "cost") == b"0"


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_grant_is_given_back_and_a_commit_stands_if_wait_is_denied(own_server, library, caplog):
    own_server.run("ACL", "SETUSER", "default", "-wait")
    async with either_rl(library, library.Redis.from_url(own_server.url), replicas=1) as rl:
        for kind in [kind for kind in GRANTING_CALLS if "without locks" not in kind]:
            with pytest.raises(redis.exceptions.NoPermissionError, match="wait"):
                await result(GRANTING_CALLS[kind](rl))
            assert holds_nothing(own_server), kind
            own_server.run("FLUSHALL")
        own_server.run("RL.IDEM", "paid", 60, "OWNER", "ann")
        assert await result(rl.commit("paid", "ann")) and "is committed, but" in caplog.text


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_grant_is_given_back_if_wait_is_cut(own_server, library):
    client = library.Redis.from_url(own_server.url)
    async with either_rl(library, client, replicas=1, replica_timeout=60) as rl:
        locking = in_background(library, rl.try_lock, "k", "ann", "1h", id="1")
        await soon("it waits for a replica", lambda: own_server.info("blocked_clients"))
        own_server.run("CLIENT", "KILL", "TYPE", "normal")
        with pytest.raises(Unavailable):
            await locking
        assert holds_nothing(own_server) and calls(own_server, "rl.lock") == 1
