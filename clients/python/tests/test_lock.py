import asyncio
import contextvars
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import redis
import redis.asyncio
import servers
from helpers import async_rl, either_rl, frozen, inside, losing_first_replies, result, soon
from redis.backoff import ConstantBackoff
from servers import eventually

from redis_rl import RL, LeaseLost, Refused, rules


def renewals(server):
    return (server.info("cmdstat_rl.extend") or {"calls": 0})["calls"]


def enter_without_waiting(rl):
    with rl.lock("k", wait=0):
        pass


def test_it_is_entered_again_only_through_its_holder(rl):
    with rl.lock("k") as outer:
        with rl.lock(b"k", wait=0, reenter=outer) as inner:
            assert inner.fence == outer.fence
            assert rl.info("k")["holders"][0]["holds"] == 2
        with pytest.raises(Refused):
            enter_without_waiting(rl)
        with pytest.raises(ValueError, match="same key"):
            rl.lock("other", reenter=outer)
    with rl.lock("k", wait=0) as later:
        assert later.fence > outer.fence
    assert rl.info("k") is None


def test_a_pool_thread_that_is_lent_to_another_request_is_another_owner(rl):
    first = rl.lock("k")
    contextvars.copy_context().run(first.__enter__)
    with pytest.raises(Refused):
        contextvars.copy_context().run(enter_without_waiting, rl)
    first.__exit__(None)


def test_contenders_take_turns(rl):
    fences = []

    def take_turn(_):
        with rl.lock("k") as lock:
            fences.append(lock.fence)
            assert rl.info("k")["holder_count"] == 1
            fences.append(lock.fence)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(take_turn, range(80)))
    assert fences == sorted(fences) and len(set(fences)) == 80


def test_a_lock_granted_after_a_wait_longer_than_its_lease_is_not_lost(rl):
    rl.try_lock("k", "dead", 1.2, id="1")
    with rl.lock("k", lease=1) as lock:
        assert not lock.lost


def test_the_holder_is_told_of_a_loss(rl, server):
    told = threading.Event()
    with pytest.raises(LeaseLost), rl.lock("k", lease=0.9, on_lost=told.set) as lock:
        server.run("DEL", "k")
        eventually("the holder is told", told.is_set)
        with pytest.raises(LeaseLost):
            lock.check()


def test_the_holder_is_told_while_the_server_hangs(own_server):
    rl, told = (
        RL(redis.Redis.from_url(own_server.url, socket_timeout=None), when_down="allow"),
        threading.Event(),
    )
    with pytest.raises(LeaseLost), rl.lock("k", lease=0.6, on_lost=told.set), frozen(own_server):
        eventually("the holder is told", told.is_set)


def test_an_inner_block_does_not_hide_that_the_outer_was_lost(rl, server):
    with pytest.raises(LeaseLost), rl.lock("k") as outer:
        server.run("DEL", "k")
        with rl.lock("k", reenter=outer):
            assert outer.lost


def test_an_exception_releases_and_is_not_replaced(rl, server):
    with pytest.raises(KeyError), rl.lock("k", lease=0.6) as lock:
        server.run("DEL", "k")
        eventually("it is lost", lambda: lock.lost)
        raise KeyError
    with pytest.raises(KeyError), rl.lock("k"):
        raise KeyError
    assert rl.info("k") is None


def test_resent_calls_have_one_effect_and_are_no_loss(rl, server):
    with losing_first_replies(server) as (port, lost):
        flaky = RL(redis.Redis("127.0.0.1", port), when_down="refuse")
        with flaky.lock("k"):
            assert rl.info("k")["holders"][0]["holds"] == 1
        with flaky.once("i", 60) as once:
            once.result = b"paid"
        with flaky.page("p", 10, 0, 60, max_limit=10):
            pass
        with flaky.reserve({"r": rules.fixed(9, "1h", cost=5)}) as reservation:
            reservation.report("r", 2)
    # The first is the question whether there are inboxes.
    assert len(lost) == 9
    assert (rl.info("k"), rl.idem("i", 60).result, rl.info("p")["next_offset"], rl.info("r")["used"]) == (
        None,
        b"paid",
        10,
        2,
    )


async def test_each_task_is_an_owner_and_its_lease_is_renewed(server):
    async with async_rl(server) as rl:

        async def enter(outer=None):
            async with rl.lock("k", wait=0, reenter=outer) as lock:
                return lock.fence

        before = renewals(server)
        async with rl.lock("k", lease=0.9) as outer:
            await soon("the first lease is long past", lambda: renewals(server) >= before + 5)
            assert await enter(outer) == outer.fence
            with pytest.raises(Refused):
                await asyncio.create_task(enter())
        await soon("renewing has stopped", lambda: not rl._io._tasks)


async def test_on_lost_may_be_async(server):
    async with async_rl(server) as rl:
        told = asyncio.Queue()
        with pytest.raises(LeaseLost):
            async with rl.lock("k", lease=0.6, on_lost=lambda: told.put("lost")):
                server.run("DEL", "k")
                assert await told.get() == "lost"


@pytest.mark.parametrize("contended", [False, True])
async def test_a_task_cancelled_at_any_point_leaves_no_lock(server, contended):
    async with async_rl(server) as rl:

        async def work():
            async with rl.lock("k", lease="1h"):
                await asyncio.sleep(0)

        for steps in range(120):
            if contended:
                await rl.try_lock("k", "holder", "1h", id="1")
            task = asyncio.create_task(work())
            handing_over = None
            for step in range(steps):
                if step == 30:
                    handing_over = asyncio.create_task(rl.release("k", "holder"))
                await asyncio.sleep(0)
            # As anyio does, again and again.
            while task.cancel():  # noqa: ASYNC110
                await asyncio.sleep(0)
            await (handing_over or rl.release("k", "holder"))
            await asyncio.gather(*rl._io._tasks)
            assert await rl.info("k") is None, steps


@pytest.mark.parametrize("client_class", ["Redis", "RedisCluster"])
@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_a_loss_that_only_the_release_finds_is_reported(server, cluster, library, client_class):
    client = getattr(library, client_class).from_url((server if client_class == "Redis" else cluster[0]).url)
    async with either_rl(library, client) as rl:
        told = []
        with pytest.raises(LeaseLost):
            async with inside(library, rl.lock("k", on_lost=lambda: told.append("lost"))) as lock:
                await result(client.delete("k"))
                assert await result(rl.try_lock("k", "rival", 60, id="1"))
        await soon("the holder is told", lambda: told)
        assert lock.lost and told == ["lost"]
        assert (await result(rl.info("k")))["holders"][0]["owner"] == "rival"


@pytest.mark.parametrize("client_class", ["Redis", "RedisCluster"])
@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_a_release_that_any_client_resends_is_no_loss(library, client_class):
    config = ["cluster-enabled yes", f"cluster-port {servers.free_port()}", "cluster-announce-ip 127.0.0.1"]
    with servers.server(*config) as node, losing_first_replies(node, b"RL.RELEASE") as (port, lost):
        node.run("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        await soon("the cluster is up", lambda: node.run("CLUSTER INFO")["cluster_state"] == "ok")
        options = {} if client_class == "Redis" else {"address_remap": lambda _: ("127.0.0.1", port)}
        client = getattr(library, client_class)(host="127.0.0.1", port=port, **options)
        async with either_rl(library, client) as rl, inside(library, rl.lock("k")) as lock:
            pass
        assert (lock.lost, len(lost), node.run("EXISTS", "k")) == (False, 1, 0)


@pytest.mark.parametrize("wait", [math.inf, timedelta.max])
def test_an_endless_wait_waits(rl, wait):
    rl.try_lock("k", "holder", "1h", id="1")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(rl.try_lock, "k", "waiter", 60, id="1", wait=wait)
        eventually("it waits", lambda: waiter.done() or rl.info("k")["waiting"])
        rl.release("k", "holder")
        assert waiter.result()


class CountedBackoff(ConstantBackoff):
    """redis-py asks it for the pause before each retry."""

    def __init__(self, pauses):
        super().__init__(0.01)
        self.compute = lambda failures: pauses.append(failures) or 0.01


@pytest.mark.parametrize("client_class", ["Redis", "RedisCluster"])
@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_the_clients_retries_do_not_prolong_a_wait(server, cluster, library, client_class):
    pauses = []
    retry = library.retry.Retry(CountedBackoff(pauses), 3)
    port = (server if client_class == "Redis" else cluster[0]).port
    client = getattr(library, client_class)(host="127.0.0.1", port=port, socket_timeout=0.5, retry=retry)
    async with either_rl(library, client) as rl:
        await result(rl.try_lock("k", "holder", "1h", id="1"))
        assert not await result(rl.try_lock("k", "waiter", 60, id="1", wait=1.5))
    assert pauses == []


def test_a_client_that_rewrites_commands_sees_the_waiting_ones_too(rl, server):
    class Prefixing(redis.Redis):
        def execute_command(self, command, key, *words, **options):
            return super().execute_command(command, f"app:{key}", *words, **options)

    with RL(Prefixing(port=server.port), when_down="refuse").lock("k", wait=1):
        assert server.run("KEYS", "*") == [b"app:k"]
