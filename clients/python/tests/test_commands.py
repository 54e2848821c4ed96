import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
import redis
import redis.asyncio
from helpers import result
from servers import eventually

from redis_rl import RL, AsyncRL, IdemReply, LimitReply, LockReply, PageReply, ThrottleReply, rules

BYTES = b"\xff\x00\r\n"


@pytest.mark.parametrize("decode_responses", [False, True])
@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("client_class", ["Redis", "RedisCluster"])
@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_every_command_on_every_client(
    server, cluster, library, client_class, protocol, decode_responses
):
    url = server.url if client_class == "Redis" else cluster[0].url
    client = getattr(library, client_class).from_url(
        url, protocol=protocol, decode_responses=decode_responses
    )
    rl = (RL if library is redis else AsyncRL)(client, when_down="refuse")

    assert await result(rl.fixed("f", 2, 10, cost=2)) == LimitReply(True, 2, 0, 0, 10_000)
    assert not await result(rl.fixed("f", 2, 10, ban="1h"))
    await result(client.execute_command("RL.OVERRIDE", "f", 7, "1d"))
    state = await result(rl.info("f"))
    assert (state["kind"], state["used"], state["override"]["limit"], state["waiters"]) == ("ban", 2, 7, [])
    assert await result(rl.fixed("day", 1, "1mo", align="Asia/Tokyo", force=True, cost=5))
    assert await result(rl.slide("s", 2, timedelta(minutes=1))) == LimitReply(True, 2, 1, 0, 60_000)
    assert (await result(rl.slide("s", 2, 60, cost=3, peek=True))).retry_after_ms == -1
    assert await result(rl.bucket("b", 1, "1h", burst=2, max_delay=0)) == LimitReply(True, 2, 1, 0, 3_600_000)

    limits = {"{t}a": rules.fixed(5, "1h"), "{t}b": rules.slide(9, "1h", cost=4)}
    assert [rule.remaining for rule in (await result(rl.all(limits))).rules] == [4, 5]
    assert await result(rl.try_reserve("{t}r", 60, limits))
    assert await result(rl.settle("{t}r", {"{t}b": 1})) is True
    assert (await result(rl.info("{t}b")))["used"] == 5

    lock = await result(rl.try_lock("l", "ann", 0.1 + 59.2, id="1", permits=2, wait=1))
    assert lock == LockReply(True, lock.fence, 1, 59_300, 0)
    assert not await result(rl.try_lock("l", "bob", 60, id="1"))
    assert await result(rl.extend("l", "ann", "1h")) == 3_600_000
    assert (await result(rl.info("l")))["holders"][0]["owner"] == "ann"
    assert [await result(rl.release("l", "ann", id="1")) for _ in range(2)] == [True, False]
    assert await result(rl.info("l")) is None

    assert await result(rl.idem("i", 60, owner=BYTES, fingerprint=BYTES)) == IdemReply(
        True, "new", 1, 0, None
    )
    assert await result(rl.commit("i", BYTES, BYTES)) is True
    assert await result(rl.idem("i", 60, fingerprint=BYTES)) == IdemReply(False, "done", 1, -1, BYTES)
    assert await result(rl.try_page("p", 10, 0, 60, max_limit=10)) == PageReply(True, "ok", 1, 10, 0, 60_000)
    assert (await result(rl.try_page("p", 11, 10, 60, max_limit=10))).status == "oversize"

    async with AsyncExitStack() as stack:
        enter = stack.enter_context if library is redis else stack.enter_async_context
        for key in ["plain", "with:{tag}"]:
            (await result(enter(rl.reserve({key: rules.fixed(9, "1h", cost=5)})))).report(key, 2)
        await result(enter(rl.lock("l")))
        (await result(enter(rl.once("o", 60)))).result = b""
    assert [(await result(rl.info(key)))["used"] for key in ["plain", "with:{tag}"]] == [2, 2]
    assert (await result(rl.idem("o", 60))).result == b""
    await result(client.close() if library is redis else client.aclose())


def test_throttle_is_true_when_allowed(rl):
    assert rl.throttle("k", 1, 1, 60, 2) == ThrottleReply(True, 2, 0, -1, 120)
    assert not rl.throttle("k", 1, 1, 60)


def test_mistakes_are_named(rl, server):
    with pytest.raises(redis.ResponseError, match="window must be a duration"):
        rl.fixed("k", 1, "soon")
    with pytest.raises(ValueError, match="not '1M'"):
        rl.lock("k", lease="1M")
    with pytest.raises(ValueError, match="when_down"):
        RL(redis.Redis.from_url(server.url), when_down="open")
    with pytest.raises(TypeError, match="use AsyncRL"):
        RL(redis.asyncio.Redis.from_url(server.url), when_down="allow")
    with pytest.raises(TypeError, match="use RL"):
        AsyncRL(redis.Redis.from_url(server.url), when_down="allow")
    with (
        pytest.raises(TypeError, match="async with"),
        AsyncRL(redis.asyncio.Redis.from_url(server.url), when_down="allow").lock("k"),
    ):
        pass
    with rl.lock("k") as lock, pytest.raises(RuntimeError, match="entered once"), lock:
        pass


@pytest.mark.parametrize("protocol", [2, 3])
def test_info_lists_the_waiters(server, protocol):
    rl = RL(redis.Redis.from_url(server.url, protocol=protocol), when_down="refuse")
    rl.try_lock("k", "ann", "1h", id="1")
    with ThreadPoolExecutor() as pool:
        pool.submit(rl.try_lock, "k", "bob", 60, id="1", wait=60, priority=3)
        eventually("it waits", lambda: rl.info("k")["waiting"])
        [waiter] = rl.info("k")["waiters"]
        rl.release("k", "ann")
    assert (waiter["owner"], waiter["priority"]) == ("bob", 3)
    assert f":{os.getpid()}:" in waiter["inbox"]
