"""The little of ASGI that both middlewares need."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .._http.answers import Answer, HttpRefusal, as_json, with_the_fields_of

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
OnRefusal = Callable[[Scope, HttpRefusal], App] | None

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


async def refuse(
    on_refusal: OnRefusal, refusal: HttpRefusal, scope: Scope, receive: Receive, send: Send
) -> None:
    async def send_with_fields(message: Message) -> None:
        if message["type"].endswith("http.response.start"):
            message = {**message, "headers": with_the_fields_of(refusal, list(message.get("headers", ())))}
        await send(message)

    if on_refusal:
        await on_refusal(scope, refusal)(scope, receive, send_with_fields)
    else:
        await respond(send, as_json(refusal))


async def refuse_handshake(
    on_refusal: OnRefusal, refusal: HttpRefusal, scope: Scope, receive: Receive, send: Send
) -> None:
    """Where the server cannot send our response, closing makes it answer 403."""

    async def send_as_websocket(message: Message) -> None:
        # Some frameworks' responses add the prefix themselves.
        await send({**message, "type": "websocket." + message["type"].removeprefix("websocket.")})

    if (await receive())["type"] != "websocket.connect":
        return
    if "websocket.http.response" in (scope.get("extensions") or {}):
        await refuse(on_refusal, refusal, scope, receive, send_as_websocket)
    else:
        await send({"type": "websocket.close", "code": TRY_AGAIN_LATER, "reason": refusal.detail})
