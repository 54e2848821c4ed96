"""429 and the X-RateLimit headers."""

import math
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from .._client import AsyncRL
from .._commands import Rules
from .._errors import Unavailable
from ._http import (
    UNAVAILABLE,
    App,
    Header,
    Message,
    Receive,
    Scope,
    Send,
    header_values,
    keep_headers_readable,
    refuse,
    refuse_handshake,
    retry_after,
)

LIMIT, REMAINING, RESET = b"x-ratelimit-limit", b"x-ratelimit-remaining", b"x-ratelimit-reset"
MESSAGES_WITH_HEADERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")


@dataclass(eq=False)
class RateLimitMiddleware:
    """`rules` gives a request's keys and their rules. All are charged or none; with none, it passes."""

    app: App
    rl: AsyncRL
    rules: Callable[[Scope], Rules]
    _: KW_ONLY
    # Whether handshakes are charged too. `rules` then also gets scopes that have no "method".
    limit_websockets: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_handshake = scope["type"] == "websocket" and self.limit_websockets
        if scope["type"] != "http" and not is_handshake:
            return await self.app(scope, receive, send)
        keep_headers_readable(scope)
        if _is_cors_preflight(scope) or not (rules := self.rules(scope)):
            return await self.app(scope, receive, send)

        async def turn_away(status: int, detail: str, headers: list[Header]) -> None:
            if is_handshake:
                return await refuse_handshake(scope, receive, send, status, detail, headers)
            await refuse(send, status, detail, headers)

        try:
            reply = await self.rl.all(rules)
        except Unavailable:
            return await turn_away(503, UNAVAILABLE, [])
        if reply.unchecked:
            return await self.app(scope, receive, send)

        headers = [
            (LIMIT, b"%d" % reply.limit),
            (REMAINING, b"%d" % reply.remaining),
            (RESET, b"%d" % math.ceil(time.time() + reply.reset_after_ms / 1_000)),
        ]
        if not reply:
            return await turn_away(429, "Too many requests.", [*headers, *retry_after(reply.retry_after_ms)])

        async def send_with_headers(message: Message) -> None:
            if message["type"] in MESSAGES_WITH_HEADERS:
                message = {**message, "headers": _with_the_strictest(message, headers)}
            await send(message)

        await self.app(scope, receive, send_with_headers)


def _is_cors_preflight(scope: Scope) -> bool:
    return scope.get("method") == "OPTIONS" and all(
        header_values(scope["headers"], name) for name in (b"origin", b"access-control-request-method")
    )


def _with_the_strictest(message: Message, ours: list[Header]) -> list[Header]:
    """A limiter further in may have added its own fields, and a client can read only one set."""
    theirs = list(message.get("headers", ()))
    their_room = _room(theirs)
    if their_room[0] < math.inf and (message.get("status") == 429 or their_room <= _room(ours)):
        return theirs
    return [*(header for header in theirs if header[0].lower() not in (LIMIT, REMAINING, RESET)), *ours]


def _room(headers: list[Header]) -> tuple[float, float]:
    """Least for the limit with the fewest calls left, and among those for the one that resets last."""

    def number(name: bytes, default: float) -> float:
        return next((float(value) for value in header_values(headers, name) if value.isdigit()), default)

    return number(REMAINING, math.inf), -number(RESET, 0)
