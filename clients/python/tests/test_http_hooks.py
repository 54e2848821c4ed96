"""What a handler finds on its request, `required`, and refusals in the user's format."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import fastapi
import flask
import httpx
import pytest
import redis
from fastapi.responses import JSONResponse
from helpers import async_rl, soon
from test_asgi_protocol import END, START, Sending, call, idempotent, limited, values

from redis_rl import RL, RateLimited, RequestRefused, Unavailable, asgi, claim_of, reservation_of, rules, wsgi

KEY = {"Idempotency-Key": "t1"}
TOKENS = {"tokens": rules.fixed(100, "1h", cost=40)}
both_protocols = pytest.mark.parametrize("package", [asgi, wsgi], ids=["asgi", "wsgi"])


def in_fastapi(handle):
    app = fastapi.FastAPI()

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    def view(request: fastapi.Request):
        return fastapi.Response("ok", handle(request) or 201)

    return app


def in_flask(handle):
    app = flask.Flask(__name__)
    app.route("/<path:path>", methods=["GET", "POST"])(
        lambda path: ("ok", handle(flask.request.environ) or 201)
    )
    return app


@asynccontextmanager
async def site(package, server, handle, *layers):
    """Gives what sends a request. `handle` may give a status, and `layers` start with the innermost."""
    async with AsyncExitStack() as stack:
        if package is asgi:
            app, rl = in_fastapi(handle), await stack.enter_async_context(async_rl(server))
        else:
            app, rl = in_flask(handle), RL(redis.Redis.from_url(server.url), when_down="refuse")
        for layer in layers:
            app = layer(package, app, rl)
        if package is asgi:
            http = httpx.AsyncClient(transport=httpx.ASGITransport(app, False), base_url="http://site")
            yield (await stack.enter_async_context(http)).request
        else:
            http = stack.enter_context(
                httpx.Client(transport=httpx.WSGITransport(app), base_url="http://site")
            )
            yield lambda *request, **options: asyncio.to_thread(http.request, *request, **options)


def once(**settings):
    return lambda package, app, rl: package.IdempotencyMiddleware(app, rl, lambda _: "secret", **settings)


def limit(limits, **settings):
    return lambda package, app, rl: package.RateLimitMiddleware(app, rl, lambda _: limits, **settings)


def own_format(package, seen, status=None):
    def respond(request, refusal):
        seen.append(refusal)
        body = {"problem": refusal.detail, "path": request.get("path") or request["PATH_INFO"]}
        if package is asgi:
            return JSONResponse(body, status or refusal.status)
        return flask.Response(json.dumps(body), status or refusal.status)

    return respond


def the_claim(server):
    [key] = server.run("KEYS", "idem:*")
    return server.run("RL.INFO", key)


@both_protocols
@pytest.mark.parametrize("ending", [502, 429, KeyError()], ids=str)
async def test_a_handler_keeps_its_claim_and_the_next_sees_that_it_is_recovered(server, package, ending):
    seen = []

    def handle(request):
        claim = claim_of(request)
        seen.append(claim and (claim.status, claim.attempt))
        if len(seen) > 1:
            return 201
        claim.keep()
        if isinstance(ending, Exception):
            raise ending
        return ending

    async with site(package, server, handle, once(lease=0.6, wait=60, takeover=True)) as send:
        replies = [await send("POST", "/pay", headers=headers) for headers in (KEY, KEY, KEY, {})]
    first_status = 500 if isinstance(ending, Exception) else ending
    assert [reply.status_code for reply in replies] == [first_status, 201, 201, 201]
    assert seen == [("new", 1), ("recovered", 2), None]


@both_protocols
async def test_the_claims_note_names_the_request_but_not_its_caller(server, package):
    notes = []
    async with site(package, server, lambda _: notes.append(the_claim(server)[b"note"]), once()) as send:
        await send("POST", "/pay%20now?card=1", headers={"Idempotency-Key": '"t1"'})
    assert notes == [b"POST /pay now t1"]


async def test_a_long_note_loses_whole_characters_of_its_path(server):
    async with async_rl(server) as rl:
        app = idempotent(Sending({**START, "status": 503}, END), rl)
        await call(app, path="/" + "€" * 400, headers=[(b"idempotency-key", b"t\xe9")])
    assert the_claim(server)[b"note"].decode() == "POST /" + "€" * 338 + " té"


@both_protocols
async def test_a_required_key_is_asked_only_of_writes(server, package):
    async with site(package, server, lambda _: 200, once(required=True)) as send:
        refusal = await send("POST", "/pay")
        allowed = [await send("GET", "/pay"), await send("POST", "/pay", headers=KEY)]
    assert (refusal.status_code, refusal.json()) == (
        400,
        {"detail": "This request needs an Idempotency-Key."},
    )
    assert [reply.status_code for reply in allowed] == [200, 200]


@both_protocols
async def test_the_user_writes_each_refusal_of_a_key(own_server, package):
    seen = []
    layer = once(required=True, max_request_bytes=3, on_refusal=own_format(package, seen))
    async with site(package, own_server, lambda _: 503, layer) as send:
        await send("POST", "/pay", headers=KEY)
        replies = [
            await send("POST", "/pay", headers=headers, content=body)
            for headers, body in [
                (KEY, b""),
                (KEY, b"x"),
                (KEY, b"long"),
                ({"Idempotency-Key": '""'}, b""),
                ({}, b""),
            ]
        ]
        own_server.run("CONFIG SET", "maxmemory", 1)
        replies.append(await send("POST", "/pay", headers={"Idempotency-Key": "t2"}))
    assert [reply.status_code for reply in replies] == [409, 422, 413, 400, 400, 503]
    assert [reply.json() for reply in replies] == [{"problem": each.detail, "path": "/pay"} for each in seen]
    assert replies[0].headers["retry-after"] == "1"
    assert isinstance(seen[0].error, RequestRefused) and isinstance(seen[-1].error, Unavailable)


@both_protocols
async def test_the_users_refusal_of_a_limit_gets_the_fields_and_is_never_stored(server, package):
    seen = []
    layer = limit({"k": rules.fixed(1, "1h")}, on_refusal=own_format(package, seen, status=403))
    server.run("RL.FIXED", "k", 1, "1h")
    async with site(package, server, lambda _: 201, layer, once()) as send:
        refusal = await send("POST", "/pay", headers=KEY)
        server.run("DEL", "k")
        retry = await send("POST", "/pay", headers=KEY)
    assert (refusal.status_code, refusal.json()["problem"], retry.status_code) == (
        403,
        "Too many requests.",
        201,
    )
    assert refusal.headers["x-ratelimit-remaining"] == "0" and int(refusal.headers["retry-after"]) > 3_400
    assert isinstance(seen[0].error, RateLimited) and seen[0].error.reply.limit == 1


async def test_the_user_writes_the_refusal_of_a_handshake(server):
    async with async_rl(server) as rl:
        app = limited(
            Sending(), rl, rules.fixed(0, "1h"), limit_websockets=True, on_refusal=own_format(asgi, [])
        )
        start, body = await call(app, type="websocket", extensions={"websocket.http.response": {}})
    assert (start["type"], values(start, b"x-ratelimit-limit")) == ("websocket.http.response.start", [b"0"])
    assert json.loads(body["body"])["problem"] == "Too many requests."


@both_protocols
@pytest.mark.parametrize("slot", [{}, {"slot": rules.lock()}], ids=["alone", "with a slot"])
async def test_a_handler_reports_its_real_cost_and_a_failed_request_is_free(server, package, slot, caplog):
    costs = [7, 0, None, 2.5]

    def handle(request):
        if (cost := costs.pop(0)) is not None:
            reservation_of(request).report("tokens", cost)
        if cost == 0:
            raise KeyError

    outcomes = []
    async with site(package, server, handle, limit(TOKENS | slot, reserve_for="1m")) as send:
        while costs:
            outcomes.append(((await send("GET", "/chat")).status_code, int(server.run("GET", "tokens"))))
    assert outcomes == [(201, 7), (500, 7), (201, 47), (201, 87)]
    assert "did not end as it should" in caplog.text and not server.run("EXISTS", "slot")


@both_protocols
async def test_a_request_has_a_reservation_only_if_the_user_asks(server, package):
    seen = []
    async with site(
        package, server, lambda request: seen.append(reservation_of(request)), limit(TOKENS)
    ) as send:
        await send("GET", "/chat")
    assert (seen, server.run("KEYS", "*")) == ([None], [b"tokens"])


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([START, END], [40, 7]),
        ([{**START, "headers": [(b"content-length", b"2")]}, {**END, "more_body": True}], [40, 7]),
        ([{**START, "status": 204}], [7]),
    ],
    ids=["chunked", "with a length", "no content"],
)
async def test_asgi_settles_before_the_last_byte(server, messages, expected):
    used = []

    async def handler(scope, receive, send):
        reservation_of(scope).report("tokens", 7)
        await Sending(*messages)(scope, receive, send)

    async def send(_message):
        used.append(int(server.run("GET", "tokens")))

    async with async_rl(server) as rl:
        app = asgi.RateLimitMiddleware(handler, rl, lambda _: TOKENS, reserve_for="1m")
        await app({"type": "http", "method": "GET", "headers": []}, None, send)
    assert used == expected


def test_wsgi_settles_before_the_last_byte(rl):
    def handler(environ, start_response):
        start_response("200 OK", [("Content-Length", "2")])
        yield b"o"
        reservation_of(environ).report("tokens", 7)
        yield b"k"

    app = wsgi.RateLimitMiddleware(handler, rl, lambda _: TOKENS, reserve_for="1m")
    assert [rl.info("tokens")["used"] for _ in app({"REQUEST_METHOD": "GET"}, lambda *_: None)] == [40, 7]


async def test_a_client_that_leaves_frees_its_slot_and_still_pays_the_real_cost(server):
    async def handler(scope, receive, send):
        await soon("the slot is free", lambda: not server.run("EXISTS", "slot"))
        reservation_of(scope).report("tokens", 90)

    async with async_rl(server) as rl:
        limits = TOKENS | {"slot": rules.lock("1h")}
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.disconnect"})
        app = asgi.RateLimitMiddleware(handler, rl, lambda _: limits, reserve_for="1m")
        await app({"type": "http", "method": "GET", "headers": []}, incoming.get, None)
    assert server.run("GET", "tokens") == b"90"
