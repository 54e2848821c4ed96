"""What is Python's own about waiting through the inbox. tests/shared has the rest."""

import asyncio
import threading

import pytest
import redis
import redis.asyncio
import servers
from helpers import calls, either_rl, in_background, in_child, result, soon, stop
from servers import eventually

from redis_rl import RL, rules

LIBRARIES = [redis, redis.asyncio]


async def queue_up(server, start_each):
    waits = []
    for start in start_each:
        waits.append(start())
        await soon("it waits", lambda: server.info("rl_waiters") == len(waits))
    return waits


@pytest.mark.parametrize(
    "options", [{"max_connections": 1}, {"max_connections": 4}, {"single_connection_client": True}]
)
@pytest.mark.parametrize("library", LIBRARIES)
async def test_more_calls_than_connections_keep_their_order(own_server, library, options):
    async with either_rl(library, library.Redis.from_url(own_server.url, **options)) as rl:
        await result(rl.fixed("k", 5, "1h", cost=5))
        waits = await queue_up(
            own_server, [lambda: in_background(library, rl.fixed, "k", 5, "1h", wait="2h")] * 5
        )
        own_server.run("DEL", "k")
        assert [reply.remaining for reply in await asyncio.gather(*waits)] == [4, 3, 2, 1, 0]
    assert calls(own_server, "rl.fixed") == 1 + 2 * 5


async def test_each_way_to_call_takes_a_priority(own_server):
    async with either_rl(redis.asyncio, redis.asyncio.Redis.from_url(own_server.url, socket_timeout=9)) as rl:
        rule = rules.slide(1, "1h")

        @rl.limit("k", rules.slide(1, "1h", wait="2h"), priority=5)
        async def decorated():
            pass

        async def block():
            async with rl.reserve({"k": rule}, wait="2h", priority=4):
                pass

        await rl.slide("k", 1, "1h")
        starts = [
            lambda: rl.slide("k", 1, "1h", wait="2h", priority=1),
            lambda: rl.all({"k": rule}, wait="2h", priority=2),
            lambda: rl.try_reserve("receipt", 60, {"k": rule}, wait="2h", priority=3),
            block,
            decorated,
        ]
        waits = await queue_up(own_server, [lambda each=each: asyncio.create_task(each()) for each in starts])
        assert [waiter["priority"] for waiter in (await rl.info("k"))["waiters"]] == [5, 4, 3, 2, 1]
        assert list((await rl.scan(status="waited")).keys) == ["k"]
        for each in waits:
            each.cancel()
        await asyncio.wait(waits)
        assert own_server.info("rl_waiters") == 0


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_server_that_loses_a_call_does_not_prolong_its_wait(own_server, library):
    own_server.run("RL.LOCK", "k", "ann", "1h")
    own_server.run("SAVE")
    async with either_rl(library, library.Redis.from_url(own_server.url)) as rl:
        waiter = in_background(library, rl.try_lock, "k", "bob", 60, id="1", wait=3)
        await soon(
            "it has waited for a second",
            lambda: any(each[b"waited_ms"] > 1_000 for each in own_server.run("RL.INFO", "k")[b"waiters"]),
        )
        stop(own_server)
        with servers.running(own_server.process.args, own_server.port, cwd=own_server.directory):
            assert not await waiter
            # The new server would have told it only after a whole wait.
            assert (calls(own_server, "rl.cancel"), own_server.info("rl_waiters")) == (1, 0)


@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_grant_that_a_full_server_cannot_hand_over_is_not_lost(own_server, library):
    own_server.run("RL.LOCK", "k", "ann", "1h")
    async with either_rl(library, library.Redis.from_url(own_server.url)) as rl:
        [waiter] = await queue_up(
            own_server, [lambda: in_background(library, rl.try_lock, "k", "bob", 60, id="1", wait="1h")]
        )
        with redis.Redis.from_url(own_server.url) as client:
            together = client.pipeline(transaction=False)
            together.execute_command("RL.RELEASE", "k", "ann").config_set("maxmemory", 1).execute()
        assert (await waiter).fence == (await result(rl.info("k")))["holders"][0]["fence"]
    assert calls(own_server, "rl.cancel") == 1


@pytest.mark.parametrize("library", LIBRARIES)
async def test_closing_leaves_no_read_behind(own_server, library):
    own_server.run("RL.LOCK", "k", "ann", "1h")
    async with either_rl(library, library.Redis.from_url(own_server.url)) as rl:
        assert not await result(rl.try_lock("k", "bob", 60, id="1", wait=0.05))
        await rl.aclose()
        assert own_server.info("blocked_clients") == 0


def test_a_forked_child_has_an_inbox_of_its_own(own_server):
    rl = RL(redis.Redis.from_url(own_server.url), when_down="refuse", label="web 1")

    def wait_and_give_the_inbox():
        waiter = threading.Thread(target=rl.fixed, args=("k", 1, "1h"), kwargs={"wait": "2h"})
        rl.fixed("k", 1, "1h")
        waiter.start()
        eventually("it waits", lambda: rl.info("k")["waiting"])
        inbox = rl.info("k")["waiters"][0]["inbox"]
        own_server.run("DEL", "k")
        waiter.join()
        return inbox

    parents, childs = wait_and_give_the_inbox(), in_child(wait_and_give_the_inbox).strip("'")
    assert parents != childs and parents.startswith("web_1:") and childs.startswith("web_1:")
