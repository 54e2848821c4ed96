"""The WSGI middleware under gunicorn, whose workers are forked after the client was made."""

import hashlib
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import servers
from servers import ROOT, eventually

BODY = b"\xff\x00\n{}"


@pytest.fixture(scope="module", params=["in_flask", "in_django"])
def site(request, shared_server, tmp_path_factory):
    port, home = servers.free_port(), tmp_path_factory.mktemp("gunicorn")
    command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=2", "--threads=4"]
    command += [f"--bind=127.0.0.1:{port}", "--log-level=critical", f"wsgi_sites:{request.param}()"]
    paths = os.pathsep.join([str(Path(__file__).parent), str(ROOT / "clients/python/src")])
    env = os.environ | {"REDIS_URL": shared_server.url, "PYTHONPATH": paths}
    # It keeps a control socket in one of these.
    env |= {"HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
    headers = {"Idempotency-Key": "t1", "Connection": "close"}
    with (
        servers.running(command, port, env=env, cwd=home, start_new_session=True) as master,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60
        ) as http,
    ):
        try:
            yield http
        finally:
            os.killpg(master.pid, signal.SIGKILL)


@pytest.fixture
def http(site, server):
    return site


def runs(server, name):
    return int(server.run("HGET", "runs", name) or 0)


def test_a_limit_answers_429_with_its_fields(http, server):
    http.options("/limited", headers={"Origin": "null", "Access-Control-Request-Method": "POST"})
    replies = [http.get("/limited") for _ in range(3)]
    seen = [(reply.status_code, reply.headers["x-ratelimit-remaining"]) for reply in replies]
    assert seen == [(201, "1"), (201, "0"), (429, "0")]
    assert replies[0].headers["ratelimit-policy"] == '"rule1";q=2;w=3600'
    assert 3_400 < int(replies[2].headers["retry-after"]) <= 3_600


def test_a_duplicate_gets_the_stored_status_headers_and_body(http, server):
    first, chunked = http.post("/pay", content=BODY), http.post("/pay", content=iter([BODY[:2], BODY[2:]]))
    assert (first.content, chunked.status_code, chunked.content, runs(server, "pay")) == (BODY, 201, BODY, 1)
    assert len(chunked.headers.get_list("set-cookie")) == 2
    assert chunked.headers.get_list("set-cookie") == first.headers.get_list("set-cookie")
    assert chunked.headers["idempotent-replayed"] == "true" and "idempotent-replayed" not in first.headers
    assert [http.post("/pay").status_code, http.post("/pay?x=1", content=BODY).status_code] == [422, 422]
    assert http.post("/pay", content=iter([b"a", b"b"]), headers={"User": "bob"}).content == b"ab"


def test_it_shares_its_keys_with_the_asgi_middleware(http, server):
    stored = (ROOT / "tests/fixtures/response-1.bin").read_bytes()
    server.run("SET", "idem:917148fa7fb45d26cff48fc2ce8673b4e38518a7505b42a9428bd35b37801eb7", stored)
    replay = http.post("/pay?x=1", content=BODY)
    assert (replay.status_code, replay.content, runs(server, "pay")) == (201, BODY, 0)
    http.post("/%C3%A9%F0%9F%92%B6%7F%FF")
    names = rb'["ann", "POST", "/\u00e9\ud83d\udcb6\u007f\ufffd", "t1"]'
    assert server.run("EXISTS", "idem:" + hashlib.sha256(names).hexdigest())


def test_bad_requests_are_refused_before_the_view(http, server):
    assert http.post("/pay", headers={"Idempotency-Key": "x" * 256}).status_code == 400
    assert [http.post("/pay", content=body).status_code for body in (b"x" * 101, iter([b"x" * 101]))] == [
        413
    ] * 2
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as half:
        half.sendall(b"POST /pay HTTP/1.1\r\nHost: x\r\nIdempotency-Key: t1\r\nContent-Length: 9\r\n\r\nab")
        half.shutdown(socket.SHUT_WR)
        assert not half.recv(12).startswith(b"HTTP/1.1 2")
    assert server.run("DBSIZE") == 0


def test_a_duplicate_in_flight_gets_409(http, server):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(http.post, "/slow")
        eventually("the view runs", lambda: runs(server, "slow"))
        duplicate = http.post("/slow")
        server.run("LPUSH", "go on", 1)
    assert (first.result().status_code, duplicate.status_code, duplicate.headers["retry-after"]) == (
        201,
        409,
        "1",
    )


@pytest.mark.parametrize(
    ("name", "statuses", "expected_runs"),
    [
        ("raises", [500, 500], 1),
        ("broken", [500, 409], 1),
        ("says429", [429, 429], 2),
        ("says503", [503, 409], 1),
        ("says500", [500, 500], 1),
        ("large", [200, 410], 1),
    ],
)
def test_which_outcomes_free_the_key(http, server, name, statuses, expected_runs):
    replies = [http.post(f"/{name}") for _ in statuses]
    assert ([reply.status_code for reply in replies], runs(server, name)) == (statuses, expected_runs)
    assert name != "large" or replies[0].content == b"x" * 1_800


@pytest.mark.parametrize("client_stays", [True, False])
def test_a_slot_is_held_until_the_response_has_ended_or_the_client_has_gone(http, server, client_stays):
    assert {http.get("/slot").status_code for _ in range(20)} == {201}
    with http.stream("GET", "/stream") as response:
        refusal = http.get("/slot")
        assert (response.status_code, refusal.status_code, refusal.headers["retry-after"]) == (200, 429, "1")
        if client_stays:
            server.run("LPUSH", "go on", 1)
            assert len(response.read()) == 600_600 and not server.run("EXISTS", "slots")
    server.run("LPUSH", "go on", 1)
    eventually("the slot is free", lambda: not server.run("EXISTS", "slots"))
