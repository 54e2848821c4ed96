"""Rule builders, the operator's commands, and the docstrings."""

import inspect
from datetime import timedelta

import pytest
import redis
import redis.asyncio
from helpers import either_rl, result

import redis_rl
from redis_rl import asgi, rules, wsgi


def test_the_module_takes_every_option_of_the_builders(rl):
    built = {
        "f": rules.fixed(10.0, "1mo", cost="2", align="Europe/Berlin", ban=timedelta(hours=1)),
        "s": rules.slide(10, "1 hour, 30 minutes", grain=1, wait=0.5),
        "b": rules.bucket(10, 60, burst=20, cost=21, force=True),
        "t": rules.fixed(0, 60, shadow=True),
        "l": rules.lock("1m", permits=3, wait=float("inf")),
        "r": rules.lock(shared=True),
    }
    assert built["s"] == "SLIDE 10 5400000ms GRAIN 1000ms WAIT 500ms"
    reply = rl.try_reserve("receipt", 60, built)
    assert [rule.remaining for rule in reply.rules] == [8, 9, 0, 0, 2, 4_095]
    assert [rule.fence is not None for rule in reply.rules] == [False] * 4 + [True] * 2
    assert rl.all({"f": rules.fixed(10, 60, peek=True)}) and rl.info("f")["used"] == 2


@pytest.mark.parametrize("text", ["9 FORCE", "9\tFORCE", "9\nFORCE", "9\u00a0FORCE", "9\0FORCE", ""])
@pytest.mark.parametrize("name", ["limit", "window", "cost", "ban", "align", "wait"])
def test_a_value_never_becomes_an_option(name, text):
    values = {"limit": 1, "window": 60, name: text}
    if (name, text) == ("wait", ""):
        assert rules.fixed(**values) == "FIXED 1 60000ms"
    else:
        with pytest.raises(ValueError, match=r"one word|a duration is written"):
            rules.fixed(**values)


def test_a_weight_and_a_priority_stay_one_value_each(rl):
    reply = rl.try_reserve("receipt", 60, {"slots": rules.lock(permits=10, cost=6)}, priority=1.0)
    assert reply.remaining == 4
    with pytest.raises(ValueError, match="one word"):
        rules.lock(permits=10, cost="6 SHARED")
    with pytest.raises(ValueError, match="priority must be"):
        rl.all({"k": rules.fixed(1, 1)}, priority="1 WAIT 1h")
    with pytest.raises(redis.ResponseError, match=r"(?i)priority"):
        rl.all({"k": rules.fixed(1, 1)}, priority=101)


async def scan_all(rl, **filters):
    """Gives the kind of each key."""
    found, cursor = {}, None
    while cursor != 0:
        reply = await result(rl.scan(cursor or 0, **filters))
        found, cursor = found | reply.keys, reply.cursor
    return {key: state["kind"] for key, state in found.items()}


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("client_class", ["Redis", "RedisCluster"])
@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_the_operators_commands(server, cluster, library, client_class, protocol):
    url = (server if client_class == "Redis" else cluster[0]).url
    async with either_rl(library, getattr(library, client_class).from_url(url, protocol=protocol)) as rl:
        keys = [f"{library.__name__}:{protocol}:{number}" for number in range(20)]
        for key in keys:
            assert await result(rl.ban(key, "1h")) == 3_600_000
            assert (await result(rl.slide(key, 1, 60, grain=1, shadow=True))).retry_after_ms > 0
        assert {(key, 1) for key in keys} <= set(await result(rl.top(100, shadow=True)))
        assert len(await result(rl.top(3, shadow=True))) == 3
        assert [key for key, _ in await result(rl.top(shadow=True, match=keys[7]))] == [keys[7]]

        assert await scan_all(rl, count=2, kind="ban", match="redis*") == dict.fromkeys(keys, "ban")

        assert [await result(rl.unban(keys[0])) for _ in range(2)] == [True, False]
        await result(rl.override("k", 7, "1h"))
        assert (await result(rl.fixed("k", 1, 60))).limit == 7
        assert await scan_all(rl, status="overridden") == {"k": "fixed"}
        assert [await result(rl.end_override("k")) for _ in range(2)] == [True, False]
        assert "RL.BAN" in "".join(await result(rl.help("ban")))


def test_a_short_page_counts_only_its_rows(rl):
    with rl.page("k", 10, 0, 60, max_limit=10) as page:
        page.rows = 4
    with pytest.raises(redis.ResponseError, match="ROWS"), rl.page("k", 10, 4, 60, max_limit=10) as page:
        page.rows = 11
    assert rl.try_page("k", 10, 4, 60, max_limit=10, owner="ann") and rl.commit("k", "ann", rows=0)
    assert rl.info("k")["next_offset"] == 4


def test_a_call_in_a_cluster_goes_straight_to_its_node(cluster):
    rl = redis_rl.RL(redis.RedisCluster.from_url(cluster[0].url), when_down="refuse")
    for node in cluster:
        node.run("CONFIG RESETSTAT")
    for tag in "abcdef":
        limits = {f"{{{tag}}}1": rules.fixed(9, "1m"), f"{{{tag}}}2": rules.fixed(9, "1m")}
        with rl.reserve(limits) as reservation, rl.lock(tag):
            reservation.report(f"{{{tag}}}1", rl.all(limits).remaining)
    assert not any(node.info("errorstat_MOVED") or node.info("cmdstat_command|getkeys") for node in cluster)


def test_every_public_parameter_is_explained():
    classes = [redis_rl.RL, redis_rl.AsyncRL]
    public = [*classes, redis_rl.add_error_handlers, redis_rl.Serializer, redis_rl.Reservation.report]
    public += [redis_rl.claim_of, redis_rl.reservation_of, redis_rl.HttpRefusal, redis_rl.RequestClaim]
    public += [getattr(package, name) for package in (rules, asgi, wsgi) for name in package.__all__]
    public += [method for each in classes for name, method in inspect.getmembers(each) if name[0] != "_"]
    unexplained = [
        (function.__qualname__, name)
        for function in public
        for name in inspect.signature(function).parameters
        if name != "self" and f"`{name}`" not in function.__doc__
    ]
    assert unexplained == [] and len(public) > 60
