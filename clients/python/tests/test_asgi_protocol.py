"""The middlewares between a bare ASGI app and a caller, each sending what the specification allows."""

from contextlib import suppress
from http import HTTPStatus

import httpx
import pytest
from helpers import async_rl

from redis_rl import rules
from redis_rl.asgi import IdempotencyMiddleware, RateLimitMiddleware

KEY = (b"idempotency-key", b"t1")
START = {"type": "http.response.start", "status": 201}
END = {"type": "http.response.body", "body": b"ok"}


async def call(app, body=b"", **fields):
    """Gives the messages that the app sent, with their headers as lists."""
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": [KEY], **fields}
    first = (
        {"type": "http.request", "body": body} if scope["type"] == "http" else {"type": "websocket.connect"}
    )
    incoming, sent = [{"type": "http.disconnect"}, first], []

    async def receive():
        return incoming.pop()

    async def send(message):
        sent.append({**message, "headers": [tuple(header) for header in message.get("headers", ())]})

    await app(scope, receive, send)
    return sent


class Sending:
    """An app that sends these messages, and counts its runs."""

    def __init__(self, *messages):
        self.messages, self.runs = messages, 0

    async def __call__(self, scope, receive, send):
        self.runs += 1
        for message in self.messages:
            if isinstance(message, Exception):
                raise message
            await send(message)


def idempotent(app, rl, **settings):
    return IdempotencyMiddleware(app, rl, lambda scope: "ann", **settings)


def limited(app, rl, rule, **settings):
    return RateLimitMiddleware(app, rl, lambda scope: {rule: rule}, **settings)


def values(message, name):
    return [value for each, value in message["headers"] if each.lower() == name]


def upload(content, boundary):
    content_type = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    request = httpx.Request("POST", "/", headers=content_type, data={"to": "bob"}, files={"file": content})
    return {"body": request.read(), "headers": [KEY, *request.headers.raw]}


async def test_an_upload_under_a_new_boundary_is_a_retry(server):
    async with async_rl(server) as rl:
        app = idempotent(handler := Sending(START, END), rl)
        tries = [(b"one\0\2", "one"), (b"one\0\2", "two"), (b"one\0\2", '"t=3"'), (b"two\0\2", "two")]
        statuses = [(await call(app, **upload(*each)))[0]["status"] for each in tries]
    assert (statuses, handler.runs) == ([201, 201, 201, 422], 1)


@pytest.mark.parametrize(
    "make_fields",
    [
        lambda: {"headers": [(b"Idempotency-Key", b"t1")]},
        lambda: {"headers": iter([list(KEY)])},
        lambda: {"extensions": None},
    ],
    ids=["capitals", "headers that can be read once", "no extensions"],
)
async def test_every_form_of_a_scope_runs_once(server, make_fields):
    seen = []

    async def handler(scope, receive, send):
        seen.append((len(list(scope["headers"])), await receive()))
        await Sending(START, END)(scope, receive, send)

    async with async_rl(server) as rl:
        app = limited(idempotent(handler, rl), rl, rules.fixed(9, "1h"))
        assert [(await call(app, **make_fields()))[1]["body"] for _ in range(2)] == [b"ok", b"ok"]
    # The second header asks for a plain body.
    assert seen == [(2, {"type": "http.request", "body": b"", "more_body": False})]


async def test_every_form_of_a_response_is_sent_and_stored(server):
    async def handler(scope, receive, send):
        await send({"type": "http.response.debug", "info": {}})
        await send({**START, "status": HTTPStatus.CREATED, "headers": iter([[b"a", b"1"]]), "trailers": True})
        buffer = bytearray(b"1")
        part = {"type": "http.response.body", "body": memoryview(buffer), "more_body": True}
        await send(part)
        buffer[0] = ord("2")
        await send(part)
        await send({"type": "http.response.body"})
        await send({"type": "http.response.trailers", "headers": [(b"b", b"2")]})

    async with async_rl(server) as rl:
        app = idempotent(handler, rl)
        (_, start, *parts, trailers), (replayed_start, replayed) = await call(app), await call(app)
    assert (start["headers"], trailers["headers"]) == ([(b"a", b"1")], [(b"b", b"2")])
    assert b"".join(part.get("body", b"") for part in parts) == replayed["body"] == b"12"
    assert (replayed_start["status"], values(replayed_start, b"a")) == (201, [b"1"])


async def test_a_file_that_the_server_sends_itself_is_not_made_again(server):
    async def handler(scope, receive, send):
        await receive()
        await Sending(START, {"type": "http.response.pathsend", "path": "/report"})(scope, receive, send)
        await receive()

    async with async_rl(server) as rl:
        app = idempotent(handler, rl)
        assert (await call(app))[1]["path"] == "/report"
        assert (await call(app))[0]["status"] == 410


@pytest.mark.parametrize(
    "rest",
    [[{**END, "body": b"x" * 11}], [{**END, "more_body": True}], [], [KeyError()]],
    ids=["too large", "unfinished", "no body", "raises"],
)
async def test_a_retry_status_always_frees_the_key(server, rest):
    async with async_rl(server) as rl:
        handler = Sending({**START, "status": 503}, *rest)
        app = idempotent(handler, rl, max_response_bytes=10, retry_statuses=[503])
        for _ in range(2):
            with suppress(KeyError):
                assert (await call(app))[0]["status"] == 503
    assert (handler.runs, server.run("DBSIZE")) == (2, 0)


@pytest.mark.parametrize(
    "stacked",
    [[rules.fixed(1, "1h"), rules.fixed(100, "1h")], [rules.fixed(100, "1h"), rules.fixed(1, "1h")]],
)
async def test_stacked_limiters_send_the_strictest_fields_once(server, stacked):
    handler = Sending({**START, "headers": [(b"X-RateLimit-Remaining", b"many")]}, END)
    async with async_rl(server) as rl:
        app = limited(limited(handler, rl, stacked[0]), rl, stacked[1])
        for status in [201, 429]:
            start, _ = await call(app)
            assert (start["status"], len(values(start, b"x-ratelimit-reset"))) == (status, 1)
            assert values(start, b"x-ratelimit-limit") + values(start, b"x-ratelimit-remaining") == [
                b"1",
                b"0",
            ]


async def test_a_refusal_keeps_the_fields_of_the_limiter_that_refused(server):
    async with async_rl(server) as rl:
        start, _ = await call(
            limited(limited(Sending(), rl, rules.fixed(5, "1h", cost=6)), rl, rules.fixed(2, "1h"))
        )
    assert (start["status"], values(start, b"x-ratelimit-limit")) == (429, [b"5"])


async def test_only_a_cors_preflight_is_free(server):
    preflight = [(b"Origin", b"null"), (b"access-control-request-method", b"POST")]
    async with async_rl(server) as rl:
        app = limited(Sending(START, END), rl, rules.fixed(0, "1h"))
        requests = [("OPTIONS", preflight), ("OPTIONS", preflight[:1]), ("POST", preflight)]
        starts = [(await call(app, method=method, headers=headers))[0] for method, headers in requests]
    assert [start["status"] for start in starts] == [201, 429, 429]


async def test_websocket_handshakes_are_limited_when_asked(server):
    handler = Sending({"type": "websocket.accept"})
    async with async_rl(server) as rl:
        await call(limited(handler, rl, rules.fixed(0, "1h")), type="websocket")
        app = limited(handler, rl, rules.fixed(1, "1h"), limit_websockets=True)
        [accepted] = await call(app, type="websocket")
        [closed] = await call(app, type="websocket", extensions=None)
        start, body = await call(app, type="websocket", extensions={"websocket.http.response": {}})
    assert (values(accepted, b"x-ratelimit-remaining"), closed["type"]) == ([b"0"], "websocket.close")
    assert (start["type"], start["status"]) == ("websocket.http.response.start", 429)
    assert (body["type"], handler.runs) == ("websocket.http.response.body", 2)
