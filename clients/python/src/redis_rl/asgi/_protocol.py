"""The little of ASGI that both middlewares need."""

import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .._http.answers import Answer

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# The code with which a WebSocket is closed.
TRY_AGAIN_LATER = 1013


def keep_headers_readable(scope: Scope) -> None:
    """A server may give any iterable, even one that can be read only once."""
    if not isinstance(scope["headers"], list):
        scope["headers"] = list(scope["headers"])


async def respond(send: Send, answer: Answer) -> None:
    start = {"status": answer.status, "headers": list(answer.headers), "trailers": False}
    await send({"type": "http.response.start", **start})
    await send({"type": "http.response.body", "body": answer.body, "more_body": False})


async def refuse_handshake(scope: Scope, receive: Receive, send: Send, answer: Answer) -> None:
    """Where the server cannot send our response, closing makes it answer 403."""

    async def send_as_websocket(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    if (await receive())["type"] != "websocket.connect":
        return
    if "websocket.http.response" in (scope.get("extensions") or {}):
        await respond(send_as_websocket, answer)
    else:
        detail = json.loads(answer.body)["detail"]
        await send({"type": "websocket.close", "code": TRY_AGAIN_LATER, "reason": detail})
