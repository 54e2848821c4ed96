"""429 and the fields that tell a client of its limits."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from .._client.clients import RL, AsyncRL
from .._http.answers import HttpRefusal, body_length, header_values
from .._http.limit_fields import with_the_strictest
from .._http.rate_limit import Admission, RateLimitSettings
from .._http.turned_away import note_turning_away
from .._rule import Rules
from ._protocol import (
    App,
    Message,
    OnRefusal,
    Receive,
    Scope,
    Send,
    keep_headers_readable,
    refuse,
    refuse_handshake,
)

MESSAGES_WITH_HEADERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
DISCONNECTIONS = ("http.disconnect", "websocket.disconnect")


@dataclass(eq=False)
class RateLimitMiddleware(RateLimitSettings):
    """Lets a request reach `app` only if `rl` allows all its rules.

    `rules` takes the scope, and maps each key to its rule. With no rules the request passes.
    `shown` takes a key, and gives its rule's name for clients, or None to hide it. By default all are shown.
    `ietf_fields` adds RateLimit and RateLimit-Policy to the X-RateLimit fields.
    `reserve_for` makes each request a reservation with that `ttl`, which its handler gets from
    `reservation_of`.
    `on_refusal` takes the scope and an `HttpRefusal`, and gives the ASGI app that answers, such as a
    Response of Starlette. By default the body is {"detail": "TEXT"}.
    `limit_websockets` charges handshakes too. `rules` then also gets scopes that have no "method".
    """

    app: App
    rl: AsyncRL
    rules: Callable[[Scope], Rules]
    _: KW_ONLY
    limit_websockets: bool = False
    on_refusal: OnRefusal = None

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
        admission = await self._admit(self.rl, rules, scope)
        if isinstance(admission, HttpRefusal):
            note_turning_away(scope, admission.status)
            turn_away = refuse_handshake if is_handshake else refuse
            return await turn_away(self.on_refusal, admission, scope, receive, send)
        await _Admitted(admission, send).run(self.app, scope, receive)


class _Admitted:
    """Adds the fields to a response, and ends its reservation before the last byte."""

    def __init__(self, admission: Admission, send: Send) -> None:
        self._admission, self._send = admission, send
        self._bytes_left = math.inf

    async def run(self, app: App, scope: Scope, receive: Receive) -> None:
        listener = _Listener(receive, self._admission) if self._admission.holds_slots else None
        try:
            await app(scope, listener.receive if listener else receive, self._app_sends)
        finally:
            if listener:
                listener.stop()
            await self._admission.end()

    async def _app_sends(self, message: Message) -> None:
        if message["type"] in MESSAGES_WITH_HEADERS:
            theirs = list(message.get("headers", ()))
            headers = with_the_strictest(message.get("status"), theirs, self._admission.fields)
            message = {**message, "headers": headers}
        if self._admission.reservation and self._ends_the_response(message):
            # Any later, and the client's next request could find its own reservation still standing.
            await self._admission.end()
        await self._send(message)

    def _ends_the_response(self, message: Message) -> bool:
        if message["type"] == "http.response.start":
            self._bytes_left = body_length(message["status"], message["headers"])
        elif message["type"] == "http.response.body":
            self._bytes_left = (
                self._bytes_left - len(message.get("body", b"")) if message.get("more_body") else 0
            )
        return self._bytes_left <= 0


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
            await admission.free_slots()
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
