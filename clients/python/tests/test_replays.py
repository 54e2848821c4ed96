"""Stored results that cannot be replayed as they are. The orders suite has the cases of all libraries."""

import gzip
import json
import zlib

import httpx
import pytest

from redis_rl import wsgi

KEY = "idem:917148fa7fb45d26cff48fc2ce8673b4e38518a7505b42a9428bd35b37801eb7"


def replay(rl, stored, accept_encoding="identity"):
    # As the runbook has it: the request is left claimed, and an operator commits it.
    def interrupted(environ, start_response):
        start_response("503 Service Unavailable", [])
        return []

    app = wsgi.IdempotencyMiddleware(interrupted, rl, lambda _: "ann")
    headers = {"Idempotency-Key": "t1", "Accept-Encoding": accept_encoding}
    with httpx.Client(transport=httpx.WSGITransport(app), base_url="http://site", headers=headers) as http:
        assert http.post("/pay").status_code == 503
        assert rl.commit(KEY, rl.info(KEY)["owner"], stored)
        return http.post("/pay")


def response(body=b"", **head):
    return json.dumps({"version": 1, "status": 201, "headers": [], **head}).encode() + b"\n" + body


@pytest.mark.parametrize(
    "stored",
    [
        b"charged",
        b"",
        b"\xff\n",
        pytest.param(b"[" * 100_000 + b"\n", id="deep"),
        response(version=True),
        response(status=99),
        response(headers=None),
        response(headers=["ab"]),
        response(headers=[["a", "\u20ac"]]),
        response(headers=[["a", "b\r\nc: d"]]),
    ],
)
def test_a_result_that_is_no_response_gets_410(rl, stored):
    assert replay(rl, stored).status_code == 410


def test_another_version_is_an_error(rl):
    with pytest.raises(ValueError, match="newer version"):
        replay(rl, response(version=2))


@pytest.mark.parametrize(
    ("coding", "body", "accepted"),
    [
        ("deflate", zlib.compress(b"paid"), "gzip"),
        ("deflate", zlib.compress(b"paid")[2:-4], "deflate; q=0.0"),
        ("X-GZip", gzip.compress(b"paid"), "*;q=0"),
        ("deflate, gzip", gzip.compress(zlib.compress(b"paid")), "gzip"),
    ],
    ids=["deflate", "bare deflate", "alias", "two codings"],
)
def test_a_coding_that_is_not_accepted_is_taken_off(rl, coding, body, accepted):
    reply = replay(rl, response(body, headers=[["Content-Encoding", coding]]), accepted)
    assert (reply.content, reply.headers["content-length"]) == (b"paid", "4")
    assert "content-encoding" not in reply.headers


def test_a_coding_that_python_cannot_decode_gets_406(rl):
    assert replay(rl, response(b"?", headers=[["content-encoding", "br"]])).status_code == 406
