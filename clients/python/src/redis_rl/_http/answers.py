"""The responses that the library sends itself."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Header = tuple[bytes, bytes]


class Answer(NamedTuple):
    status: int
    headers: list[Header]
    body: bytes


@dataclass(frozen=True)
class HttpRefusal:
    """What the middleware answers in place of the handler.

    `status` is the HTTP status, and `detail` a text that is safe to show to the client.
    `headers` are Retry-After and the limit fields. They are added to your response unless it has them.
    `error` is the `Refused`, the `Unavailable` or the `LeaseLost` behind it, if there is one.
    """

    status: int
    detail: str
    headers: Sequence[Header] = ()
    error: Exception | None = None


def header_values(headers: Iterable[Header], lower_case_name: bytes) -> list[bytes]:
    return [value for name, value in headers if name.lower() == lower_case_name]


def as_text(headers: Iterable[Header]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def as_bytes(headers: Iterable[tuple[str, str]]) -> list[Header]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def retry_after(wait_ms: int) -> list[Header]:
    """Nothing if waiting cannot help."""
    return [(b"retry-after", b"%d" % math.ceil(wait_ms / 1_000))] if wait_ms > 0 else []


def as_json(refusal: HttpRefusal) -> Answer:
    body = json.dumps({"detail": refusal.detail}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return Answer(refusal.status, [*described, *refusal.headers], body)


def with_the_fields_of(refusal: HttpRefusal, theirs: list[Header]) -> list[Header]:
    return [*theirs, *(header for header in refusal.headers if not header_values(theirs, header[0]))]


def body_length(status: int, headers: Iterable[Header]) -> float:
    """After this many bytes, a client takes the response for complete. Infinity if it is not told."""
    if status in (204, 304):
        return 0
    return next(
        (int(value) for value in header_values(headers, b"content-length") if value.isdigit()), math.inf
    )
