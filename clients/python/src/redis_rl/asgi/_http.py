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
# The code with which a WebSocket is closed.
TRY_AGAIN_LATER = 1013


def keep_headers_readable(scope: Scope) -> None:
    """A server may give any iterable, even one that can be read only once."""
    if not isinstance(scope["headers"], list):
        scope["headers"] = list(scope["headers"])


def header_values(headers: Iterable[Header], lower_case_name: bytes) -> list[bytes]:
    return [value for name, value in headers if name.lower() == lower_case_name]


def retry_after(wait_ms: int) -> list[Header]:
    """Nothing if waiting cannot help."""
    return [(b"retry-after", b"%d" % math.ceil(wait_ms / 1_000))] if wait_ms > 0 else []


async def respond(send: Send, status: int, headers: Iterable[Header], body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": list(headers), "trailers": False})
    await send({"type": "http.response.body", "body": body, "more_body": False})


async def refuse(send: Send, status: int, detail: str, headers: Iterable[Header] = ()) -> None:
    body = json.dumps({"detail": detail}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await respond(send, status, [*described, *headers], body)


async def refuse_handshake(
    scope: Scope, receive: Receive, send: Send, status: int, detail: str, headers: Iterable[Header]
) -> None:
    """Where the server cannot send our response, closing makes it answer 403."""

    async def send_as_websocket(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    if (await receive())["type"] != "websocket.connect":
        return
    if "websocket.http.response" in (scope.get("extensions") or {}):
        await refuse(send_as_websocket, status, detail, headers)
    else:
        await send({"type": "websocket.close", "code": TRY_AGAIN_LATER, "reason": detail})
