import time

import flask
import flask_limiter
import limits
import limits.aio.strategies
import pytest
import redis
import servers
import slowapi
from fastapi import FastAPI, Request, Response
from fastapi.testclient import TestClient
from helpers import result

import redis_rl.limits  # noqa: F401

STRATEGIES = {"fixed-window": "rl.fixed", "moving-window": "rl.slide"}


def uri(server):
    return server.url.replace("redis://", "redis+rl://")


def flask_site(server, strategy):
    app = flask.Flask(__name__)
    limiter = flask_limiter.Limiter(
        lambda: "ann", app=app, storage_uri=uri(server), strategy=strategy, headers_enabled=True
    )
    app.add_url_rule("/", "home", limiter.limit("2/hour")(lambda: "hello"))
    return app.test_client()


def slowapi_site(server, strategy):
    app = FastAPI()
    app.state.limiter = slowapi.Limiter(
        lambda: "ann", storage_uri=uri(server), strategy=strategy, headers_enabled=True
    )
    app.add_exception_handler(slowapi.errors.RateLimitExceeded, slowapi._rate_limit_exceeded_handler)

    @app.get("/")
    @app.state.limiter.limit("2/hour")
    def home(request: Request):
        return Response("hello")

    return TestClient(app)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("make_site", [flask_site, slowapi_site])
def test_a_framework_limits_through_the_module(own_server, make_site, strategy):
    site = make_site(own_server, strategy)
    replies = [site.get("/") for _ in range(3)]
    assert [(reply.status_code, reply.headers["X-RateLimit-Remaining"]) for reply in replies] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
    ]
    assert 3_500 < int(replies[2].headers["Retry-After"]) <= 3_601
    assert own_server.info(f"cmdstat_{STRATEGIES[strategy]}") and not own_server.info("cmdstat_evalsha")


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("limit", "costs"),
    [
        ("5/hour", [2, 2, 2, 1, 9, 1]),
        ("5/hour", [4.0, 1.0, 1.0]),
        ("5/hour", [4, -2, 0, 3, 1]),
        ("5/hour", [1, 2**53 + 2, 1]),
        ("0/hour", [1, 0]),
        ("2 per 20 years", [1, 1, 1]),
        (f"{2**54}/hour", [1, 2]),
    ],
)
def test_it_answers_as_the_lua_storage_does(server, strategy, limit, costs):
    def story(url, who):
        limiter = limits.strategies.STRATEGIES[strategy](limits.storage.storage_from_string(url))
        item, seen = limits.parse(limit), []
        for cost in costs:
            seen += [limiter.test(item, who, cost=cost), limiter.hit(item, who, cost=cost)]
            reset_at, remaining = limiter.get_window_stats(item, who)
            seen += [remaining, round((reset_at - time.time()) / 100)]
        limiter.clear(item, who)
        return [*seen, limiter.get_window_stats(item, who).remaining, limiter.storage.check()]

    assert story(uri(server), "ann") == story(server.url, "bob")


@pytest.mark.parametrize(("strategy", "left"), [("fixed-window", 2), ("moving-window", 4)])
def test_switching_over_live_keys(server, strategy, left):
    old, new = (
        limits.strategies.STRATEGIES[strategy](limits.storage.storage_from_string(url))
        for url in (server.url, uri(server))
    )
    item = limits.parse("5/hour")
    assert old.hit(item, "ann", cost=2) and new.hit(item, "ann")
    assert new.get_window_stats(item, "ann").remaining == left
    new.storage.reset()
    assert server.run("DBSIZE") == 0


@pytest.mark.parametrize("scheme", ["redis+rl+unix", "redis+unix+rl"])
def test_over_a_unix_socket(scheme):
    with servers.server("unixsocket socket") as server:
        servers.eventually("the socket is there", (server.directory / "socket").exists)
        storage = limits.storage.storage_from_string(f"{scheme}://{server.directory}/socket")
        limiter, item = limits.strategies.MovingWindowRateLimiter(storage), limits.parse("1/hour")
        assert [limiter.hit(item), limiter.hit(item)] == [True, False]
        assert server.info("cmdstat_rl.slide")["calls"] == 2


# Each strategy's key for the limit "3/hour" of ann.
KEYS = [
    ("fixed-window", "LIMITS:LIMITER/ann/3/1/hour"),
    ("moving-window", "LIMITS:rl:LIMITER/ann/3/1/hour"),
    ("sliding-window-counter", "LIMITS:{LIMITER/ann/3/1/hour}"),
]
THREE_AN_HOUR = limits.parse("3/hour")


def limiter_of(url, strategy):
    strategies = limits.aio.strategies if url.startswith("async+") else limits.strategies
    return strategies.STRATEGIES[strategy](limits.storage.storage_from_string(url))


@pytest.mark.parametrize(("strategy", "key"), KEYS)
@pytest.mark.parametrize("ban", ["10m", "1d"])
def test_a_ban_refuses_and_the_count_outlasts_it(server, strategy, key, ban):
    limiter = limiter_of(uri(server), strategy)
    assert limiter.hit(THREE_AN_HOUR, "ann")
    banned_s = server.run("RL.BAN", key, ban) / 1_000
    assert not limiter.test(THREE_AN_HOUR, "ann") and not limiter.hit(THREE_AN_HOUR, "ann")
    reset_at, remaining = limiter.get_window_stats(THREE_AN_HOUR, "ann")
    assert remaining == 0
    if strategy != "sliding-window-counter":
        assert reset_at > time.time() + banned_s - 100
    server.run("RL.UNBAN", key)
    # The fixed window of `limits` counts refused hits too.
    left = 1 if strategy == "fixed-window" else 2
    assert sum(limiter.hit(THREE_AN_HOUR, "ann") for _ in range(9)) == left


@pytest.mark.parametrize(("strategy", "key"), KEYS)
@pytest.mark.parametrize("override", [0, 2, 3, 6])
def test_only_the_moving_window_follows_an_override(server, strategy, key, override):
    limiter = limiter_of(uri(server), strategy)
    server.run("RL.OVERRIDE", key, override, "30d")
    limit = override if strategy == "moving-window" else 3
    for used in range(9):
        reset_at, remaining = limiter.get_window_stats(THREE_AN_HOUR, "ann")
        assert remaining == max(limit - used, 0) and reset_at < time.time() + 7_201
        assert limiter.test(THREE_AN_HOUR, "ann") == limiter.hit(THREE_AN_HOUR, "ann") == (used < limit)


def test_costs_that_only_lua_takes_do_not_raise_under_an_override(server):
    limiter = limiter_of(uri(server), "fixed-window")
    server.run("RL.OVERRIDE", KEYS[0][1], 9, "1d")
    hits = [limiter.hit(THREE_AN_HOUR, "ann", cost=cost) for cost in (2, -2, 2**60)]
    assert hits == [True, True, False]


@pytest.mark.parametrize(("strategy", "key"), KEYS)
@pytest.mark.parametrize("scheme", ["async+redis+rl", "redis+rl+cluster", "async+redis+rl+cluster"])
async def test_the_async_and_cluster_forms(server, cluster, scheme, strategy, key):
    nodes = cluster if "cluster" in scheme else [server]
    limiter = limiter_of(f"{scheme}://127.0.0.1:{nodes[0].port}", strategy)
    for who in ["ann", "bob", "cy", "di"]:
        assert [await result(limiter.hit(THREE_AN_HOUR, who)) for _ in range(4)] == [True] * 3 + [False]
    await result(limiter.clear(THREE_AN_HOUR, "ann"))
    assert (await result(limiter.get_window_stats(THREE_AN_HOUR, "ann"))).remaining == 3
    client = (redis.RedisCluster if "cluster" in scheme else redis.Redis).from_url(nodes[0].url)
    client.execute_command("RL.BAN", key, "1h")
    assert not await result(limiter.hit(THREE_AN_HOUR, "ann"))
    assert (await result(limiter.get_window_stats(THREE_AN_HOUR, "ann"))).remaining == 0
    await result(limiter.storage.reset())
    assert sum(node.run("DBSIZE") for node in nodes) == 0
