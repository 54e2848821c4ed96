"""A forked child acts for itself, and never for its parent."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from helpers import in_child
from servers import eventually

from redis_rl import RL, AsyncRL, LockRefused, rules


@pytest.mark.parametrize("error_type", [None, SystemExit, KeyError])
def test_a_child_that_leaves_its_parents_blocks_finishes_none(rl, error_type):
    with (
        rl.lock("l") as lock,
        rl.once("o", 60) as once,
        rl.page("p", 10, 0, 60, max_limit=10) as page,
        rl.reserve({"r": rules.fixed(9, "1h", cost=5)}) as reservation,
    ):
        reservation.report("r", 1)
        blocks = [lock, once, page, reservation]
        assert in_child(lambda: {block.__exit__(error_type) for block in blocks}) == "{None}"
        assert not rl.try_lock("l", "rival", 60, id="1")
        assert rl.idem("o", 60, peek=True).status == "busy"
        assert (rl.info("p")["claim_count"], rl.info("r")["used"]) == (1, 5)
    assert (rl.info("l"), once.recorded, rl.info("r")["used"]) == (None, True, 1)


def test_a_block_made_before_a_fork_has_another_owner_in_each_process(rl):
    lock, reservation = rl.lock("l", wait=0), rl.reserve({"r": rules.fixed(9, "1h")})
    assert in_child(lambda: lock.__enter__().fence > 0 and bool(reservation.__enter__().reply)) == "True"
    with pytest.raises(LockRefused), lock:
        pytest.fail("it ran")
    with reservation:
        assert rl.info("r")["used"] == 2


def test_a_child_renews_its_own_lease_while_its_parent_awaits_a_first_renewal(rl):
    def hold():
        with rl.lock("child", lease=0.9) as lock:
            first_end = lock._confirmed_until
            eventually("it is renewed", lambda: lock._confirmed_until > first_end)
            return lock.lost

    with rl.lock("parent", lease=600):
        assert in_child(hold) == "False"


def test_a_decorated_async_function_works_in_a_child_after_the_parent_has_called_it(rl):
    @rl.limit("k", "FIXED 9 1h")
    async def work():
        return "ran"

    assert asyncio.run(work()) == "ran"
    assert in_child(lambda: asyncio.run(work())) == "'ran'"
    assert rl.info("k")["used"] == 2


@pytest.mark.parametrize("options", [{"max_connections": 1}, {"single_connection_client": True}])
def test_a_child_does_not_wait_for_a_call_that_its_parent_had_in_flight(own_server, options):
    rl = RL(redis.Redis.from_url(own_server.url, socket_timeout=None, **options), when_down="refuse")
    rl.info("k")

    def unpause_and_call():
        own_server.run("CLIENT", "UNPAUSE")
        return rl.fixed("child", 7, 60).limit

    own_server.run("CLIENT", "PAUSE", 60_000, "WRITE")
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(rl.fixed, "parent", 5, 60)
        eventually("the call is held up", lambda: own_server.info("blocked_clients") == 1)
        answer = in_child(unpause_and_call)
        own_server.run("CLIENT", "UNPAUSE")
        assert (answer, in_flight.result().limit) == ("7", 5)


@pytest.mark.parametrize("kind", ["pool", "single connection", "cluster"])
def test_a_child_does_not_use_the_sockets_of_its_parents_asyncio_client(server, cluster, kind):
    if kind == "cluster":
        client = redis.asyncio.RedisCluster.from_url(cluster[0].url)
    else:
        client = redis.asyncio.Redis.from_url(server.url, single_connection_client=kind != "pool")
    rl, parents_loop = AsyncRL(client, when_down="refuse"), asyncio.new_event_loop()

    async def charge():
        reply = await rl.fixed("k", 9, 60)
        gc.collect()
        return reply.remaining

    assert parents_loop.run_until_complete(charge()) == 8
    assert in_child(lambda: asyncio.run(charge())) == "7"
    assert parents_loop.run_until_complete(charge()) == 6
    parents_loop.run_until_complete(client.aclose())
    parents_loop.close()
