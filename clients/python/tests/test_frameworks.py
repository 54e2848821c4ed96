"""Our middleware changes neither the request nor the response, whatever stands inside or outside it."""

import asyncio
import itertools
import os
from contextlib import asynccontextmanager

import framework_sites as sites
import httpx
import mangum
import pytest
import redis
import redis.asyncio
import servers
from helpers import either_rl, result

from redis_rl import AsyncRL, asgi, rules, wsgi

pytestmark = pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")

SITES = {
    "fastapi": (asgi, sites.in_fastapi, sites.starlette_middleware),
    "django on asgi": (asgi, sites.in_django_on_asgi, sites.asgi_timeout),
    "flask": (wsgi, sites.in_flask, sites.wsgi_middleware),
    "django": (wsgi, sites.in_django, sites.wsgi_middleware),
}
each_site = pytest.mark.parametrize("site", SITES)
each_side = pytest.mark.parametrize("side", ["inside", "outside"])

MULTIPART = {"Content-Type": "multipart/form-data; boundary=fixed"}
# Large enough for each framework to put it on the disk.
UPLOAD = os.urandom(3 << 20)
REQUESTS = [
    ("/json", {"json": {"cents": 5}}),
    ("/form", {"data": {"to": "bob"}}),
    ("/upload", {"data": {"to": "bob"}, "files": {"file": UPLOAD}, "headers": MULTIPART}),
    ("/plain", {}),
    ("/stream", {}),
    ("/raises", {}),
]


def guarded(package, app, rl, **settings):
    app = package.IdempotencyMiddleware(app, rl, lambda _: "ann", **settings)
    return package.RateLimitMiddleware(
        app, rl, lambda _: {"rate": rules.fixed(99, "1h"), "slot": rules.lock(permits=9)}
    )


@asynccontextmanager
async def serving(server, site, side, guard=guarded, **settings):
    """Gives a function that posts, and the observer. `side` is where the usual middleware stands."""
    package, make_app, usual = SITES[site]
    library, observer = redis.asyncio if package is asgi else redis, sites.Observer()
    async with either_rl(library, library.Redis.from_url(server.url)) as rl:
        app = make_app(observer)
        if side == "inside":
            app = guard(package, usual(app, observer), rl, **settings)
        else:
            app = usual(guard(package, app, rl, **settings), observer)
        options = {
            "base_url": "http://site",
            "headers": {"Origin": sites.ORIGIN, "Accept-Encoding": "identity"},
        }
        if package is asgi:
            http = httpx.AsyncClient(
                transport=httpx.ASGITransport(app, raise_app_exceptions=False), **options
            )
        else:
            http = httpx.Client(transport=httpx.WSGITransport(app), **options)

        async def post(path, token="t1", headers=(), **content):
            return await result(
                http.post(path, headers={"Idempotency-Key": token, **dict(headers)}, **content)
            )

        try:
            yield post, observer
        finally:
            observer.may_end.set()


def as_the_client_sees(reply):
    # A signed cookie differs each second, and Django pads what it compresses at random.
    headers = [
        (name, value.partition("=")[0] if name == "set-cookie" else value)
        for name, value in reply.headers.multi_items()
        if "ratelimit" not in name and name != "content-length"
    ]
    assert int(reply.headers.get("content-length", reply.num_bytes_downloaded)) == reply.num_bytes_downloaded
    return reply.status_code, sorted(headers), reply.content


@each_site
@each_side
@pytest.mark.parametrize("max_response_bytes", [8 << 20, 10], ids=["stored", "too large"])
async def test_the_handler_and_the_client_see_the_same_with_and_without_it(
    server, site, side, max_response_bytes
):
    views = []
    for guard in (lambda package, app, rl, **_: app, guarded):
        async with serving(server, site, side, guard, max_response_bytes=max_response_bytes) as (
            post,
            observer,
        ):
            replies = [await post(path, **content) for path, content in REQUESTS]
        views.append((observer.seen, list(map(as_the_client_sees, replies))))
        assert [upload.closed for upload in observer.uploads] == [True]
    assert views[1] == views[0]
    assert [reply.status_code for reply in replies] == [201] * 5 + [500]
    assert [visits for _, visits, *_ in observer.seen] == [None, 1, 2, 3, 4, 5]
    first = replies[0].headers
    assert first["access-control-allow-origin"] == sites.ORIGIN
    assert first.get_list("x-ratelimit-remaining") == ["98"] and not server.run("EXISTS", "slot")


@each_site
@each_side
async def test_a_replay_is_compressed_only_for_a_retry_that_accepts_it(server, site, side):
    async with serving(server, site, side) as (post, observer):
        replies = [
            await post("/pay", headers={"Accept-Encoding": each}) for each in ("gzip", "gzip", "identity")
        ]
    # The compression of Flask and Django is a part of the app, and so is always inside.
    coding = "gzip" if (site, side) == ("fastapi", "outside") else None
    assert [reply.headers.get("content-encoding") for reply in replies] == [coding, coding, None]
    assert {as_the_client_sees(reply)[::2] for reply in replies} == {(201, sites.TEXT.encode())}
    assert len(observer.seen) == 1


@each_site
@each_side
async def test_a_timeout_wrappers_503_does_not_let_the_handler_run_twice(server, site, side):
    async with serving(server, site, side) as (post, observer):
        # Under load, the first timeouts may come before the handler has begun.
        for attempt in itertools.count(1):
            observer.timeout_s = attempt / 10
            first = await post("/slow", str(attempt))
            if observer.seen:
                break
        observer.timeout_s, runs = 60, len(observer.seen)
        retry = await post("/slow", str(attempt))
        assert (first.status_code, retry.status_code, len(observer.seen)) == (503, 409, runs)


@each_site
async def test_the_503_of_our_limit_middleware_frees_the_key(own_server, site):
    package = SITES[site][0]
    library = redis.asyncio if package is asgi else redis
    own_server.run("CONFIG SET", "maxmemory", 1)
    async with either_rl(library, library.Redis.from_url(own_server.url)) as of_limits:

        def limits_inside(package, app, rl):
            app = package.RateLimitMiddleware(app, of_limits, lambda _: {"rate": rules.fixed(9, "1h")})
            return package.IdempotencyMiddleware(app, rl, lambda _: "ann")

        with servers.server() as of_claims:
            async with serving(of_claims, site, "inside", limits_inside) as (post, _):
                refused = await post("/pay")
                own_server.run("CONFIG SET", "maxmemory", 0)
                assert (refused.status_code, (await post("/pay")).status_code) == (503, 201)


@each_site
async def test_a_listed_503_frees_the_key(server, site):
    async with serving(server, site, "inside", retry_statuses=[503]) as (post, observer):
        observer.timeout_s = 0.05
        assert (await post("/slow")).status_code == 503 and server.run("KEYS", "idem:*") == []


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_behind_mangum_a_key_runs_once(server, version):
    def pay(cents):
        headers = {"Idempotency-Key": "t1", "Content-Type": "application/json", "Host": "site"}
        event = {
            "version": version,
            "headers": headers,
            "body": f'{{"cents": {cents}}}',
            "requestContext": {},
        }
        if version == "1.0":
            event |= {"resource": "/pay", "path": "/pay", "httpMethod": "POST"}
        else:
            event["requestContext"]["http"] = {"method": "POST", "path": "/pay", "sourceIp": "127.0.0.1"}
        reply = handler(event, {})
        return reply["statusCode"], reply["body"]

    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    client, observer = redis.asyncio.Redis.from_url(server.url), sites.Observer()
    try:
        app = sites.starlette_middleware(sites.in_fastapi(observer), observer)
        handler = mangum.Mangum(guarded(asgi, app, AsyncRL(client, when_down="refuse")), lifespan="off")
        first, again, other = pay(500), pay(500), pay(900)
    finally:
        loop.run_until_complete(client.aclose())
        asyncio.set_event_loop(None)
        loop.close()
    assert first == again == (201, sites.TEXT) and other[0] == 422
    assert [body for *_, body, _ in observer.seen] == [b'{"cents": 500}'] and not server.run("EXISTS", "slot")
