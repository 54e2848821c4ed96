"""The Idempotency-Key header."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass

from .._claims import Once
from .._client import AsyncRL
from .._durations import Duration
from .._errors import LeaseLost, RequestRefused, Unavailable
from ._fingerprint import fingerprints
from ._http import (
    UNAVAILABLE,
    App,
    Receive,
    Scope,
    Send,
    header_values,
    keep_headers_readable,
    refuse,
    respond,
    retry_after,
)
from ._recording import Recording, decode

MAX_KEY_BYTES = 255
REFUSALS = {
    "busy": (409, "A request with this Idempotency-Key is in progress."),
    "unknown": (409, "A request with this Idempotency-Key was interrupted, and its outcome is not known."),
    "mismatch": (422, "This Idempotency-Key was used with another request."),
}


@dataclass(eq=False)
class IdempotencyMiddleware:
    """`caller` names who sent a request, so that nobody gets another's response."""

    app: App
    rl: AsyncRL
    caller: Callable[[Scope], str]
    _: KW_ONLY
    ttl: Duration = "1d"
    lease: Duration = 30
    wait: Duration = 0
    takeover: bool = True
    methods: Collection[str] = ("POST", "PUT", "PATCH", "DELETE")
    # Responses that say "nothing was done; try again". They free the key.
    retry_statuses: Collection[int] = (429, 503)
    prefix: str = "idem:"
    max_request_bytes: int = 8 << 20
    max_response_bytes: int = 8 << 20

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] not in self.methods:
            return await self.app(scope, receive, send)
        keep_headers_readable(scope)
        # The header's standard form is in quotes, and most clients leave them out.
        tokens = {value.strip(b'"') for value in header_values(scope["headers"], b"idempotency-key")}
        if not tokens:
            return await self.app(scope, receive, send)
        token = tokens.pop()
        if tokens or not 1 <= len(token) <= MAX_KEY_BYTES:
            return await refuse(
                send, 400, f"Idempotency-Key must be one value of 1 to {MAX_KEY_BYTES} bytes."
            )

        body, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(body) > self.max_request_bytes:
                return await refuse(
                    send, 413, f"The request's body must be at most {self.max_request_bytes} bytes."
                )
        await self._run_once(scope, token, bytes(body), receive, send)

    async def _claim(self, key: str, fingerprint: bytes, *earlier_fingerprints: bytes) -> Once:
        once = self.rl.once(
            key, self.ttl, fingerprint=fingerprint, lease=self.lease, wait=self.wait, takeover=self.takeover
        )
        try:
            return await once.__aenter__()
        except RequestRefused as refusal:
            if refusal.reply.status != "mismatch" or not earlier_fingerprints:
                raise
        return await self._claim(key, *earlier_fingerprints)

    async def _run_once(self, scope: Scope, token: bytes, body: bytes, receive: Receive, send: Send) -> None:
        names = json.dumps([self.caller(scope), scope["method"], scope["path"], token.decode("latin-1")])
        key = self.prefix + hashlib.sha256(names.encode()).hexdigest()
        try:
            once = await self._claim(key, *fingerprints(scope, body))
        except (Unavailable, LeaseLost):
            return await refuse(send, 503, UNAVAILABLE)
        except RequestRefused as refusal:
            reply = refusal.reply
            # The lease is renewed and the work may end at any moment, so what is left of it says little.
            return await refuse(send, *REFUSALS[reply.status], retry_after(min(reply.retry_after_ms, 1_000)))

        if once:
            recording = Recording(once, body, receive, send, self.max_response_bytes, self.retry_statuses)
            await recording.run(self.app, scope)
        elif once.result is None:
            await refuse(send, 410, "This request has been carried out, but its response was not kept.")
        else:
            status, headers, stored_body = decode(once.result)
            await respond(send, status, [*headers, (b"idempotent-replayed", b"true")], stored_body)
