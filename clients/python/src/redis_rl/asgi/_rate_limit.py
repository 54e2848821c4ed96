"""429 and the fields that tell a client of its limits."""

import asyncio
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from .._client.clients import RL, AsyncRL
from .._commands.rule_text import Rules
from .._http.answers import Answer, header_values
from .._http.limit_fields import with_the_strictest
from .._http.rate_limit import Admission, RateLimitSettings
from .._http.turned_away import note_turning_away
from ._protocol import App, Message, Receive, Scope, Send, keep_headers_readable, refuse_handshake, respond

MESSAGES_WITH_HEADERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
DISCONNECTIONS = ("http.disconnect", "websocket.disconnect")


@dataclass(eq=False)
class RateLimitMiddleware(RateLimitSettings):
    """Lets a request reach `app` only if `rl` allows all its rules.

    `rules` takes the scope, and maps each key to its rule. With no rules the request passes.
    `shown` takes a key, and gives its rule's name for clients, or None to hide it. By default all are shown.
    `ietf_fields` adds RateLimit and RateLimit-Policy to the X-RateLimit fields.
    `limit_websockets` charges handshakes too. `rules` then also gets scopes that have no "method".
    """

    app: App
    rl: AsyncRL
    rules: Callable[[Scope], Rules]
    _: KW_ONLY
    limit_websockets: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.rl, RL):
            raise TypeError("ASGI middleware takes an AsyncRL")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_handshake = scope["type"] == "websocket" and self.limit_websockets
        if scope["type"] != "http" and not is_handshake:
            return await self.app(scope, receive, send)
        keep_headers_readable(scope)
        if _is_cors_preflight(scope) or not (rules := self.rules(scope)):
            return await self.app(scope, receive, send)
        admission = await self._admit(self.rl, rules)
        if isinstance(admission, Answer):
            note_turning_away(scope)
            return await (
                refuse_handshake(scope, receive, send, admission)
                if is_handshake
                else respond(send, admission)
            )

        async def send_with_fields(message: Message) -> None:
            if message["type"] in MESSAGES_WITH_HEADERS:
                theirs = list(message.get("headers", ()))
                message = {
                    **message,
                    "headers": with_the_strictest(message.get("status"), theirs, admission.fields),
                }
            elif message["type"] == "http.response.body" and not message.get("more_body"):
                # Any later, and the client's next request could find its own slot still taken.
                await admission.end()
            await send(message)

        if not admission.slots:
            return await self.app(scope, receive, send_with_fields)
        listener = _Listener(receive, admission)
        try:
            await self.app(scope, listener.receive, send_with_fields)
        finally:
            listener.stop()
            await admission.end()


class _Listener:
    """Reads ahead of the app, which may never ask whether its client has gone."""

    def __init__(self, receive: Receive, admission: Admission) -> None:
        # Bounded, so that an upload is not read faster than the app takes it.
        self._messages: asyncio.Queue[Message | Exception] = asyncio.Queue(1)
        self._task = asyncio.create_task(self._listen(receive, admission))

    async def _listen(self, receive: Receive, admission: Admission) -> None:
        last: Message | Exception
        try:
            while (last := await receive())["type"] not in DISCONNECTIONS:
                await self._messages.put(last)
            await admission.end()
        except Exception as error:
            last = error
        while True:
            await self._messages.put(last)

    async def receive(self) -> Message:
        if isinstance(message := await self._messages.get(), Exception):
            raise message
        return message

    def stop(self) -> None:
        self._task.cancel()


def _is_cors_preflight(scope: Scope) -> bool:
    return scope.get("method") == "OPTIONS" and all(
        header_values(scope["headers"], name) for name in (b"origin", b"access-control-request-method")
    )
