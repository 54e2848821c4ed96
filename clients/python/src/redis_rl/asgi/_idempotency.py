"""The Idempotency-Key header."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from .._client.clients import RL, AsyncRL
from .._http.answers import Answer, HttpRefusal, header_values
from .._http.idempotency import IdempotencySettings, Request
from ._protocol import App, OnRefusal, Receive, Scope, Send, keep_headers_readable, refuse, respond
from ._recording import Recording


@dataclass(eq=False)
class IdempotencyMiddleware(IdempotencySettings):
    """Runs `app` once for each Idempotency-Key, and gives duplicates the response that `rl` has stored.

    `caller` takes the scope and names who sent the request, so that nobody gets another's response.
    If it gives None or empty text, the request gets 400.
    `ttl` is how long a response is kept, under a key that starts with `prefix`.
    `lease`, `wait`, `takeover` and `release_on` are as in `RL.once`. An error that the framework turns into a
    response never gets here, and that response is stored.
    `fingerprint` takes the scope and the body, and gives what a retry must have in common with the first
    request. By default that is the query and the body.
    `methods` are those that it acts on.
    `retry_statuses` say "nothing was done; try again", and so free the key. A 503 that is not among them
    is not stored, and keeps the claim, since the handler may still be running.
    `max_request_bytes` bounds a request's body. A body above `max_response_bytes` is sent but not kept.
    `required` answers 400 to a request with one of the `methods` that has no Idempotency-Key.
    `on_refusal` takes the scope and an `HttpRefusal`, and gives the ASGI app that answers, such as a
    Response of Starlette. By default the body is {"detail": "TEXT"}.
    """

    app: App
    rl: AsyncRL
    caller: Callable[[Scope], str | None]
    _: KW_ONLY
    on_refusal: OnRefusal = None

    def __post_init__(self) -> None:
        if isinstance(self.rl, RL):
            raise TypeError("ASGI middleware takes an AsyncRL")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] not in self.methods:
            return await self.app(scope, receive, send)
        keep_headers_readable(scope)
        if (token := self._token_of(header_values(scope["headers"], b"idempotency-key"))) is None:
            return await self.app(scope, receive, send)
        if isinstance(token, HttpRefusal):
            return await refuse(self.on_refusal, token, scope, receive, send)

        body, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(body) > self.max_request_bytes:
                return await refuse(self.on_refusal, self._too_large(), scope, receive, send)

        request = Request(
            native=scope,
            caller=self.caller(scope),
            method=scope["method"],
            path=scope["path"],
            token=token,
            query=scope.get("query_string", b""),
            content_type=next(iter(header_values(scope["headers"], b"content-type")), b""),
            body=bytes(body),
        )
        once = await self._claim_or_answer(self.rl, request)
        if isinstance(once, HttpRefusal):
            return await refuse(self.on_refusal, once, scope, receive, send)
        if isinstance(once, Answer):
            return await respond(send, once)
        await Recording(once, scope, request.body, receive, send, self).run(self.app)
