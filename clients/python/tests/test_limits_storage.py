import time

import flask
import flask_limiter
import limits
import pytest
import servers
import slowapi
from fastapi import FastAPI, Request, Response
from fastapi.testclient import TestClient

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
