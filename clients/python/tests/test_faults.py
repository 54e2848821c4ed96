"""Hung, restarted and replaced servers, moving slots, and cancellation."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import redis
import redis.asyncio
import servers
from helpers import (
    async_rl,
    calls,
    either_rl,
    in_background,
    inside,
    losing_first_replies,
    result,
    soon,
)
from redis.backoff import ConstantBackoff
from servers import eventually

from redis_rl import RL, AsyncRL, rules

LIBRARIES = [redis, redis.asyncio]


def test_lost_replies_give_one_slot_one_charge_and_one_result(own_server):
    with losing_first_replies(own_server) as (port, lost):
        rl = RL(redis.Redis("127.0.0.1", port), when_down="refuse")
        with rl.reserve({"slot": rules.lock(), "cost": rules.fixed(9, "1h", cost=5)}) as reservation:
            assert own_server.run("GET", "cost") == b"5"
            assert own_server.run("RL.INFO", "slot")[b"holders"][0][b"holds"] == 1
            reservation.report("cost", 2)
        with rl.once("k", 60) as once:
            once.result = b"paid"
    assert len(lost) >= 5 and once.recorded and not reservation.lost
    assert (own_server.run("GET", "cost"), own_server.run("EXISTS", "slot")) == (b"2", 0)


@pytest.mark.parametrize("library", LIBRARIES)
async def test_leases_and_a_waiter_outlast_a_restart(library):
    with servers.server("appendonly yes", "appendfsync always") as server, ExitStack() as restarted:
        retry = library.retry.Retry(ConstantBackoff(0.05), 1_000)
        # The blocking client of redis-py 6.0 would not retry this.
        retry.update_supported_errors([ConnectionRefusedError])
        async with either_rl(library, library.Redis(host="127.0.0.1", port=server.port, retry=retry)) as rl:
            async with (
                inside(library, rl.once("o", 60)) as once,
                inside(library, rl.lock("k", lease=6)) as lock,
            ):
                waiter = in_background(library, rl.try_lock, "k", "waiter", 60, id="1", wait=60)
                await soon("it waits", lambda: server.run("RL.INFO", "k")[b"waiting"])
                server.process.kill()
                server.process.wait()
                restarted.enter_context(
                    servers.running(server.process.args, server.port, cwd=server.directory)
                )
                await soon("the lease is renewed", lambda: calls(server, "rl.extend"))
                once.result = b"paid"
            assert (await waiter).fence > lock.fence and not lock.lost
            assert (await result(rl.idem("o", 60))).result == b"paid"


async def test_leases_and_waiters_outlast_a_sentinel_failover():
    with ExitStack() as stack:
        primary = stack.enter_context(servers.server())
        replica = stack.enter_context(servers.server(f"replicaof 127.0.0.1 {primary.port}"))
        await soon("the replica is linked", lambda: replica.info("master_link_status") == "up")
        sentinel = stack.enter_context(servers.sentinel_of(primary))
        watcher = redis.Redis(port=sentinel.port, protocol=2)
        await soon(
            "Sentinel knows it",
            lambda: [
                each
                for each in watcher.sentinel_slaves("main")
                if each["slave-repl-offset"] or each["master-link-status"] == "ok"
            ],
        )

        def connect(library, kind):
            client = library.Sentinel([("127.0.0.1", sentinel.port)]).master_for("main")
            # The new primary has no replica, and this failover is over before that is asked anew.
            return kind(client, when_down="refuse", replicas=0)

        def both_wait_at_the_replica():
            # Sentinel closes the connections of a replica as it promotes it.
            with suppress(redis.ConnectionError):
                return replica.info("rl_waiters") == 2

        rl, native = connect(redis, RL), connect(redis.asyncio, AsyncRL)
        with rl.lock("a") as first, rl.once("o", 60) as once:
            async with native.lock("b") as second:
                waiters = asyncio.gather(
                    native.try_lock("a", "waiter", 60, id="1", wait=100),
                    asyncio.to_thread(rl.try_lock, "b", "waiter", 60, id="1", wait=100),
                )
                await soon("both wait", lambda: primary.info("rl_waiters") == 2)
                await soon("the replica has all", lambda: replica.run("EXISTS", "a", "b", "o") == 3)
                primary.process.kill()
                await soon("both wait at the new primary", both_wait_at_the_replica)
                once.result = b"paid"
        after_first, after_second = await waiters
        assert after_first.fence > first.fence and after_second.fence > second.fence
        assert replica.run("RL.IDEM", "o", 60)[4] == b"paid"


@pytest.fixture
def own_cluster():
    """Until the nodes agree on distinct epochs, their gossip can undo a move."""
    with servers.cluster() as nodes:

        def have_agreed():
            views = [
                {each["node_id"]: each["epoch"] for each in node.run("CLUSTER NODES").values()}
                for node in nodes
            ]
            return views[0] == views[1] == views[2] and len(set(views[0].values())) == 3

        eventually("the nodes have agreed", have_agreed)
        yield nodes


@pytest.mark.parametrize("library", LIBRARIES)
async def test_leases_and_a_waiter_follow_a_slot_that_moves(own_cluster, library):
    cluster = own_cluster
    slot, source, target = cluster[0].run("CLUSTER", "KEYSLOT", "b"), cluster[0], cluster[1]

    def node_id(node):
        return node.run("CLUSTER", "MYID")

    def migrate(source, target):
        target.run("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
        source.run("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
        if keys := source.run("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.run("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)

    def hand_over(target):
        for node in sorted(cluster, key=lambda node: node is not target):
            node.run("CLUSTER", "SETSLOT", slot, "NODE", node_id(target))

    async with either_rl(library, library.RedisCluster.from_url(source.url)) as rl:
        limits = {"b": rules.lock(1.5), "{b}cost": rules.fixed(9, "1h")}
        async with inside(library, rl.reserve(limits)) as reservation:
            waiter = in_background(library, rl.try_lock, "b", "waiter", 60, id="1", wait=60)
            await soon("it waits", lambda: source.info("blocked_clients"))
            renewals = calls(target, "rl.extend")
            migrate(source, target)
            assert await result(rl.slide("{b}asked", 1, "1h", wait=1))
            await soon("the lease is renewed there", lambda: calls(target, "rl.extend") > renewals)
            hand_over(target)
            assert not await result(rl.slide("{b}asked", 1, "1h", wait=1))
            await soon("it waits there", lambda: target.run("RL.INFO", "b")[b"waiting"])
            reservation.report("{b}cost", 3)
        assert (await waiter).fence > reservation.fences["b"] and target.run("GET", "{b}cost") == b"3"


BLOCKS = {
    "page": lambda rl: rl.page("k", 1, 0, "1h", max_limit=1, lease="1h"),
    "once": lambda rl: rl.once("k", "1h", lease="1h"),
    "slot": lambda rl: rl.reserve({"k": rules.lock("1h"), "cost": rules.fixed(9, "1h")}),
    "waiting slot": lambda rl: rl.reserve({"k": rules.lock("1h", wait=60), "cost": rules.fixed(9, "1h")}),
}


@pytest.mark.parametrize("kind", BLOCKS)
async def test_a_task_cancelled_at_any_step_holds_nothing_and_pays_only_if_it_began(server, kind):
    outcomes = set()
    async with async_rl(server) as rl:

        async def work(began):
            async with BLOCKS[kind](rl):
                began.set()
                await asyncio.sleep(0)

        for steps in [*range(60), None]:
            await rl._call("FLUSHALL")
            if kind == "waiting slot":
                await rl.try_lock("k", "holder", "1h", id="1")
            task = asyncio.create_task(work(began := asyncio.Event()))
            handing_over = None
            for step in range(steps or 0):
                if step == 20:
                    handing_over = asyncio.create_task(rl.release("k", "holder"))
                await asyncio.sleep(0)
            while steps is not None and task.cancel():  # noqa: ASYNC110
                await asyncio.sleep(0)
            await (handing_over or rl.release("k", "holder"))
            await asyncio.wait([task])
            await asyncio.gather(*rl._io._tasks)
            state, cost = await rl.info("k") or {}, await rl.info("cost") or {}
            outcomes.add(began.is_set())
            assert not state.get("holders") and not state.get("claims") and not state.get("waiting"), steps
            # Work that has begun may go on in a thread, so its request stays claimed.
            assert ("status" in state) == (kind == "once" and began.is_set()), steps
            assert cost.get("used", 0) == ("slot" in kind and began.is_set()), steps
    assert outcomes == {False, True}


def test_nothing_is_left_behind(own_server):
    threads, client = set(threading.enumerate()), redis.Redis.from_url(own_server.url, max_connections=8)
    rl = RL(client, when_down="refuse")

    def work(number):
        with (
            suppress(KeyError),
            rl.lock("l", on_lost=pytest.fail),
            rl.reserve({"slots": rules.lock(permits=2, wait=60)}, ttl=0.1),
            rl.once(f"o{number}", 60, release_on=KeyError),
        ):
            raise KeyError

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))
    eventually("its threads have ended", lambda: set(threading.enumerate()) <= threads)
    assert own_server.info("total_connections_received") < 20
    eventually("its keys are gone", lambda: own_server.run("DBSIZE") == 0)
    client.close()
    eventually("its connections are closed", lambda: own_server.info("connected_clients") == 1)
