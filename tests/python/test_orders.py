"""One black-box suite for the example API, in each language and in pairs of them on one Redis."""

import gzip
import hashlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
import servers
from servers import ROOT, eventually

LANGUAGES = ["python", "node", "go", "java"]
PAIRS = list(itertools.permutations(LANGUAGES, 2))
ORDER = b'{"cents": 999}'
RUNNING, TOKENS = "{chat:ann}:running", "{chat:ann}:tokens"
TOO_MANY = {"detail": "Too many requests."}


@contextmanager
def serving(language, redis_url):
    port = servers.free_port()
    settings = {"CLIENT": language, "PORT": str(port), "REDIS_URL": redis_url, "PYTHON": sys.executable}
    options = {"cwd": ROOT, "env": os.environ | settings, "start_new_session": True}
    with servers.running(["examples/orders/serve.sh"], port, **options) as process:
        try:
            yield port
        finally:
            # The script may have started the server as its child.
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def client_of(port):
    headers = {"X-User": "ann", "Content-Type": "application/json"}
    limits = httpx.Limits(max_keepalive_connections=0)
    url = f"http://127.0.0.1:{port}"
    # Without TLS there is no need to load certificates, which is slow.
    return httpx.Client(
        base_url=url, headers=headers, limits=limits, timeout=60, trust_env=False, verify=False
    )


@pytest.fixture(scope="module")
def site_of(shared_server):
    sites = {}
    with ExitStack() as stack:

        def site_of(language):
            if language not in sites:
                port = stack.enter_context(serving(language, shared_server.url))
                sites[language] = stack.enter_context(client_of(port))
            return sites[language]

        yield site_of


@pytest.fixture(params=LANGUAGES)
def api(request, server, site_of):
    return site_of(request.param)


@pytest.fixture(params=PAIRS, ids="-".join)
def pair(request, server, site_of):
    first, second = request.param
    return site_of(first), site_of(second)


def pay(api, token=b"t1", body=ORDER, url="/orders", **headers):
    return api.post(url, content=body, headers={"Idempotency-Key": token, **headers})


def chat(api, max_tokens, seconds=0, user="ann"):
    return api.post("/chat", json={"max_tokens": max_tokens, "seconds": seconds}, headers={"X-User": user})


def field(server, key, name):
    return (server.run("RL.INFO", key) or {}).get(name.encode(), 0)


def redis_key(names):
    return "idem:" + hashlib.sha256(names).hexdigest()


def fingerprint(body, query=b""):
    return hashlib.sha256(query).digest() + hashlib.sha256(body).digest()


def store(server, key, fingerprint, *result):
    server.run("RL.IDEM", key, 60, "FINGERPRINT", fingerprint, "OWNER", "o")
    server.run("RL.COMMIT", key, "o", *(["RESULT", *result] if result else []))


KEY_OF_T1 = redis_key(b'["ann", "POST", "/orders", "t1"]')


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_curl_lines_are_answered_as_shown_on_a_throw_away_server(language):
    shown = re.findall(r"^(curl .*)\n#> (.*)", (ROOT / "examples/orders/README.md").read_text(), re.MULTILINE)
    with serving(language, "") as port:
        lines = [line.replace("localhost:8000", f"127.0.0.1:{port}") for line, _ in shown]
        env = os.environ | {"no_proxy": "*"}
        answers = [subprocess.check_output(line, shell=True, env=env, text=True) for line in lines]
    assert ["".join(text.split()) for text in answers] == ["".join(text.split()) for _, text in shown]
    assert len(shown) == 10


def test_the_eleventh_request_of_a_minute_gets_429(api):
    started = time.time()
    replies = [api.get(f"/export?limit=1&offset={offset}") for offset in range(11)]
    assert [reply.status_code for reply in replies] == [200] * 10 + [429]
    assert [int(reply.headers["x-ratelimit-remaining"]) for reply in replies] == [*range(9, -1, -1), 0]
    first, refusal = replies[0], replies[-1]
    assert (refusal.json(), refusal.headers["x-ratelimit-limit"]) == (TOO_MANY, "10")
    assert refusal.headers["content-type"].startswith("application/json")
    assert started + 59 <= int(first.headers["x-ratelimit-reset"]) <= time.time() + 61
    assert 59 - (time.time() - started) <= int(refusal.headers["retry-after"]) <= 60
    assert "retry-after" not in first.headers
    assert api.get("/export", headers={"X-User": "bob"}).status_code == 200


def test_a_ban_and_an_override_show_in_the_fields(api, server):
    server.run("RL.OVERRIDE", "rate:ann", 0, "1h")
    never = api.get("/export")
    assert (never.status_code, never.headers["x-ratelimit-limit"]) == (429, "0")
    assert "retry-after" not in never.headers
    server.run("RL.OVERRIDE", "rate:ann", "OFF")
    server.run("RL.BAN", "rate:ann", "1h")
    assert 3_400 < int(api.get("/export").headers["retry-after"]) <= 3_600


def test_a_cors_preflight_is_free(api, server):
    api.options("/orders", headers={"Origin": "null", "Access-Control-Request-Method": "POST"})
    assert server.run("DBSIZE") == 0


def test_a_payment_runs_once(api):
    first, again = pay(api), pay(api, b'"t1"')
    assert (first.status_code, first.json()["user"], first.json()["cents"]) == (201, "ann", 999)
    assert (again.status_code, again.content) == (201, first.content)
    assert again.headers["content-type"] == first.headers["content-type"]
    assert again.headers["idempotent-replayed"] == "true" and "idempotent-replayed" not in first.headers
    assert again.headers.get_list("x-ratelimit-remaining") == ["8"]
    assert pay(api, b"t2").json()["id"] == first.json()["id"] + 1
    assert pay(api, **{"X-User": "bob"}).json()["user"] == "bob"
    for other in [pay(api, body=b'{"cents":999}'), pay(api, url="/orders?x=1")]:
        assert other.status_code == 422
        assert other.json() == {"detail": "This Idempotency-Key was used with another request."}


def test_bad_input_is_refused(api, server):
    for tokens in [['""'], ["x" * 256], ["a", "b"]]:
        refusal = api.post("/orders", content=ORDER, headers=[("Idempotency-Key", each) for each in tokens])
        assert refusal.status_code == 400
        assert refusal.json() == {"detail": "Idempotency-Key must be one value of 1 to 255 bytes."}
    replies = [api.post("/orders", content=ORDER), pay(api, body=b'{"cents": 0}'), api.get("/export?limit=0")]
    replies += [chat(api, "9 FORCE"), chat(api, -1), chat(api, 2.5)]
    assert [reply.status_code for reply in replies] == [422] * 6
    assert server.run("EXISTS", RUNNING, TOKENS, "export:ann") == 0


@pytest.mark.parametrize(
    ("token", "as_json"), [(b"t1", rb'"t1"'), (b'a"\\/<&>\t\xe9\xff z', rb'"a\"\\/<&>\t\u00e9\u00ff z"')]
)
def test_the_key_the_fingerprint_and_the_stored_response_are_as_documented(api, server, token, as_json):
    sent = pay(api, token, url="/orders?a=%20+b")
    key = redis_key(b'["ann", "POST", "/orders", %b]' % as_json)
    _, status, _, _, stored = server.run(
        "RL.IDEM", key, 60, "FINGERPRINT", fingerprint(ORDER, b"a=%20+b"), "PEEK"
    )
    assert status == b"done" and 86_000_000 < server.run("PTTL", key) <= 86_400_000
    line, _, body = stored.partition(b"\n")
    head = json.loads(line)
    assert (head["version"], head["status"], body) == (1, 201, sent.content)
    assert ["content-type", sent.headers["content-type"]] in head["headers"]
    assert not [name for name, _ in head["headers"] if "ratelimit" in name or name != name.lower()]


def test_a_stored_response_is_replayed_byte_for_byte(api, server):
    headers = rb'[["set-cookie", "a=1"], ["set-cookie", "b=2"], ["x-name", "\u00e9"]]'
    store(
        server,
        KEY_OF_T1,
        fingerprint(ORDER),
        b'{"version": 1, "status": 202, "headers": %b}\n\xff\0\n' % headers,
    )
    replay = pay(api)
    assert (replay.status_code, replay.content) == (202, b"\xff\0\n")
    assert replay.headers.get_list("set-cookie") == ["a=1", "b=2"]
    assert [value for name, value in replay.headers.raw if name.lower() == b"x-name"] == [b"\xe9"]


@pytest.mark.parametrize(
    "result",
    [
        b"charged",
        b"42\n",
        b'{"charged": true}\n',
        b'{"version": "1", "status": 200, "headers": []}\n',
        b'{"version": 1, "status": 200, "headers": []}',
        b'{"version": 1, "status": "ok", "headers": []}\n',
        b'{"version": 1, "status": 200, "headers": [["a"]]}\n',
    ],
)
def test_a_result_that_is_no_response_gets_410(api, server, result):
    store(server, KEY_OF_T1, fingerprint(ORDER), result)
    reply = pay(api)
    assert reply.status_code == 410
    assert reply.json() == {"detail": "This request has been carried out, but its response was not kept."}


def test_a_stored_coding_is_replayed_unchanged(api, server):
    head = b'{"version": 1, "status": 201, "headers": [["content-encoding", "gzip"]]}\n'
    store(server, KEY_OF_T1, fingerprint(ORDER), head + gzip.compress(b"paid"))
    replay = pay(api, **{"Accept-Encoding": "identity"})
    assert (replay.status_code, replay.headers["content-encoding"], replay.content) == (201, "gzip", b"paid")


def test_a_request_without_a_caller_does_not_run(api, server):
    refusal = pay(api, **{"X-User": ""})
    assert refusal.status_code == 400
    assert refusal.json() == {"detail": "An Idempotency-Key needs a known caller."}
    assert server.run("KEYS", "idem:*") == []


def test_an_upload_under_a_new_boundary_is_a_retry(api, server):
    def upload(boundary, content=b"a\0b"):
        body = b"--%b\r\nContent-Disposition: form-data; name=f\r\n\r\n%b\r\n--%b--\r\n"
        content_type = {"Content-Type": f'multipart/form-data; boundary="{boundary.decode()}"'}
        return pay(api, body=body % (boundary, content, boundary), **content_type).status_code

    without_boundary = b"\0\2Content-Disposition: form-data; name=f\r\n\r\na\0\1b\0\3\r\n"
    response = b'{"version": 1, "status": 202, "headers": []}\n'
    store(server, KEY_OF_T1, fingerprint(without_boundary) + b"multipart", response)
    assert [upload(b"one"), upload(b"t=2"), upload(b"one", b"other")] == [202, 202, 422]


def test_a_request_in_flight_or_without_a_kept_response_does_not_run(api, server):
    server.run("RL.IDEM", KEY_OF_T1, 60, "FINGERPRINT", fingerprint(ORDER), "OWNER", "o")
    busy = pay(api)
    assert (busy.status_code, busy.headers["retry-after"]) == (409, "1")
    assert busy.json() == {"detail": "A request with this Idempotency-Key is in progress."}
    server.run("RL.COMMIT", KEY_OF_T1, "o")
    assert pay(api).status_code == 410


def test_a_dead_workers_request_does_not_run_again(api, server):
    server.run("RL.IDEM", KEY_OF_T1, 60, "FINGERPRINT", fingerprint(ORDER), "OWNER", "o", "LEASE", "1ms")
    eventually("the lease has lapsed", lambda: field(server, KEY_OF_T1, "status") == b"unknown")
    reply = pay(api)
    assert reply.status_code == 409 and "retry-after" not in reply.headers


def test_a_429_frees_the_idempotency_key(api, server):
    server.run("RL.LOCK", "job:report", "other", "1h")
    refusal = pay(api, url="/report")
    assert (refusal.status_code, refusal.json(), refusal.headers["retry-after"]) == (
        429,
        {"detail": "busy"},
        "1",
    )
    assert server.run("KEYS", "idem:*") == []


def test_a_client_that_goes_away_finds_its_response_stored(api, server):
    body = b'{"max_tokens": 10, "seconds": 0.5}'
    head = b"POST /chat HTTP/1.1\r\nHost: x\r\nX-User: ann\r\nIdempotency-Key: t1\r\n"
    head += b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(("127.0.0.1", api.base_url.port)) as impatient:
        impatient.sendall(head + body)
        eventually("the handler runs", lambda: server.run("EXISTS", TOKENS))
    key = redis_key(b'["ann", "POST", "/chat", "t1"]')
    eventually("the claim has ended", lambda: field(server, key, "status") != b"busy")
    replay = pay(api, body=body, url="/chat")
    assert (replay.json(), replay.headers["idempotent-replayed"]) == ({"tokens": 5}, "true")
    assert (field(server, TOKENS, "used"), server.run("EXISTS", RUNNING)) == (5, 0)


def test_each_page_is_served_once_and_in_order(api):
    queries = ["limit=2&offset=2", "limit=501", "limit=2", "limit=2", "limit=2&offset=2"]
    ahead, oversize, first, repeat, second = (api.get(f"/export?{query}") for query in queries)
    assert [(reply.status_code, reply.json()["detail"]) for reply in (ahead, oversize, repeat)] == [
        (409, "ahead"),
        (409, "oversize"),
        (409, "repeat"),
    ]
    assert (first.status_code, second.status_code) == (200, 200)
    assert 3_400 < int(repeat.headers["retry-after"]) <= 3_600 and "retry-after" not in ahead.headers


def test_a_chat_is_settled_at_half_and_refused_beyond_the_budget(api, server):
    assert chat(api, 801).json() == {"tokens": 400}
    assert (field(server, TOKENS, "used"), server.run("EXISTS", RUNNING)) == (400, 0)
    later, never = chat(api, 601), chat(api, 1_001)
    assert (later.status_code, later.json(), never.status_code) == (429, TOO_MANY, 429)
    assert 1 < int(later.headers["retry-after"]) <= 60 and "retry-after" not in never.headers
    assert [later.headers.get_list(f"x-ratelimit-{name}") for name in ("limit", "remaining")] == [
        ["1000"],
        ["600"],
    ]
    assert (chat(api, 600).json(), chat(api, 1_000, user="bob").json()) == ({"tokens": 300}, {"tokens": 500})


@pytest.mark.parametrize("user", ["a}b", "}{", "x" * 300], ids=["brace", "braces", "long"])
def test_any_name_of_a_user_gives_a_receipt_that_can_own_a_slot(api, user):
    assert chat(api, 10, user=user).json() == {"tokens": 5}


def test_a_third_chat_at_once_is_refused_and_not_charged(api, server):
    server.run("RL.LOCK", RUNNING, "one", "1h", "PERMITS", 2)
    assert chat(api, 100).status_code == 200
    server.run("RL.LOCK", RUNNING, "two", "1h", "PERMITS", 2)
    refusal = chat(api, 100)
    assert (refusal.status_code, refusal.json(), refusal.headers["retry-after"]) == (429, TOO_MANY, "1")
    assert (refusal.headers["x-ratelimit-limit"], field(server, TOKENS, "used")) == ("2", 50)


@pytest.mark.parametrize("language", LANGUAGES)
def test_while_redis_cannot_write_limits_pass_and_all_else_gets_503(own_server, language):
    with serving(language, own_server.url) as port, client_of(port) as api:
        own_server.run("CONFIG SET", "min-replicas-to-write", 1)
        replies = [pay(api), api.get("/export"), api.post("/report"), chat(api, 10)]
        assert [reply.status_code for reply in replies] == [503] * 4
        assert replies[0].json() == {"detail": "The service cannot take this request now."}
        unchecked = api.get("/nothing")
        assert unchecked.status_code == 404 and "x-ratelimit-limit" not in unchecked.headers
        own_server.run("CONFIG SET", "min-replicas-to-write", 0)
        assert pay(api, b"t2").json()["id"] == 1


def test_one_service_replays_what_the_other_has_stored(pair):
    first, again = (pay(api, b"\xe9 <t>") for api in pair)
    assert (again.status_code, again.content, again.headers["idempotent-replayed"]) == (
        201,
        first.content,
        "true",
    )
    # Tomcat writes a type's parameters anew, without spaces.
    assert again.headers["content-type"].replace(" ", "") == first.headers["content-type"].replace(" ", "")
    assert again.headers.get_list("x-ratelimit-remaining") == ["8"]
    assert [api.get("/export").status_code for api in pair] == [200, 409]


def test_duplicates_at_once_on_two_services_run_once(pair):
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(pay, pair * 5))
    paid = [reply for reply in replies if reply.status_code != 409]
    assert {(reply.status_code, reply.content) for reply in paid} == {(201, paid[0].content)}
    assert sum("idempotent-replayed" not in reply.headers for reply in paid) == 1


def test_two_services_share_the_slots_the_budget_and_the_lock(pair, server):
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(pair[0].post, "/report"), *(pool.submit(chat, api, 300, 2) for api in pair)]
        eventually(
            "all three run",
            lambda: field(server, RUNNING, "holder_count") == 2 and server.run("EXISTS", "job:report"),
        )
        holders = field(server, RUNNING, "holders") + field(server, "job:report", "holders")
        assert [chat(pair[1], 2).status_code, pair[1].post("/report").status_code] == [429, 429]
    assert [each.result().status_code for each in running] == [200] * 3
    owners = [holder[b"owner"].decode() for holder in holders]
    label = re.escape(socket.gethostname()[:50]) + r":\d+:[0-9a-f]{32}"
    assert all(re.fullmatch(f"{re.escape(RUNNING)}:{label}", owner) for owner in owners[:2])
    assert re.fullmatch(label, owners[2])
    assert (field(server, TOKENS, "used"), server.run("EXISTS", RUNNING, "job:report")) == (300, 0)
