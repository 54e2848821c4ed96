"""More calls at once than the client has connections."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import redis
import redis.asyncio
from helpers import frozen, soon
from servers import PATIENCE_S, eventually

from redis_rl import RL, AsyncRL, Unavailable

SMALL_POOLS = [{"max_connections": size} for size in (1, 2, 6)] + [{"single_connection_client": True}]


@pytest.mark.parametrize("options", [{}, *SMALL_POOLS])
async def test_a_burst_of_tasks_does_not_lift_a_limit(server, options):
    async with redis.asyncio.Redis.from_url(server.url, **options) as client:
        clients = [AsyncRL(client, when_down="allow") for _ in range(2)]
        replies = await asyncio.gather(*(rl.slide("k", 10, "1h") for rl in clients * 250))
    assert sum(map(bool, replies)) == 10


@pytest.mark.parametrize("options", SMALL_POOLS)
def test_a_burst_of_threads_does_not_lift_a_limit(server, options):
    rl = RL(redis.Redis.from_url(server.url, **options), when_down="allow")
    with ThreadPoolExecutor(40) as pool:
        assert sum(map(bool, pool.map(lambda _: rl.slide("k", 10, "1h"), range(500)))) == 10


async def test_a_burst_on_a_cluster_does_not_lift_a_limit(cluster):
    async with redis.asyncio.RedisCluster.from_url(cluster[0].url, max_connections=6) as client:
        rl = AsyncRL(client, when_down="allow")
        assert sum(map(bool, await asyncio.gather(*(rl.slide("k", 10, "1h") for _ in range(500))))) == 10


@pytest.mark.parametrize(
    ("kind", "options"), [(redis.ConnectionPool, {}), (redis.BlockingConnectionPool, {"timeout": 0.01})]
)
def test_a_pool_that_other_code_has_filled_does_not_lift_a_limit(server, kind, options):
    pool = kind.from_url(server.url, max_connections=1, **options)
    pool.get_connection()
    with pytest.raises(Unavailable):
        RL(redis.Redis(connection_pool=pool), when_down="allow").fixed("k", 1, 1)


async def test_calls_that_queue_behind_a_hung_server_do_not_each_wait_for_a_timeout(own_server):
    async with redis.asyncio.Redis.from_url(own_server.url, max_connections=1, socket_timeout=0.6) as client:
        rl = AsyncRL(client, when_down="allow")
        # One after another, their timeouts would outlast the test's patience many times over.
        with frozen(own_server):
            replies = await asyncio.gather(*(rl.fixed("k", 0, 1) for _ in range(2_000)))
        assert all(reply.unchecked for reply in replies)
        while (reply := await rl.fixed("k", 0, 1)).unchecked:
            pass
        assert not reply


async def test_calls_that_queue_for_a_thread_do_not_each_wait_for_a_timeout(own_server):
    rl = RL(redis.Redis.from_url(own_server.url, socket_timeout=0.6), when_down="allow")

    @rl.limit("k", "FIXED 0 1")
    async def work():
        return "unchecked"

    with frozen(own_server):
        results = await asyncio.wait_for(asyncio.gather(*(work() for _ in range(2_000))), PATIENCE_S)
    assert set(results) == {"unchecked"}


async def test_blocks_that_end_together_leave_nothing_behind(server):
    async with redis.asyncio.Redis.from_url(server.url, max_connections=6) as client:
        rl, over = AsyncRL(client, when_down="refuse"), asyncio.Event()

        async def work(number):
            async with (
                rl.lock(f"l{number}", lease="1h"),
                rl.once(f"i{number}", 60, lease="1h", release_on=KeyError),
            ):
                await over.wait()
                raise KeyError

        tasks = asyncio.gather(*map(work, range(200)), return_exceptions=True)
        await soon("all have started", lambda: server.run("DBSIZE") == 400)
        over.set()
        assert {type(error) for error in await tasks} == {KeyError}
    assert server.run("DBSIZE") == 0


async def test_a_lease_is_renewed_while_new_calls_fill_their_share(server):
    async with redis.asyncio.Redis.from_url(server.url, max_connections=4) as client:
        rl, over = AsyncRL(client, when_down="refuse"), asyncio.Event()

        async def flood():
            while not over.is_set():
                await rl.fixed("rate", 1, 60)

        async with rl.once("k", 60, lease=1.5) as once:
            floods = asyncio.gather(*(flood() for _ in range(300)))
            duplicate = await asyncio.to_thread(server.run, "RL.IDEM", "k", 60, "OWNER", "o", "WAIT", 3)
        over.set()
        await floods
        assert duplicate[1] == b"busy" and once.recorded


@pytest.mark.parametrize("options", SMALL_POOLS)
def test_a_waiter_does_not_take_the_holders_connection(server, options):
    rl = RL(redis.Redis.from_url(server.url, **options), when_down="refuse")
    with ThreadPoolExecutor() as pool, rl.lock("k", lease=1.2):
        assert not pool.submit(rl.try_lock, "k", "other", 60, id="1", wait=1.8).result()


def test_every_lock_whose_release_an_outage_refused_is_released_after_it(own_server):
    rl = RL(redis.Redis.from_url(own_server.url), when_down="refuse")
    with ExitStack() as stack:
        for number in range(140):
            stack.enter_context(rl.lock(f"l{number}", lease="1h"))
        own_server.run("CONFIG SET", "min-replicas-to-write", 1)
    assert own_server.run("DBSIZE") == 140
    own_server.run("CONFIG SET", "min-replicas-to-write", 0)
    eventually("all are released", lambda: own_server.run("DBSIZE") == 0)
