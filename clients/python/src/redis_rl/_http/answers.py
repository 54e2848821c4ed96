"""The responses that the library sends itself."""

import json
import math
from collections.abc import Iterable
from typing import NamedTuple

Header = tuple[bytes, bytes]


class Answer(NamedTuple):
    status: int
    headers: list[Header]
    body: bytes


def header_values(headers: Iterable[Header], lower_case_name: bytes) -> list[bytes]:
    return [value for name, value in headers if name.lower() == lower_case_name]


def as_text(headers: Iterable[Header]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def as_bytes(headers: Iterable[tuple[str, str]]) -> list[Header]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def retry_after(wait_ms: int) -> list[Header]:
    """Nothing if waiting cannot help."""
    return [(b"retry-after", b"%d" % math.ceil(wait_ms / 1_000))] if wait_ms > 0 else []


def problem(status: int, detail: str, headers: Iterable[Header] = ()) -> Answer:
    body = json.dumps({"detail": detail}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return Answer(status, [*described, *headers], body)
