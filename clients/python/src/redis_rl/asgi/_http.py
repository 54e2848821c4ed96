"""The little of ASGI that both middlewares need."""

import json
import math
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Header = tuple[bytes, bytes]

UNAVAILABLE = "The service cannot take this request now."


def retry_after(wait_ms: int) -> list[Header]:
    """Nothing if waiting cannot help."""
    return [(b"retry-after", b"%d" % math.ceil(wait_ms / 1_000))] if wait_ms > 0 else []


async def respond(send: Send, status: int, headers: Iterable[Header], body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": list(headers)})
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, status: int, detail: str, headers: Iterable[Header] = ()) -> None:
    body = json.dumps({"detail": detail}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await respond(send, status, [*described, *headers], body)
