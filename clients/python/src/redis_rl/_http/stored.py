"""The stored form of a response."""

import json

from .answers import Answer, as_bytes, as_text

FORMAT_VERSION = 1


def encode(answer: Answer) -> bytes:
    """A line of JSON, then the body as it is."""
    headers = as_text((name.lower(), value) for name, value in answer.headers)
    head = {"version": FORMAT_VERSION, "status": answer.status, "headers": headers}
    return json.dumps(head).encode() + b"\n" + answer.body


def decode(stored: bytes) -> Answer:
    line, _, body = stored.partition(b"\n")
    head = json.loads(line)
    if head["version"] != FORMAT_VERSION:
        raise ValueError("the response was stored by a newer version of redis-rl")
    return Answer(head["status"], as_bytes(head["headers"]), body)
