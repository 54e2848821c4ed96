"""The stored form of a response."""

import json
import re
from typing import Any

from .answers import Answer, as_bytes, as_text

FORMAT_VERSION = 1
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[^\0\r\n\u0100-\U0010ffff]*")


def encode(answer: Answer) -> bytes:
    """A line of JSON, then the body as it is."""
    headers = as_text((name.lower(), value) for name, value in answer.headers)
    head = {"version": FORMAT_VERSION, "status": answer.status, "headers": headers}
    return json.dumps(head).encode() + b"\n" + answer.body


def decode(stored: bytes) -> Answer | None:
    """None for a result that is no response, such as one that an operator has committed."""
    line, line_feed, body = stored.partition(b"\n")
    try:
        head = json.loads(line)
    except (ValueError, RecursionError):
        return None
    # A bool is an int to isinstance.
    if not line_feed or not isinstance(head, dict) or type(head.get("version")) is not int:
        return None
    if head["version"] != FORMAT_VERSION:
        raise ValueError("the response was stored by a newer version of redis-rl")
    status, headers = head.get("status"), head.get("headers")
    has_a_status = type(status) is int and 200 <= status <= 999
    if not has_a_status or not isinstance(headers, list) or not all(map(_is_header, headers)):
        return None
    return Answer(head["status"], as_bytes(headers), body)


def _is_header(pair: Any) -> bool:
    match pair:
        case [str(name), str(value)]:
            return bool(_NAME.fullmatch(name) and _VALUE.fullmatch(value))
    return False
