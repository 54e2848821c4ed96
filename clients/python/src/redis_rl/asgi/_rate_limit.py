"""429 and the X-RateLimit headers."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from .._client import AsyncRL
from .._commands import Rules
from .._errors import Unavailable
from ._http import UNAVAILABLE, App, Message, Receive, Scope, Send, refuse, retry_after


@dataclass(eq=False)
class RateLimitMiddleware:
    """`rules` gives a request's keys and their rules. All are charged or none; with none, it passes."""

    app: App
    rl: AsyncRL
    rules: Callable[[Scope], Rules]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (rules := self.rules(scope)):
            return await self.app(scope, receive, send)
        try:
            reply = await self.rl.all(rules)
        except Unavailable:
            return await refuse(send, 503, UNAVAILABLE)
        if reply.unchecked:
            return await self.app(scope, receive, send)

        headers = [
            (b"x-ratelimit-limit", b"%d" % reply.limit),
            (b"x-ratelimit-remaining", b"%d" % reply.remaining),
            (b"x-ratelimit-reset", b"%d" % math.ceil(time.time() + reply.reset_after_ms / 1_000)),
        ]
        if not reply:
            return await refuse(
                send, 429, "Too many requests.", [*headers, *retry_after(reply.retry_after_ms)]
            )

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            await send(message)

        await self.app(scope, receive, send_with_headers)
