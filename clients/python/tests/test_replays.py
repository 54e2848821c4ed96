"""Stored results that cannot be replayed as they are. The orders suite has the cases of all libraries."""

import gzip
import json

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


def test_a_response_that_was_stored_in_a_coding_is_replayed_unchanged(rl):
    reply = replay(rl, response(gzip.compress(b"paid"), headers=[["Content-Encoding", "gzip"]]))
    assert (reply.content, reply.headers["content-encoding"]) == (b"paid", "gzip")
