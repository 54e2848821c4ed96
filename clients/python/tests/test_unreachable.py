"""Telling a node that cannot be reached from a slow call, and remembering it."""

import asyncio
import time
from contextlib import ExitStack, suppress

import pytest
import redis
import redis.asyncio
import servers
from helpers import calls, either_rl, frozen, in_background, inside, result, soon, stop
from redis.backoff import ConstantBackoff, NoBackoff

from redis_rl import Unavailable, rules

LIBRARIES = [redis, redis.asyncio]
# Their slots are on the first and on the last node of a cluster.
ON_FIRST, ON_LAST = "b", "a"


async def until_checked(rl, key):
    while (await result(rl.fixed(key, 0, 1))).unchecked:
        pass


@pytest.mark.parametrize("library", LIBRARIES)
async def test_only_the_first_call_waits_for_a_server_that_is_gone(own_server, library):
    retry = library.retry.Retry(ConstantBackoff(0.1), 15)
    client = library.Redis(host="127.0.0.1", port=own_server.port, retry=retry)
    async with either_rl(library, client, "allow") as rl:
        await result(rl.info("k"))
        stop(own_server)
        assert (await result(rl.fixed("k", 0, 1))).unchecked
        started_at = time.monotonic()
        assert all([(await result(rl.fixed("k", 0, 1))).unchecked for _ in range(100)])
        with pytest.raises(Unavailable):
            async with inside(library, rl.lock("k", wait=60)):
                pytest.fail("it ran")
        # All together take less than the retries of two.
        assert time.monotonic() - started_at < 3
        with servers.running(own_server.process.args, own_server.port, cwd=own_server.directory):
            await until_checked(rl, "k")


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_hung_server_gets_one_probe_and_every_release(own_server, library):
    async with either_rl(library, library.Redis.from_url(own_server.url, socket_timeout=1), "allow") as rl:
        await result(rl.info("k"))
        connections = own_server.info("total_connections_received")
        with frozen(own_server):
            assert all([(await result(rl.fixed("k", 9, 60))).unchecked for _ in range(50)])
            with pytest.raises(Unavailable) as raised:
                await result(rl.release("lock", "ann"))
            assert isinstance(raised.value.__cause__, redis.TimeoutError)
        # One each for the probe, the release and this question.
        assert own_server.info("total_connections_received") - connections <= 3
        assert calls(own_server, "rl.fixed") == 1


@pytest.mark.parametrize("library", LIBRARIES)
async def test_one_cut_connection_lets_no_other_call_pass(own_server, library):
    async with either_rl(library, library.Redis.from_url(own_server.url), "allow") as rl:
        own_server.run("CLIENT", "PAUSE", 60_000, "WRITE")
        cut = in_background(library, rl.fixed, "k", 0, 1)
        await soon("it is held up", lambda: own_server.info("blocked_clients"))
        own_server.run("CLIENT", "KILL", "TYPE", "normal")
        own_server.run("CLIENT", "UNPAUSE")
        assert (await cut).unchecked
        assert not any(
            await asyncio.gather(*(in_background(library, rl.fixed, "k", 0, 1) for _ in range(20)))
        )


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_call_that_times_out_while_others_are_answered_does_not_pass(own_server, library):
    async with either_rl(library, library.Redis.from_url(own_server.url, socket_timeout=0.5), "allow") as rl:
        own_server.run("CLIENT", "PAUSE", 60_000, "WRITE")
        slow = in_background(library, rl.fixed, "k", 0, 1)
        while not slow.done():
            await in_background(library, rl.info, "other")
        own_server.run("CLIENT", "UNPAUSE")
        with pytest.raises(Unavailable, match="answered other calls"):
            await slow


async def test_an_event_loop_that_was_held_up_passes_nothing(server):
    client = redis.asyncio.Redis.from_url(server.url, socket_timeout=0.3)
    async with either_rl(redis.asyncio, client, "allow") as rl:

        def burst():
            return asyncio.gather(*(rl.fixed("k", 0, 1) for _ in range(20)), return_exceptions=True)

        await burst()
        with frozen(server):
            calling = burst()
            for _ in range(20):
                await asyncio.sleep(0)
        # The replies come while the loop is held up, and the timeouts fall due.
        time.sleep(0.4)  # noqa: ASYNC251
        outcomes = await calling
    assert all(isinstance(each, Unavailable) or not each for each in outcomes)
    assert any("held up" in str(each) for each in outcomes)


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_dead_node_lifts_only_its_own_limits_and_leases_follow_its_replica(library):
    # The nodes do not notice the death, so the test chooses when the replica takes over.
    config = ["cluster-node-timeout 60000"]
    needs_its_first_primary = library is redis.asyncio and redis.__version__.startswith("6.")
    with ExitStack() as stack:
        nodes = stack.enter_context(servers.cluster(*config))
        primary, replica = nodes[0], stack.enter_context(servers.cluster_node(*config))
        for node in nodes:
            servers.meet(replica, node)

        def is_replicating():
            with suppress(redis.ResponseError):
                return replica.run("CLUSTER", "REPLICATE", primary.run("CLUSTER", "MYID"))

        await soon("the replica knows its primary", is_replicating)
        await soon("it is linked", lambda: replica.info("master_link_status") == "up")
        primary_id = primary.run("CLUSTER", "MYID")
        # A takeover counts only if the replica knows the slots, and the others know it as a replica.
        await soon("it knows the slots", lambda: replica.run("CLUSTER INFO")["cluster_state"] == "ok")
        await soon("all know it", lambda: all(node.run("CLUSTER", "REPLICAS", primary_id) for node in nodes))
        client = library.RedisCluster.from_url(primary.url, retry=library.retry.Retry(NoBackoff(), 0))
        async with either_rl(library, client, "allow") as rl:
            async with (
                inside(library, rl.lock("{b}lock")) as lock,
                inside(library, rl.once("{b}once", 60)) as once,
                inside(library, rl.reserve({"{b}cost": rules.fixed(9, "1h", cost=5)})) as reservation,
            ):
                await soon("the replica has all", lambda: replica.run("DBSIZE") == 4)
                stop(primary)
                for _ in range(3):
                    assert (await result(rl.fixed(ON_FIRST, 0, 1))).unchecked
                    assert needs_its_first_primary or not await result(rl.fixed(ON_LAST, 0, 1))
                replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
                once.result = b"paid"
                reservation.report("{b}cost", 2)
            await rl.aclose()
            await until_checked(rl, ON_FIRST)
        assert once.recorded and not lock.lost and replica.run("RL.IDEM", "{b}once", 60)[4] == b"paid"
        assert (replica.run("GET", "{b}cost"), replica.run("EXISTS", "{b}lock")) == (b"2", 0)
