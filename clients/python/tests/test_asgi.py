import asyncio
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import redis.asyncio
import servers
import uvicorn
from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from servers import eventually

from redis_rl import AsyncRL, rules
from redis_rl.asgi import IdempotencyMiddleware, RateLimitMiddleware

BODY = b"\xff\x00\n{}"


@contextmanager
def serving(server, when_down="refuse", wrap_outside=False):
    """Gives an HTTP client, how often each handler ran, and what lets /slow go on."""
    api, runs, go_on = FastAPI(), Counter(), threading.Event()

    def fail():
        raise KeyError

    async def chunks(name):
        yield b"x" * 600
        if name == "slow":
            await asyncio.to_thread(go_on.wait)
        if name == "broken":
            fail()
        yield b"x" * (600 if name == "large" else 1)

    @api.api_route("/{name}", methods=["GET", "POST", "PUT"])
    async def handle(name: str, request: Request, tasks: BackgroundTasks):
        runs[name] += 1
        if name == "raises" and runs[name] == 1:
            fail()
        if name == "background":
            tasks.add_task(fail)
        if name in ("slow", "large", "broken"):
            return StreamingResponse(chunks(name))
        response = Response(await request.body(), int(name[4:]) if name.startswith("says") else 201)
        response.set_cookie("a", str(runs[name]))
        response.set_cookie("b", "2")
        return response

    def caller(scope):
        return Request(scope).headers.get("user", "ann")

    def rules_of(scope):
        if scope["path"] != "/limited":
            return {}
        return {f"rate:{caller(scope)}": rules.fixed(*Request(scope).headers["rule"].split())}

    rl = AsyncRL(redis.asyncio.Redis.from_url(server.url), when_down=when_down)
    settings = {"rl": rl, "caller": caller, "max_request_bytes": 100, "max_response_bytes": 1_000}
    if wrap_outside:
        app = RateLimitMiddleware(IdempotencyMiddleware(api, **settings), rl, rules_of)
    else:
        api.add_middleware(IdempotencyMiddleware, **settings)
        api.add_middleware(RateLimitMiddleware, rl=rl, rules=rules_of)
        app = api
    web = uvicorn.Server(
        uvicorn.Config(app, host="127.0.0.1", port=servers.free_port(), log_level="critical")
    )
    thread = threading.Thread(target=web.run)
    thread.start()
    try:
        eventually("uvicorn has started", lambda: web.started)
        # A connection is closed after an exception, so none is used twice.
        headers = {"Idempotency-Key": "t1", "Connection": "close"}
        with httpx.Client(
            base_url=f"http://127.0.0.1:{web.config.port}", headers=headers, trust_env=False, timeout=60
        ) as http:
            yield http, runs, go_on
    finally:
        go_on.set()
        web.should_exit = True
        thread.join()


@pytest.fixture(params=[False, True], ids=["added", "wrapped"])
def site(server, request):
    with serving(server, wrap_outside=request.param) as site:
        yield site


def test_a_rate_limit_answers_429_with_its_headers(site):
    http, runs, _ = site
    started = time.time()
    first, second, third = (http.get("/limited", headers={"rule": "2 100.5"}) for _ in range(3))
    assert [reply.status_code for reply in (first, second, third)] == [201, 201, 429]
    assert [reply.headers["x-ratelimit-remaining"] for reply in (first, second, third)] == ["1", "0", "0"]
    assert third.headers["x-ratelimit-limit"] == "2" and "retry-after" not in first.headers
    assert started + 100.49 <= int(third.headers["x-ratelimit-reset"]) <= time.time() + 101.5
    assert 100.49 - (time.time() - started) <= int(third.headers["retry-after"]) <= 101
    assert "retry-after" not in http.get("/limited", headers={"rule": "0 1", "user": "bob"}).headers
    assert "x-ratelimit-limit" not in http.get("/free").headers and runs["limited"] == 2


def test_a_duplicate_gets_the_stored_status_headers_and_body(site):
    http, runs, _ = site
    first, again = (
        http.post("/pay", content=BODY),
        http.post("/pay", content=BODY, headers={"Idempotency-Key": '"t1"'}),
    )
    assert (again.status_code, again.content, runs["pay"]) == (201, BODY, 1)
    assert len(again.headers.get_list("set-cookie")) == 2
    assert again.headers.get_list("set-cookie") == first.headers.get_list("set-cookie")
    assert again.headers["idempotent-replayed"] == "true" and "idempotent-replayed" not in first.headers
    assert [
        http.post("/pay", content=b"other").status_code,
        http.post("/pay?x=1", content=BODY).status_code,
    ] == [422, 422]


def test_a_key_is_scoped_by_caller_method_and_path(site):
    http, runs, _ = site
    for _ in range(2):
        http.post("/a")
        http.post("/a", headers={"user": "bob"})
        http.put("/a")
        http.post("/b")
        http.get("/c")
    assert runs == {"a": 3, "b": 1, "c": 2}


def test_bad_requests_are_refused_before_the_handler(site):
    http, runs, _ = site
    for keys in [[""], ["x" * 256], ["a", "b"]]:
        assert http.post("/pay", headers=[("Idempotency-Key", key) for key in keys]).status_code == 400
    assert http.post("/pay", content=b"x" * 101).status_code == 413
    assert not runs


def test_a_duplicate_in_flight_gets_409(site):
    http, runs, go_on = site
    with ThreadPoolExecutor() as pool:
        first = pool.submit(http.post, "/slow")
        eventually("the handler runs", lambda: runs["slow"])
        duplicate = http.post("/slow")
        go_on.set()
    assert (duplicate.status_code, duplicate.headers["retry-after"]) == (409, "1")
    assert (first.result().content, runs["slow"]) == (http.post("/slow").content, 1)


def test_a_client_that_goes_away_finds_its_response_stored(site):
    http, runs, go_on = site
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as impatient:
        impatient.sendall(b"POST /slow HTTP/1.1\r\nHost: x\r\nIdempotency-Key: t1\r\n\r\n")
        eventually("the handler runs", lambda: runs["slow"])
    assert http.post("/slow").status_code == 409
    go_on.set()
    eventually("it is stored", lambda: http.post("/slow").status_code != 409)
    assert (http.post("/slow").content, runs["slow"]) == (b"x" * 601, 1)


def test_only_a_status_that_asks_for_a_retry_frees_the_key(site):
    http, runs, _ = site
    # The 500 is stored if the framework makes it inside the middleware.
    assert [http.post("/raises").status_code for _ in range(2)] in ([500, 409], [500, 500])
    assert [http.post("/background").status_code for _ in range(2)] == [201, 201]
    assert [http.post("/says500").status_code for _ in range(2)] == [500, 500]
    assert [http.post("/broken").status_code for _ in range(2)] == [500, 409]
    assert [http.post("/says429").status_code for _ in range(2)] == [429, 429]
    assert [http.post("/says503").status_code for _ in range(2)] == [503, 409]
    assert runs == {"raises": 1, "background": 1, "says500": 1, "broken": 1, "says429": 2, "says503": 1}


def test_a_response_too_large_to_store_is_sent_and_never_made_again(own_server):
    own_server.run("CONFIG SET", "rl.max-result-bytes", 10)
    with serving(own_server) as (http, runs, _):
        assert (http.post("/large").content, http.post("/pay", content=BODY).content) == (b"x" * 1_200, BODY)
        assert [http.post("/large").status_code, http.post("/pay", content=BODY).status_code] == [410, 410]
        assert runs == {"large": 1, "pay": 1}


@pytest.mark.parametrize(("when_down", "status"), [("allow", 201), ("refuse", 503)])
def test_while_redis_is_down(own_server, when_down, status):
    with serving(own_server, when_down) as (http, runs, _):
        own_server.process.kill()
        own_server.process.wait()
        assert http.get("/limited", headers={"rule": "0 1"}).status_code == status
        assert (http.post("/pay").status_code, runs["pay"]) == (503, 0)


def test_a_response_stored_in_format_1_is_replayed(site, server):
    http, runs, _ = site
    stored = (servers.ROOT / "tests/fixtures/response-1.bin").read_bytes()
    server.run("SET", "idem:917148fa7fb45d26cff48fc2ce8673b4e38518a7505b42a9428bd35b37801eb7", stored)
    replay = http.post("/pay?x=1", content=BODY)
    assert (replay.status_code, replay.content, replay.cookies["a"], runs["pay"]) == (201, BODY, "1", 0)
